package client

import (
	"context"
	"errors"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// renew makes one renewal and schedules the next. Only one runs at a time, apart from the bundle's.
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
	if l.settings.overtime > 0 {
		call.Timeout = min(call.Timeout, overtimeTurn)
	}
	call.OnUnreachable = l.noteUnreachable
	renewal, err := l.renewAll(l.ctx, call, request)
	l.renewed(renewal, values, err)
}

func (l *Lease) noteUnreachable(err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.renewalFailure = unavailable(err)
}

func (l *Lease) renewed(renewal grant, values int, err error) {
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
		l.renewalFailure = err
		l.renewal.Reset(l.grant.renewAfter / 2)
	default:
		l.valuesStored = values
		l.extendLocked(renewal)
		l.scheduleRenewalLocked()
	}
}

// extendLocked takes a renewal that has succeeded. The handle's own and its bundle's can overtake each other.
func (l *Lease) extendLocked(renewal grant) {
	if renewal.sent.Before(l.grant.sent) {
		renewal.sent = l.grant.sent
	}
	l.grant = renewal
	l.renewalFailure = nil
	l.expiry.Reset(time.Until(l.endsAtLocked()))
	if l.moved != nil {
		close(l.moved)
		l.moved = nil
	}
	l.noteHandoverLocked()
}

func (l *Lease) scheduleRenewalLocked() {
	if l.valuesStored == l.valuesSet {
		l.renewal.Reset(l.grant.untilRenewal())
	} else {
		l.renewal.Reset(0)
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
	version := l.valuesSet
	l.renewal.Reset(0)
	for l.valuesStored < version {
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
