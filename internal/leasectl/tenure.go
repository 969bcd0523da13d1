package leasectl

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Forever is a wait that nobody will see the end of, yet can be added to a clock.
const Forever = 20 * 365 * 24 * time.Hour

// Claim is a request for a lease.
type Claim struct {
	Name, Holder, Value, JobKey, RequestID string
	TTL, Wait, LockDelay                   time.Duration
}

func (c Claim) check() error {
	return cmp.Or(
		wire.CheckName(c.Name),
		wire.CheckLabel("--holder", c.Holder),
		wire.CheckLabel("--job-key", c.JobKey),
		wire.CheckLabel("--request-id", c.RequestID),
		wire.CheckValue(c.Value),
		wire.CheckTTL(c.TTL),
		wire.CheckLockDelay(c.LockDelay),
	)
}

// Acquire takes a lease and leaves its renewal to the user.
func (s *Session) Acquire(ctx context.Context, claim Claim) error {
	if err := claim.check(); err != nil {
		return err
	}
	request := &leasedv1.AcquireRequest{
		Name: claim.Name, Holder: claim.Holder, Value: claim.Value, JobKey: claim.JobKey,
		RequestId: cmp.Or(claim.RequestID, rand.Text()),
		Ttl:       durationpb.New(claim.TTL), LockDelay: durationpb.New(claim.LockDelay),
	}
	var response *leasedv1.AcquireResponse
	var err error
	code := untilInterrupted(ctx, func(ctx context.Context) { response, err = s.await(ctx, request, claim.Wait) })
	switch {
	case err == nil:
		return s.print.Lease(response)
	case code == 0:
		return acquireError(err)
	case claim.RequestID == "":
		// With an id of their own, users can come back for the place or the grant.
		s.pool.HandBack(ctx, request, 0)
	}
	return &ExitError{Code: code}
}

// await sends the request until it is answered, each time with what is left of the wait.
func (s *Session) await(ctx context.Context, request *leasedv1.AcquireRequest, wait time.Duration) (*leasedv1.AcquireResponse, error) {
	end := time.Now().Add(wait)
	call := s.call(request.GetName())
	call.Timeout, call.RetryFor = wait+endpoints.AttemptTimeout, max(wait, call.RetryFor)
	var response *leasedv1.AcquireResponse
	err := s.pool.Do(ctx, call, func(ctx context.Context, connection *endpoints.Connection) (err error) {
		request.Wait = durationpb.New(max(0, time.Until(end)))
		response, err = connection.Leases.Acquire(ctx, request)
		return err
	})
	return response, explain(err)
}

// Renew gives a tenure a full TTL again.
func (s *Session) Renew(ctx context.Context, request *leasedv1.RenewRequest) error {
	if err := wire.CheckValue(request.GetValue()); err != nil {
		return err
	}
	response, err := send(ctx, s, s.call(request.GetName()), leasedv1.LeaseServiceClient.Renew, request)
	if err != nil {
		return err
	}
	return s.print.Lease(response)
}

// Release ends a tenure.
func (s *Session) Release(ctx context.Context, request *leasedv1.ReleaseRequest) error {
	response, err := send(ctx, s, s.call(request.GetName()), leasedv1.LeaseServiceClient.Release, request)
	if err != nil {
		return err
	}
	return s.print.Released(request, response)
}

// Check prints whether a tenure is current, and fails if it is not.
func (s *Session) Check(ctx context.Context, request *leasedv1.CheckRequest) error {
	response, err := send(ctx, s, s.call(request.GetName()), leasedv1.LeaseServiceClient.Check, request)
	if err != nil {
		return err
	}
	if err := s.print.Checked(response); err != nil || response.GetCurrent() {
		return err
	}
	return &ExitError{Code: exitNotCurrent}
}
