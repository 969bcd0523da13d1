package leasectl

import (
	"context"
	"net/url"
	"os"
	"strconv"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// enclosingTenures gives the generation, by name, of each run that this process is inside.
// The innermost is in EnvName and EnvGeneration, and the others are in envOuterTenures.
func enclosingTenures() url.Values {
	tenures, _ := url.ParseQuery(os.Getenv(envOuterTenures)) // It keeps the entries that are well formed.
	if name := os.Getenv(EnvName); name != "" {
		tenures.Set(name, os.Getenv(EnvGeneration))
	}
	return tenures
}

// refuseNesting refuses to wait for a lease that is renewed until this process ends.
func (s *Session) refuseNesting(ctx context.Context, claim Claim) error {
	generation, _ := strconv.ParseInt(enclosingTenures().Get(claim.Name), 10, 64)
	if claim.Wait == 0 || generation <= 0 {
		return nil
	}
	// The variables can outlive their run, as in a daemon that it started. They are
	// believed unless the service says otherwise.
	request := &leasedv1.CheckRequest{Name: claim.Name, Generation: generation}
	response, err := send(ctx, s, s.call(claim.Name), leasedv1.LeaseServiceClient.Check, request)
	if err == nil && !response.GetCurrent() {
		return nil
	}
	return Usagef("the run around this command holds %s (generation %d) until the command ends, so waiting for it cannot succeed; take the lease only once",
		claim.Name, generation)
}
