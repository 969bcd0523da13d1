package coordinator

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// contendedTime is how long a lease stays in the side lane after another
// instance has changed it.
const contendedTime = time.Second

// entry is what this instance knows and has to do about one lease.
type entry struct {
	name string
	// state is the latest committed state seen. A zero Stamp means that it must be read.
	state lease.State
	// version counts the changes of state.
	version int
	// streamed is the last whole document from the change stream. A renewal there
	// names no revision, so it belongs to this one.
	streamed int64

	// These times are monotonic readings of when this instance first saw something.
	countdown       lease.Countdown
	countdownSince  time.Time
	offer           lease.Leave
	offerSince      time.Time
	vacantRevision  int64
	vacantSince     time.Time
	drainSeen       time.Time
	usedAt, retryAt time.Time
	contendedUntil  time.Time

	timer *time.Timer
	// ticking says that the timer's command is outstanding.
	ticking bool

	// pending commands wait for a transaction, and parked ones for the lease.
	pending, parked []*command
	// busy says that a transaction has the lease. There is one at a time.
	busy   bool
	listed *list
	linger *time.Timer
}

func (c *Coordinator) entry(name string) *entry {
	e := c.entries[name]
	if e == nil {
		e = &entry{name: name, state: lease.Unused(name, 0)}
		c.entries[name] = e
	}
	return e
}

func (c *Coordinator) evict(e *entry) {
	if e.timer != nil {
		e.timer.Stop()
	}
	delete(c.entries, e.name)
}

func (e *entry) contended(now time.Time) bool { return now.Before(e.contendedUntil) }

// elapsed is how much of a state's countdown is known to have passed. The entry may be nil.
func (e *entry) elapsed(state *lease.State, now time.Time) time.Duration {
	if e != nil && e.countdown == state.Countdown() {
		return now.Sub(e.countdownSince)
	}
	return state.StoredSilence()
}

// supersededBy reports whether a state is newer than the cached one. A state that
// was never stored has no place in that order: its generation is only the floor.
func (e *entry) supersededBy(state *lease.State) bool {
	return state.Stamp != 0 && (e.state.Stamp == 0 || state.After(&e.state))
}

// observe takes in a committed state. The caller must then arm the timer.
func (c *Coordinator) observe(e *entry, state *lease.State, now time.Time) {
	previous := e.state
	e.state, e.usedAt = *state, now
	e.version++

	if countdown := state.Countdown(); countdown != e.countdown {
		e.countdown, e.countdownSince = countdown, now
	}
	// Stored silence never leaves a live holder less than the grace to be heard.
	if since := now.Add(-min(state.StoredSilence(), e.countdown.Length-grace)); since.Before(e.countdownSince) {
		e.countdownSince = since
	}
	if state.Stamp == previous.Stamp {
		return
	}

	if state.Drains > 0 && (state.Drains != previous.Drains || state.Generation != previous.Generation) {
		e.drainSeen = now
	}
	waiter, _ := state.Offer()
	if offer := (lease.Leave{Key: waiter.Key, Instance: waiter.Instance}); offer != e.offer {
		e.offer, e.offerSince = offer, now
	}
	vacantBy := func(revision int64) bool {
		return slices.ContainsFunc(state.Queue, func(w lease.Waiter) bool { return !w.Present() && w.LeftAt <= revision })
	}
	if !vacantBy(e.vacantRevision) {
		if e.vacantRevision = 0; vacantBy(state.Revision) {
			e.vacantRevision, e.vacantSince = state.Revision, now
		}
	}
	c.wake(e, &previous)
}

// mirror takes in one notice of the change stream.
func (c *Coordinator) mirror(notice *store.Notice) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now, state := time.Now(), notice.State
	e := c.entries[state.Name]
	switch {
	case notice.Kind == store.Echo:
		c.contact.echo(notice.Time, now)
		return
	case notice.Kind == store.Revised && (e != nil || !state.Idle()):
		e = c.entry(state.Name)
		e.streamed = state.Stamp
	case notice.Kind == store.Renewed && e != nil && e.streamed != 0 && e.streamed == e.state.Stamp:
		renewals, renewedAt := state.Renewals, state.Tenure.RenewedAt
		state = e.state
		if state.Renewals = renewals; !renewedAt.IsZero() {
			state.Tenure.RenewedAt = renewedAt
		}
	case notice.Kind == store.Purged && e != nil && e.state.Idle():
		c.forget(e, now)
		return
	default:
		return
	}
	if e.supersededBy(&state) {
		if !e.busy {
			e.contendedUntil, c.contact.othersAt = now.Add(contendedTime), now
		}
		c.observe(e, &state, now)
		c.arm(e, now)
	}
}

// forget drops a cached state, so that the next command reads the lease.
func (c *Coordinator) forget(e *entry, now time.Time) {
	unknown := lease.Unused(e.name, 0)
	e.streamed = 0
	c.observe(e, &unknown, now)
	c.arm(e, now)
}
