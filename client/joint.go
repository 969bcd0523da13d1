package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// A joint handle is an ordinary Lease that knows of other tenures. Each of its renewals
// renews them all and counts as the earliest, so it has one deadline and one context.

// Also takes these leases as well, up to 16 in all, and gives one handle for them.
// They are taken in the byte order of their names, so that no two callers deadlock, and
// each is kept while the next is awaited. The [Wait] covers them all, and a failure
// releases those already taken.
//
// Losing any of them ends the handle's context, and a handover of any asks it to stop.
// A write, or a URI, is fenced by all of them: it needs the permission write on each, and an
// operation needs the write policy of any one. The handle's name and generation, the [Value]
// and the job are those of the main lease. Repeating the option adds names.
func Also(names ...string) LeaseOption {
	return func(s *leaseSettings) { s.also = append(s.also, names...) }
}

// Tenure identifies one grant of a lease.
type Tenure struct {
	Name       string
	Generation int64
}

// Also lists the tenures that [Also] added, in the order of their names.
func (l *Lease) Also() []Tenure { return slices.Clone(l.also) }

// JointWrite is [Client.Write] under several tenures: it commits only while all are current.
func (c *Client) JointWrite(ctx context.Context, tenures []Tenure, operations ...Operation) ([]OperationResult, error) {
	if len(tenures) == 0 {
		return nil, translate(wire.InvalidField("tenures", "must not be empty"))
	}
	for _, tenure := range tenures {
		if err := checkTenure(tenure.Name, tenure.Generation); err != nil {
			return nil, err
		}
	}
	return c.write(ctx, tenures[0].Name, tenures[0].Generation, tenures[1:], operations, false)
}

func tenureIDs(tenures []Tenure) (ids []*leasedv1.TenureID) {
	for _, tenure := range tenures {
		ids = append(ids, &leasedv1.TenureID{Name: tenure.Name, Generation: tenure.Generation})
	}
	return ids
}

// naming says which of several leases an error is about, as the service's messages do not.
func naming(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("lease %q: %w", name, err)
}

// renewAll sends request, and renews the handle's other tenures side by side with it.
// Its error is translated.
func (l *Lease) renewAll(ctx context.Context, call endpoints.Call, request *leasedv1.RenewRequest) (grant, error) {
	if len(l.also) == 0 {
		renewal, err := l.client.renew(ctx, call, request, l.settings)
		return renewal, translate(err)
	}
	requests := append([]*leasedv1.RenewRequest{request}, l.otherRenewals()...)
	renewals, err := l.renewEach(ctx, call, requests)
	return joinGrants(renewals[0], renewals[1:]), err
}

func (l *Lease) otherRenewals() (requests []*leasedv1.RenewRequest) {
	for _, other := range l.also {
		requests = append(requests, &leasedv1.RenewRequest{Name: other.Name, Generation: other.Generation})
	}
	return requests
}

// renewEach returns at the first refusal.
func (l *Lease) renewEach(ctx context.Context, call endpoints.Call, requests []*leasedv1.RenewRequest) ([]grant, error) {
	renewals := make([]grant, len(requests))
	group, ctx := errgroup.WithContext(ctx)
	for index, request := range requests {
		own := call
		own.Key = request.GetName()
		group.Go(func() (err error) {
			renewals[index], err = l.client.renew(ctx, own, request, l.settings)
			return naming(request.GetName(), translate(err))
		})
	}
	return renewals, group.Wait()
}

// joinGrants makes the main lease's grant last no longer than any other, and ask for a
// handover if any does. All have one TTL.
func joinGrants(main grant, others []grant) grant {
	for _, other := range others {
		if other.sent.Before(main.sent) {
			main.sent = other.sent
		}
		main.handover = main.handover || other.handover
	}
	return main
}

// confirmOthers comes between the end of the work and the completion of its job, which the
// service checks against the main lease alone. A tenure that is still current now has
// covered all of the work. If one is not, all are released and the job stays open.
func (l *Lease) confirmOthers(ctx context.Context) error {
	if len(l.also) == 0 || l.othersConfirmed.Load() {
		return nil
	}
	_, err := l.renewEach(ctx, l.client.call(l.name), l.otherRenewals())
	switch {
	case err == nil:
		l.othersConfirmed.Store(true)
	case errors.Is(err, ErrLost):
		l.outcome.Store(outcomeOf(nil, err, false))
		// The loss matters more than a release that only saves time.
		_ = l.release(ctx, false)
	case errors.Is(err, ErrUnavailable):
		// The caller should try again, as after any completion that got no answer.
		return unknownOutcome(err)
	}
	return err
}

// releaseOthers follows the release of the main lease.
func (l *Lease) releaseOthers(ctx context.Context) error {
	var group errgroup.Group
	for _, other := range l.also {
		request := &leasedv1.ReleaseRequest{Name: other.Name, Generation: other.Generation, Outcome: l.outcome.Load()}
		group.Go(func() error {
			_, err := l.client.sendRelease(ctx, request)
			return naming(other.Name, translate(err))
		})
	}
	return group.Wait()
}
