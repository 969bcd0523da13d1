package coordinator

import (
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

const (
	// offerTime is how long another instance gets to claim an offer. With the
	// second that it takes to clear an orphan, it makes the 3 s of G10.
	offerTime = 2 * time.Second
	// ownOfferTime is how long an offer waits for a caller that this instance has
	// lost track of, as after an unknown outcome.
	ownOfferTime = 500 * time.Millisecond
	// vacancyTime is how long a place is kept for a retry.
	vacancyTime = 10 * time.Second
	// silenceInterval is the most of a dead holder's countdown that a restart of
	// every instance can lose.
	silenceInterval = time.Minute
	// idleTime is how long an idle lease stays cached for its next use.
	idleTime = 10 * time.Second

	// The first waiter's instance expires a lease at once, since it can grant it
	// in the same commit. The others leave it deferTime to do so. With nobody
	// waiting, each instance takes its own offset.
	deferTime = 300 * time.Millisecond
	maxOffset = 40 * time.Millisecond

	// timerPause keeps a timed command that fails or does nothing from spinning.
	timerPause = 100 * time.Millisecond
)

// duty is the next thing that an entry's timer has to do.
type duty int

const (
	noDuty duty = iota
	lapse
	noteSilence
	passOver
	withdraw
	sweep
	evict
)

func (c *Coordinator) nextDuty(e *entry) (next duty, at time.Time) {
	consider := func(candidate duty, due time.Time) {
		if next == noDuty || due.Before(at) {
			next, at = candidate, due
		}
	}
	if e.countdown.Length > 0 {
		start := e.countdownSince.Add(c.stagger(&e.state))
		consider(lapse, start.Add(e.countdown.Length))
		if !e.countdown.Delay {
			consider(noteSilence, start.Add(e.state.StoredSilence()+silenceInterval))
		}
	}
	switch e.offer.Instance {
	case "":
	case c.instance:
		consider(withdraw, e.offerSince.Add(ownOfferTime))
	default:
		consider(passOver, e.offerSince.Add(offerTime+c.offset))
	}
	if e.vacantRevision != 0 {
		consider(sweep, e.vacantSince.Add(vacancyTime+c.offset))
	}
	if e.state.Idle() {
		consider(evict, e.usedAt.Add(idleTime))
	}
	return next, later(at, e.retryAt)
}

func (c *Coordinator) stagger(state *lease.State) time.Duration {
	switch waiter, waiting := state.Next(); {
	case !waiting:
		return c.offset
	case waiter.Instance == c.instance:
		return 0
	default:
		return deferTime + c.offset
	}
}

func (c *Coordinator) arm(e *entry, now time.Time) {
	next, at := c.nextDuty(e)
	switch {
	case next == noDuty:
	case e.timer == nil:
		e.timer = time.AfterFunc(at.Sub(now), func() { c.tick(e) })
	default:
		e.timer.Reset(at.Sub(now))
	}
}

// tick works the duty out afresh, so a timer that fires early or twice does no harm.
func (c *Coordinator) tick(e *entry) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.entries[e.name] != e || e.ticking {
		return
	}
	now := time.Now()
	next, at := c.nextDuty(e)
	if next == lapse || next == passOver {
		// Both punish a silence, which may have been MongoDB's or this instance's own.
		at = later(at, c.trustedFrom(now))
	}
	if next != noDuty && at.After(now) {
		e.timer.Reset(at.Sub(now))
		return
	}

	var rule lease.Command
	switch next {
	case noDuty:
		return
	case lapse:
		rule = lease.Lapse{Countdown: e.countdown}
	case noteSilence:
		rule = lease.NoteSilence{Countdown: e.countdown, Elapsed: now.Sub(e.countdownSince)}
	case passOver:
		rule = lease.PassOver{Key: e.offer.Key, Instance: e.offer.Instance}
	case withdraw:
		rule = lease.PassOver{Key: e.offer.Key, Instance: c.instance, Spare: e.callers()}
	case sweep:
		rule = lease.Sweep{Revision: e.vacantRevision}
	case evict:
		// An entry with work left is armed again when that work is done.
		if !e.busy && len(e.pending)+len(e.parked) == 0 {
			c.evict(e)
		}
		return
	}
	e.ticking = true
	c.enqueue(e, &command{rule: rule, timed: true})
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
