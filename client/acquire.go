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
)

const (
	// longestWait stands for Forever, and leaves room to add it to any clock.
	longestWait = 20 * 365 * 24 * time.Hour

	// A hand-back holds up the caller only for as long as a healthy service could need.
	handBackWait = 500 * time.Millisecond

	// A banned holder asks again at this interval, because an operator can lift a ban early.
	banRetryInterval = 5 * time.Second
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
	// disabled is the operator's reason for the wait, as last seen, or nil.
	disabled error
	// callersID is whether the present request has the id that the caller gave.
	callersID bool
	// peer is filled in once a request has left this process.
	peer peer.Peer
	// subject is set by each grant.
	subject subject
}

func (c *Client) acquire(ctx context.Context, name string, settings *leaseSettings) (*Lease, error) {
	if early := time.Until(settings.notBefore); early > 0 {
		pause(ctx, early)
	}
	if len(settings.also) > 0 {
		return c.acquireJoint(ctx, name, settings)
	}
	return c.acquireOne(ctx, name, settings)
}

func (c *Client) acquireOne(ctx context.Context, name string, settings *leaseSettings) (*Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := c.checkNotReleasing(name, settings.requestID); err != nil {
		return nil, err
	}
	a := &acquisition{client: c, name: name, settings: settings, started: time.Now()}
	traced, span := c.telemetry.trace(ctx, "leased.Acquire", name)
	granted, err := a.obtain(traced)
	span.end(err)
	if err != nil {
		return nil, err
	}
	lease := c.hold(ctx, a.subject, granted, settings)
	a.report(Leading, nil)
	return lease, nil
}

// obtain returns a grant that can be trusted.
func (a *acquisition) obtain(ctx context.Context) (grant, error) {
	for id := a.settings.requestID; ; id = "" {
		a.client.telemetry.acquireAttempted()
		a.callersID = id != ""
		granted, err := a.request(ctx, cmp.Or(id, rand.Text()))
		// The caller's own id may have been sent first by an earlier call.
		if err == nil && (a.callersID || time.Since(granted.sent) >= granted.renewAfter) {
			granted, err = a.refresh(ctx, granted.generation)
		}
		if err == nil {
			return granted, nil
		}
		err = translate(err)
		a.client.telemetry.acquireFailed(err)
		var delay time.Duration
		switch {
		case errors.Is(err, ErrLost) && !a.callersID && a.retryTimeLeft() > 0:
			// The grant lapsed on its way here.
			continue
		case errors.Is(err, ErrHeld) && a.settings.wait == Forever && ctx.Err() == nil:
			// The service ends a wait just before the context's deadline.
			delay = standbyDelay
		case errors.Is(err, ErrDisabled) && a.settings.sitOutBans:
			a.reportWaiting(err)
			delay = jitter(banRetryInterval)
		default:
			return grant{}, err
		}
		if !pause(ctx, delay) {
			return grant{}, ctx.Err()
		}
	}
}

func (a *acquisition) waitLeft() time.Duration {
	return max(0, min(a.settings.wait, longestWait)-time.Since(a.started))
}

// retryTimeLeft is how much longer failures are retried.
func (a *acquisition) retryTimeLeft() time.Duration {
	return max(a.waitLeft(), a.client.retryFor-time.Since(a.started))
}

// request sends one Acquire until it is answered. Every copy has the same id,
// and so the same place in the queue.
func (a *acquisition) request(ctx context.Context, id string) (grant, error) {
	s := a.settings
	request := &leasedv1.AcquireRequest{
		Name: a.name, Holder: s.holder, Ttl: durationpb.New(s.ttl), RequestId: id, Value: s.value, JobKey: s.jobKey, Slot: s.slot,
	}
	if a.callersID {
		request.Nonce = a.client.nonce
	}
	if s.lockDelay > 0 {
		request.LockDelay = durationpb.New(s.lockDelay)
	}
	call := endpoints.Call{Key: a.name, RetryFor: max(a.retryTimeLeft(), 1), OnUnreachable: a.reportUnreachable}
	sent := time.Now()
	var lease *leasedv1.Lease
	err := a.client.pool.Do(ctx, call, func(ctx context.Context, connection *endpoints.Connection) error {
		wait := a.waitLeft()
		ctx, cancel := context.WithTimeout(ctx, wait+endpoints.AttemptTimeout)
		defer cancel()
		request.Wait = nil
		if wait > 0 {
			request.Wait = durationpb.New(wait)
			if s.onStatus != nil {
				defer a.observeWait(ctx, connection)()
			}
		}
		var err error
		lease, err = sendAcquire(ctx, connection, request, s.seats, grpc.Peer(&a.peer))
		return err
	})
	if err != nil && isUnanswered(err) && a.peer.Addr != nil {
		a.handBack(ctx, request, 0)
	}
	a.subject = s.subject(a.name, lease)
	return newGrant(lease, sent, s), err
}

// refresh renews a grant that came too late to be trusted for long, as after a long queue.
func (a *acquisition) refresh(ctx context.Context, generation int64) (grant, error) {
	request := &leasedv1.RenewRequest{Name: a.subject.name, Generation: generation}
	for {
		call := renewalCall(a.subject.name, a.settings.ttl)
		call.RetryFor = max(a.retryTimeLeft(), a.settings.ttl)
		call.OnUnreachable = a.reportUnreachable
		renewal, err := a.client.renew(ctx, call, request, a.settings)
		if err != nil {
			// After a revoke, too, the successor is waiting for a release.
			a.handBack(ctx, &leasedv1.AcquireRequest{Name: a.subject.name}, generation)
			return grant{}, err
		}
		if time.Since(renewal.sent) < renewal.validFor/2 {
			return renewal, nil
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
		a.client.pool.HandBack(ctx, request, a.settings.seats, generation)
	}()
	select {
	case <-done:
	case <-time.After(handBackWait):
	}
}
