package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// longestWait stands for Forever, and leaves room to add it to any clock.
	longestWait = 20 * 365 * 24 * time.Hour

	// A hand-back holds up the caller only for as long as a healthy service could need.
	handBackWait = 500 * time.Millisecond
)

// Acquire takes the lease and renews it until [Lease.Release], which the caller
// must call. It tries once, unless given a [Wait], and fails with [ErrHeld] if
// the lease is not free.
//
// ctx bounds only this call; the lease's context inherits its values. If it ends
// while a grant may be on its way, the client hands that grant back.
func (c *Client) Acquire(ctx context.Context, name string, options ...LeaseOption) (*Lease, error) {
	settings, err := c.settings(name, 0, options)
	if err != nil {
		return nil, err
	}
	c.telemetry.count(name, 1, 0)
	defer c.telemetry.count(name, -1, 0)
	return c.acquire(ctx, name, settings)
}

// acquisition is one call's way to a tenure. That takes more than one request
// if a grant lapses before the caller can be given it.
type acquisition struct {
	client   *Client
	name     string
	settings *leaseSettings
	started  time.Time
	status   Status
	// callersID is whether the present request has the id that the caller gave.
	callersID bool
	// peer is filled in once a request has left this process.
	peer peer.Peer
}

func (c *Client) acquire(ctx context.Context, name string, settings *leaseSettings) (*Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	a := &acquisition{client: c, name: name, settings: settings, started: time.Now()}
	traced, span := c.telemetry.trace(ctx, "leased.Acquire", name)
	generation, sent, err := a.obtain(traced)
	span.end(err)
	if err != nil {
		return nil, err
	}
	lease := c.hold(ctx, name, generation, sent, settings)
	a.report(Leading, nil)
	return lease, nil
}

// obtain returns a tenure, and the sending from which it can be trusted.
func (a *acquisition) obtain(ctx context.Context) (generation int64, sent time.Time, err error) {
	for id := a.settings.requestID; ; id = "" {
		a.client.telemetry.acquireAttempted()
		sent, a.callersID = time.Now(), id != ""
		generation, err = a.request(ctx, cmp.Or(id, rand.Text()))
		// The caller's own id may have been sent first by an earlier process.
		if err == nil && (a.callersID || time.Since(sent) >= wire.RenewAfter(a.settings.ttl)) {
			sent, err = a.refresh(ctx, generation)
		}
		if err == nil {
			return generation, sent, nil
		}
		err = translate(err)
		a.client.telemetry.acquireFailed(err)
		switch {
		case errors.Is(err, ErrLost) && !a.callersID && a.patience() > 0:
			// The grant lapsed on its way here.
		case errors.Is(err, ErrHeld) && a.settings.wait == Forever && ctx.Err() == nil:
			// The service ends a wait just before the context's deadline.
			if !pause(ctx, standbyDelay) {
				return 0, sent, ctx.Err()
			}
		default:
			return 0, sent, err
		}
	}
}

func (a *acquisition) waitLeft() time.Duration {
	return max(0, min(a.settings.wait, longestWait)-time.Since(a.started))
}

// patience is how much longer failures are retried.
func (a *acquisition) patience() time.Duration {
	return max(a.waitLeft(), a.client.retryFor-time.Since(a.started))
}

// request sends one Acquire until it is answered. Every copy has the same id,
// and so the same place in the queue.
func (a *acquisition) request(ctx context.Context, id string) (generation int64, err error) {
	s := a.settings
	request := &leasedv1.AcquireRequest{
		Name: a.name, Holder: s.holder, Ttl: durationpb.New(s.ttl), RequestId: id, Value: s.value, JobKey: s.jobKey,
	}
	if s.lockDelay > 0 {
		request.LockDelay = durationpb.New(s.lockDelay)
	}
	call := endpoints.Call{Key: a.name, RetryFor: max(a.patience(), 1), OnUnreachable: a.reportUnreachable}
	err = a.client.pool.Do(ctx, call, func(ctx context.Context, connection *endpoints.Connection) error {
		wait := a.waitLeft()
		ctx, cancel := context.WithTimeout(ctx, wait+endpoints.AttemptTimeout)
		defer cancel()
		request.Wait = nil
		if wait > 0 {
			request.Wait = durationpb.New(wait)
			if s.onStatus != nil {
				defer a.reportStandby(ctx, connection)()
			}
		}
		response, err := connection.Leases.Acquire(ctx, request, grpc.Peer(&a.peer))
		generation = response.GetLease().GetGeneration()
		return err
	})
	if err != nil && isUnanswered(err) && a.peer.Addr != nil {
		a.handBack(ctx, request, 0)
	}
	return generation, err
}

// refresh renews a grant that came too late to be trusted for long, as after a
// long queue: only the sending of a request is known to precede its effect.
func (a *acquisition) refresh(ctx context.Context, generation int64) (sent time.Time, err error) {
	request := &leasedv1.RenewRequest{Name: a.name, Generation: generation}
	for {
		call := renewalCall(a.name, a.settings.ttl)
		call.RetryFor, call.OnUnreachable = max(a.patience(), a.settings.ttl), a.reportUnreachable
		if sent, err = a.client.renew(ctx, call, request); err != nil {
			// After a revoke, too, the successor is waiting for a release.
			a.handBack(ctx, &leasedv1.AcquireRequest{Name: a.name}, generation)
			return sent, err
		}
		if time.Since(sent) < a.settings.validFor()/2 {
			return sent, nil
		}
	}
}

// handBack runs in the background, where Close waits for it. It spares the grant
// of the caller's own id, under which a later Acquire may be working by then.
func (a *acquisition) handBack(ctx context.Context, request *leasedv1.AcquireRequest, generation int64) {
	if a.callersID || !a.client.enter() {
		return
	}
	done := make(chan struct{})
	go func() {
		defer a.client.background.Done()
		defer close(done)
		a.client.pool.HandBack(ctx, request, generation)
	}()
	select {
	case <-done:
	case <-time.After(handBackWait):
	}
}
