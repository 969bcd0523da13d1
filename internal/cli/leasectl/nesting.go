package leasectl

import (
	"context"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// enclosingTenures gives the generation, by name, of each lease of the runs that this process is inside.
// The innermost run's are in EnvName, EnvGeneration and envAlso, and the others are in envOuterTenures.
func enclosingTenures() url.Values {
	// ParseQuery keeps the entries that are well formed.
	tenures, _ := url.ParseQuery(os.Getenv(envOuterTenures))
	also, _ := url.ParseQuery(os.Getenv(envAlso))
	maps.Copy(tenures, also)
	if name := os.Getenv(EnvName); name != "" {
		tenures.Set(name, os.Getenv(EnvGeneration))
	}
	return tenures
}

// refuseNesting refuses to wait for a lease that is renewed until this process ends. That
// includes a second seat: once every seat's command waits for another, none can end.
func (s *Session) refuseNesting(ctx context.Context, claim Claim) error {
	if claim.Wait == 0 {
		return nil
	}
	wanted, enclosing := claim.names(), enclosingTenures()
	for _, held := range slices.Sorted(maps.Keys(enclosing)) {
		generation, _ := strconv.ParseInt(enclosing.Get(held), 10, 64)
		seatsName, _ := wire.SplitSeat(held)
		if generation <= 0 || !slices.Contains(wanted, held) && !slices.Contains(wanted, seatsName) {
			continue
		}
		// The variables can outlive their run, as in a daemon that it started. They are
		// believed unless the service says otherwise.
		request := &leasedv1.CheckRequest{Name: held, Generation: generation}
		response, err := send(ctx, s, s.call(held), leasedv1.LeaseServiceClient.Check, request)
		if err != nil || response.GetCurrent() {
			return Usagef("the run around this command holds %s (generation %d) until the command ends, so this wait might never end; take the lease only once",
				held, generation)
		}
	}
	return nil
}
