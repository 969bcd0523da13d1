package leasectl

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Forever is a wait that nobody will see the end of, yet can be added to a clock.
const Forever = 20 * 365 * 24 * time.Hour

// A short wait costs no read of the lease's state, and a long one few.
const (
	firstStateRead    = time.Second
	stateReadInterval = 10 * time.Second
)

// Claim is a request for a lease.
type Claim struct {
	Name, Holder, Value, JobKey, RequestID string
	TTL, Wait, LockDelay                   time.Duration
	// Seats is zero for a plain lease.
	Seats int
	// Also names the leases that are held together with Name. Only a Job has any.
	Also []string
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
		wire.CheckAlso(c.Name, c.Also),
		c.checkSeats(),
	)
}

// Acquire takes a lease and leaves its renewal to the user.
func (s *Session) Acquire(ctx context.Context, claim Claim) error {
	if err := claim.check(); err != nil {
		return err
	}
	if err := s.refuseNesting(ctx, claim); err != nil {
		return err
	}
	request := &leasedv1.AcquireRequest{
		Name: claim.Name, Holder: claim.Holder, Value: claim.Value, JobKey: claim.JobKey,
		RequestId: cmp.Or(claim.RequestID, rand.Text()),
		Ttl:       durationpb.New(claim.TTL), LockDelay: durationpb.New(claim.LockDelay),
	}
	var response *leasedv1.AcquireResponse
	var err error
	code := untilInterrupted(ctx, func(ctx context.Context) { response, err = s.await(ctx, request, claim) })
	switch {
	case err == nil:
		return s.print.Lease(response)
	case code == 0:
		return acquireError(err)
	case claim.RequestID == "":
		// With an id of their own, users can come back for the place or the grant.
		s.pool.HandBack(ctx, request, claim.Seats, 0)
	}
	return &ExitError{Code: code}
}

// await sends the request until it is answered, each time with what is left of the wait.
func (s *Session) await(ctx context.Context, request *leasedv1.AcquireRequest, claim Claim) (*leasedv1.AcquireResponse, error) {
	wait := claim.Wait
	end := time.Now().Add(wait)
	call := s.call(request.GetName())
	call.Timeout, call.RetryFor = wait+endpoints.AttemptTimeout, max(wait, call.RetryFor)
	ctx, cancel := context.WithCancel(ctx)
	var announcer sync.WaitGroup
	defer announcer.Wait()
	defer cancel()
	if wait > 0 {
		announcer.Go(func() { s.announceDisabled(ctx, request.GetName()) })
	}

	response := &leasedv1.AcquireResponse{}
	var reached peer.Peer
	err := s.pool.Do(ctx, call, func(ctx context.Context, connection *endpoints.Connection) (err error) {
		request.Wait = durationpb.New(max(0, time.Until(end)))
		response.Lease, err = connection.Acquire(ctx, request, claim.Seats, grpc.Peer(&reached))
		return err
	})
	if _, unanswered := errors.AsType[*endpoints.Unanswered](err); unanswered && reached.Addr != nil {
		return nil, fmt.Errorf("the outcome is unknown; to learn it, repeat the command with --request-id %s: %w", request.GetRequestId(), explain(err))
	}
	return response, explain(err)
}

// announceDisabled says once that the lease is disabled, if it is before ctx ends.
// A queued request gets no reply that could say so.
func (s *Session) announceDisabled(ctx context.Context, name string) {
	call := s.call(name)
	call.OnUnreachable = nil
	for delay := firstStateRead; pause(ctx, delay); delay = stateReadInterval {
		response, err := send(ctx, s, call, leasedv1.LeaseServiceClient.Get, &leasedv1.GetRequest{Name: name})
		if wire.ReasonOf(err) == wire.NotAllowed {
			return
		}
		if state := response.GetState(); state.GetDisabled() {
			s.print.Notef("waiting for an operator: lease %q is disabled: %s", name, cmp.Or(state.GetDisabledReason(), "no reason was given"))
			return
		}
	}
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
	s.print.NoteHandover(response.GetLease())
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

// Check prints whether a tenure and those in also are current, and fails if one is not. One
// call after another is enough: an ended tenure stays ended, so all were current at the first.
func (s *Session) Check(ctx context.Context, request *leasedv1.CheckRequest, also []*leasedv1.TenureID) error {
	response, err := send(ctx, s, s.call(request.GetName()), leasedv1.LeaseServiceClient.Check, request)
	for _, other := range also {
		if !response.GetCurrent() {
			break
		}
		request = &leasedv1.CheckRequest{Name: other.GetName(), Generation: other.GetGeneration()}
		response, err = send(ctx, s, s.call(request.GetName()), leasedv1.LeaseServiceClient.Check, request)
	}
	if err != nil {
		return err
	}
	if err := s.print.Checked(response); err != nil || response.GetCurrent() {
		return err
	}
	if len(also) > 0 {
		return &ExitError{exitNotCurrent, fmt.Errorf("generation %d of %s is not current", request.GetGeneration(), request.GetName())}
	}
	return &ExitError{Code: exitNotCurrent}
}
