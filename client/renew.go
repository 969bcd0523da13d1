package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// renewalTimeout outlasts the attempt that succeeds as MongoDB replaces a frozen primary.
// That one can wait 2 s for its turn, 2 s for the primary and 2 s for a majority.
const renewalTimeout = 7 * time.Second

// renewalCall leaves time for three attempts between a renewal's turn and the deadline.
func renewalCall(name string, ttl time.Duration) endpoints.Call {
	return endpoints.Call{Key: name, Timeout: min(ttl/3, renewalTimeout)}
}

// renew returns when the attempt that succeeded was sent. Renew has no request id and
// is never replayed, so each attempt is a request of its own. Counting from the first
// would leave a lease that has just outlasted an outage almost no time.
func (c *Client) renew(ctx context.Context, call endpoints.Call, request *leasedv1.RenewRequest) (sent time.Time, err error) {
	err = c.pool.Do(ctx, call, func(attempt context.Context, connection *endpoints.Connection) error {
		sent = time.Now()
		_, err := connection.Leases.Renew(attempt, request)
		if err == nil || ctx.Err() == nil {
			c.telemetry.renewed(err)
		}
		return err
	})
	return sent, err
}

// untilRenewal is up to a fifth early, so that leases taken together drift apart.
func (l *Lease) untilRenewal(sent time.Time) time.Duration {
	interval := wire.RenewAfter(l.settings.ttl)
	return interval - rand.N(interval/5) - time.Since(sent)
}

// renew makes one renewal and schedules the next. Only one runs at a time.
func (l *Lease) renew() {
	if !l.client.enter() {
		return
	}
	defer l.client.background.Done()

	l.mutex.Lock()
	if l.renewing || l.causeLocked() != nil {
		l.mutex.Unlock()
		return
	}
	l.renewing = true
	// Every renewal repeats the value, which repairs the damage if a delayed copy
	// of an older one arrives.
	request := &leasedv1.RenewRequest{Name: l.name, Generation: l.generation, Value: l.value}
	values := l.valuesSet
	l.mutex.Unlock()

	call := renewalCall(l.name, l.settings.ttl)
	call.OnUnreachable = func(err error) {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.trouble = unavailable(err)
	}
	sent, err := l.client.renew(l.ctx, call, request)
	l.renewed(sent, values, translate(err))
}

func (l *Lease) renewed(sent time.Time, values int, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.renewing = false
	switch {
	case l.causeLocked() != nil:
		// A reply that comes after the deadline revives nothing.
	case errors.Is(err, ErrLost):
		l.endLocked(err)
	case err != nil:
		// A refusal such as a withdrawn permission leaves the tenure standing, and
		// may be mended before the deadline.
		l.trouble = err
		l.renewal.Reset(wire.RenewAfter(l.settings.ttl) / 2)
	default:
		l.trouble, l.valuesStored = nil, values
		l.deadline = sent.Add(l.settings.validFor())
		l.expiry.Reset(time.Until(l.deadline))
		if l.valuesStored == l.valuesSet {
			l.renewal.Reset(l.untilRenewal(sent))
		} else {
			l.renewal.Reset(0)
		}
		if l.moved != nil {
			close(l.moved)
			l.moved = nil
		}
	}
}

// SetValue replaces what the holder advertises, and returns once the service has
// stored this value or a later one. If ctx ends first, the value still goes out
// with the next renewal.
func (l *Lease) SetValue(ctx context.Context, value string) error {
	if err := wire.CheckValue(value); err != nil {
		return translate(err)
	}
	if err := l.usable(); err != nil {
		return err
	}
	l.mutex.Lock()
	l.value = &value
	l.valuesSet++
	turn := l.valuesSet
	l.renewal.Reset(0)
	for l.valuesStored < turn {
		moved := l.movedLocked()
		l.mutex.Unlock()
		select {
		case <-moved:
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
		if err := l.usable(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		l.mutex.Lock()
	}
	l.mutex.Unlock()
	return nil
}
