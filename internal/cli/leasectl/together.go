package leasectl

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// names has the claim's own name, and then those of Also.
func (c Claim) names() []string { return append([]string{c.Name}, c.Also...) }

func (c Claim) checkSeats() error {
	switch {
	case c.Seats <= 1:
		return nil
	case c.JobKey != "":
		return Usagef("--seats cannot be combined with --job-key, --once-per or --schedule: a job runs in one place")
	case len(c.Also) > 0:
		return Usagef("--seats cannot be combined with --also")
	default:
		return wire.CheckSeats(c.Name, c.Seats)
	}
}

// tenuresOf lists what a handle holds, beginning with the main lease.
func tenuresOf(lease *client.Lease) []client.Tenure {
	return append([]client.Tenure{{Name: lease.Name(), Generation: lease.Generation()}}, lease.Also()...)
}

// seatAndAlsoVariables sets both even if they are empty, to hide those of a run around this one.
func (c Claim) seatAndAlsoVariables(lease *client.Lease) []string {
	seat := ""
	if c.Seats > 0 {
		// One seat is a plain lease, which has no number.
		seat = strconv.Itoa(max(lease.Seat(), 1))
	}
	also := url.Values{}
	for _, other := range lease.Also() {
		also.Set(other.Name, strconv.FormatInt(other.Generation, 10))
	}
	return []string{envSeat + "=" + seat, envAlso + "=" + also.Encode()}
}

// OtherTenures returns the tenures that must be current besides target: those given and,
// if target is one of the tenures of the run around this process, the rest of those.
func OtherTenures(target *leasedv1.TenureID, given []*leasedv1.TenureID) ([]*leasedv1.TenureID, error) {
	inherited, err := inheritedAlso()
	if err != nil {
		return nil, err
	}
	generation, err := strconv.ParseInt(os.Getenv(EnvGeneration), 10, 64)
	if err == nil {
		inherited = append(inherited, &leasedv1.TenureID{Name: cmp.Or(os.Getenv(EnvName), target.GetName()), Generation: generation})
	}
	others := slices.Clone(given)
	if hasTenure(inherited, target) {
		for _, tenure := range inherited {
			if !proto.Equal(tenure, target) && !hasTenure(given, tenure) {
				others = append(others, tenure)
			}
		}
	}
	var names []string
	for _, other := range others {
		names = append(names, other.GetName())
	}
	return others, wire.CheckAlso(target.GetName(), names)
}

func hasTenure(tenures []*leasedv1.TenureID, sought *leasedv1.TenureID) bool {
	return slices.ContainsFunc(tenures, func(tenure *leasedv1.TenureID) bool { return proto.Equal(tenure, sought) })
}

// inheritedAlso refuses a damaged variable, since to skip a part of it would weaken the fence.
func inheritedAlso() ([]*leasedv1.TenureID, error) {
	text := os.Getenv(envAlso)
	damaged := Usagef("%s must be as run sets it, such as accounts=3&ledger=7, and not %q", envAlso, text)
	generations, err := url.ParseQuery(text)
	if err != nil {
		return nil, damaged
	}
	var tenures []*leasedv1.TenureID
	for _, name := range slices.Sorted(maps.Keys(generations)) {
		generation, err := strconv.ParseInt(generations.Get(name), 10, 64)
		if err != nil || generation <= 0 || len(generations[name]) > 1 {
			return nil, damaged
		}
		tenures = append(tenures, &leasedv1.TenureID{Name: name, Generation: generation})
	}
	return tenures, nil
}

// askJoint is ask for a job with several leases. The grant of the job's own lease uses up a
// try, so it must not be given back each time that the catch-up passes while another lease is
// held. One request therefore lasts until the next slot, and only downtime counts as late.
func (c *scheduler) askJoint(ctx context.Context) (*client.Lease, error) {
	left := max(0, time.Until(c.turn.Next))
	ctx, cancel := context.WithTimeout(ctx, left+answerTime)
	defer cancel()
	tooLate := time.AfterFunc(time.Until(c.turn.giveUpAt)+answerTime, cancel)
	defer tooLate.Stop()
	standingBy := false
	lease, err := c.request(ctx, c.job, min(left, c.waitLeft()), client.OnStatus(func(status client.Status, err error) {
		c.report(status, err)
		if status == client.Standby {
			tooLate.Stop()
		} else if standingBy {
			c.allowFrom(time.Now())
			tooLate.Reset(time.Until(c.turn.giveUpAt))
		}
		standingBy = status == client.Standby
	}))
	if err != nil && ctx.Err() != nil {
		return nil, context.DeadlineExceeded
	}
	return lease, err
}
