package instance

import (
	"math"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

const (
	// offerTime is how long another instance gets to claim an offer. With the
	// second that it takes to clear an orphan, it makes the 3 s of G10.
	offerTime = 2 * time.Second
	// withdrawTime is how long a place stays present for a caller that this instance
	// has lost track of, as after an unknown outcome. Most retries come sooner.
	withdrawTime = 500 * time.Millisecond
	// vacancyTime is how long a place is kept for a retry.
	vacancyTime = 10 * time.Second
	// silenceInterval is the most of a dead holder's countdown that a restart of
	// every instance can lose.
	silenceInterval = time.Minute
	// idleTime is how long an idle lease stays mirrored for its next use.
	idleTime = 10 * time.Second

	// The first waiter's instance expires a lease at once, since it can grant it
	// in the same commit. The others leave it deferTime to do so. With nobody
	// waiting, each instance takes its own offset.
	deferTime = 300 * time.Millisecond
	maxOffset = 40 * time.Millisecond

	// timedPause keeps a timed command that fails or does nothing from spinning.
	timedPause = 100 * time.Millisecond
)

// sightings is when this instance first saw each thing that it times. No stored
// time takes part, so no wall clock does.
type sightings struct {
	countdown sighting[lease.Countdown]
	// offer is the place that may claim the lease.
	offer sighting[place]
	// stopRequest is the handover that the holder has been asked for.
	stopRequest sighting[lease.Position]
	// bounds is nil until the lease has had some.
	bounds *boundsSighting
	// vacancies are the revisions by which places had been left, oldest first.
	vacancies []sighting[int64]
	// silent is the instances that have waiters here but no heartbeat.
	silent  sighting[[]string]
	drainAt time.Time
	usedAt  time.Time
	// lostAt, if set, is when a place of this instance may have been left without a caller.
	lostAt time.Time

	timer timer
	// acting says that the timer's command is outstanding. There is one at a time.
	acting    bool
	notBefore time.Time
}

type sighting[T any] struct {
	seen  T
	since time.Time
}

type place struct{ key, instance string }

func (m *Machine) noteCountdown(e *entry) {
	countdown := e.state.Countdown()
	if countdown != e.countdown.seen {
		e.countdown = sighting[lease.Countdown]{countdown, m.now}
	}
	// Stored silence never leaves a live holder less than the grace to be heard.
	since := m.now.Add(-min(e.state.StoredSilence(), countdown.Length-holderGrace))
	if since.Before(e.countdown.since) {
		e.countdown.since = since
	}
}

func (m *Machine) noteRevision(e *entry, previous *lease.State) {
	state := &e.state
	if state.Drains > 0 && (state.Drains != previous.Drains || state.Generation != previous.Generation) {
		e.drainAt = m.now
	}

	m.noteOffer(e)
	m.noteStopRequest(e)
	m.noteBounds(e)
	m.noteVacancies(e)
	m.noteSilentWaiters(e)
}

func (m *Machine) noteOffer(e *entry) {
	var offer place
	if waiter, offered := e.state.Offer(); offered && !m.takenSeats.full(&e.state) {
		offer = place{waiter.Key, waiter.Instance}
	}
	if offer != e.offer.seen {
		e.offer = sighting[place]{offer, m.now}
	}
}

// noteVacancies times each vacant place from its own first sight, so that one does not wait for another's sweep.
func (m *Machine) noteVacancies(e *entry) {
	oldest := int64(math.MaxInt64)
	newest := int64(0)
	for _, waiter := range e.state.Queue {
		if !waiter.Present() {
			oldest = min(oldest, waiter.LeftAt)
			newest = max(newest, waiter.LeftAt)
		}
	}
	e.vacancies = slices.DeleteFunc(e.vacancies, func(v sighting[int64]) bool { return v.seen < oldest })
	if newest != 0 && (len(e.vacancies) == 0 || e.vacancies[len(e.vacancies)-1].seen < newest) {
		e.vacancies = append(e.vacancies, sighting[int64]{newest, m.now})
	}
}

func (m *Machine) noteSilentWaiters(e *entry) {
	var silent []string
	for _, waiter := range e.state.Queue {
		other := waiter.Present() && waiter.Instance != m.instance
		if other && m.peer(waiter.Instance).silent && !slices.Contains(silent, waiter.Instance) {
			silent = append(silent, waiter.Instance)
		}
	}
	if len(e.silent.seen) == 0 {
		e.silent.since = m.now
	}
	e.silent.seen = silent
}

// elapsed is how much of a state's countdown is known to have passed. The entry may be nil.
func (e *entry) elapsed(state *lease.State, now time.Time) time.Duration {
	if e != nil && e.countdown.seen == state.Countdown() {
		return now.Sub(e.countdown.since)
	}
	return state.StoredSilence()
}

// elapsed is that of the tenure's own countdown or of its bundle's, whichever ends later.
func (m *Machine) elapsed(state *lease.State, now time.Time) time.Duration {
	own := m.entries[state.Name].elapsed(state, now)
	bundle := m.keeper(state)
	if bundle == nil {
		return own
	}
	return min(own, bundle.elapsed(&bundle.state, now))
}

// TimeLeft estimates how long a state's phase lasts.
func (m *Machine) TimeLeft(now time.Time, state *lease.State) time.Duration {
	return state.TimeLeft(m.elapsed(state, now), m.entries[state.Name].age(state, now))
}

// action is something that an entry's timer does.
type action int

const (
	nothing action = iota
	lapse
	storeSilence
	enforce
	reachBound
	passOver
	withdraw
	vacate
	sweep
	evict
)

// nextAction is the entry's earliest deadline.
func (m *Machine) nextAction(e *entry) (next action, at time.Time) {
	consider := func(candidate action, due time.Time) {
		if next == nothing || due.Before(at) {
			next = candidate
			at = due
		}
	}
	if countdown := e.countdown.seen; countdown.Length > 0 && m.keeper(&e.state) == nil {
		start := e.countdown.since.Add(m.stagger(&e.state))
		due := start.Add(countdown.Length)
		if e.state.Phase == lease.Held {
			// Only a current tenure can be renewed, so a revoked one and a lock delay do not wait for that.
			due = later(due, m.expirableFrom(e.countdown.since))
		}
		consider(lapse, later(due, m.lapseFrom(&e.state)))
		// When a bundle ends, its tenures have been silent for long, and only their lapse is worth storing.
		if !countdown.Delay && m.now.Sub(start) < countdown.Length {
			consider(storeSilence, start.Add(e.state.StoredSilence()+silenceInterval))
		}
	}
	if at, due := m.graceEnds(e); due {
		// A holder that could not renew has not heard of the request, and cannot have released.
		at = later(at, m.expirableFrom(e.stopRequest.since))
		consider(enforce, at)
	}
	if at, due := e.boundPasses(); due {
		consider(reachBound, at.Add(m.stagger(&e.state)))
	}
	switch e.offer.seen.instance {
	case "":
	case m.instance:
		consider(withdraw, e.offer.since.Add(withdrawTime))
	default:
		consider(passOver, e.offer.since.Add(offerTime+m.offset))
	}
	if !e.lostAt.IsZero() {
		consider(withdraw, later(e.lostAt.Add(withdrawTime), m.trustedFrom()))
	}
	if len(e.silent.seen) > 0 {
		consider(vacate, e.silent.since.Add(m.offset))
	}
	if len(e.vacancies) > 0 {
		consider(sweep, e.vacancies[0].since.Add(vacancyTime+m.offset))
	}
	if dispensable(&e.state) {
		consider(evict, e.usedAt.Add(idleTime))
	}
	return next, later(at, e.notBefore)
}

func (m *Machine) stagger(state *lease.State) time.Duration {
	waiter, waiting := state.Next()
	switch {
	case !waiting:
		return m.offset
	case waiter.Instance == m.instance:
		return 0
	default:
		return deferTime + m.offset
	}
}

func (m *Machine) arm(e *entry) {
	next, at := m.nextAction(e)
	if next == nothing {
		m.timers.stop(&e.timer)
	} else {
		m.timers.set(&e.timer, at)
	}
}

// actOnDeadline works the action out afresh, so a timer that fires early does no harm.
func (m *Machine) actOnDeadline(e *entry) {
	next, at := m.nextAction(e)
	if next == nothing || e.acting {
		return
	}
	if next == lapse || next == passOver || next == vacate {
		// These punish a silence, which may have been MongoDB's or this instance's own.
		at = later(at, m.trustedFrom())
	}
	switch {
	case at.After(m.now):
		m.timers.set(&e.timer, at)
	case next == evict:
		m.evict(e)
	default:
		if next == withdraw {
			e.lostAt = time.Time{}
		}
		e.acting = true
		m.enqueue(e, &Command{Rule: m.ruleFor(next, e), timed: true})
	}
}

func (m *Machine) ruleFor(next action, e *entry) lease.Command {
	switch next {
	case lapse:
		return lease.Lapse{Countdown: e.countdown.seen}
	case storeSilence:
		return lease.NoteSilence{Countdown: e.countdown.seen, Elapsed: m.now.Sub(e.countdown.since)}
	case enforce:
		return lease.Enforce{Request: e.stopRequest.seen, Instance: m.instance}
	case reachBound:
		return lease.ReachBound{}
	case passOver:
		return lease.PassOver{Key: e.offer.seen.key, Instance: e.offer.seen.instance}
	case withdraw:
		return lease.Withdraw{Instance: m.instance, Spare: e.callers()}
	case vacate:
		return lease.Vacate{Instances: e.silent.seen}
	default:
		return lease.Sweep{Revision: e.vacancies[0].seen}
	}
}

// evict spares an entry with work left, which is armed again when that work is done.
func (m *Machine) evict(e *entry) {
	if e.running == nil && len(e.pending)+len(e.parked)+len(e.awaiting) == 0 {
		delete(m.entries, e.name)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
