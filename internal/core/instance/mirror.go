package instance

import (
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// contendedTime is how long a lease counts as likely to conflict after another
// instance has changed it.
const contendedTime = time.Second

// entry is what this instance knows and has to do about one lease.
type entry struct {
	name string
	mirror
	sightings
	backlog
	// parked are the Acquires that have a place in the queue, and wait for the lease.
	parked []*Command
	// awaiting are a bundle's renewals that have committed, in that order, and wait for the change stream.
	awaiting []*BundleRenewal
}

// mirror is the latest committed state that this instance has seen.
type mirror struct {
	// state has a zero Stamp if it must be read.
	state lease.State
	// version counts the changes of state.
	version int
	// streamed is the Stamp of the last whole document from the change stream. A
	// renewal there names no revision, so it belongs to this one.
	streamed int64
	// streamedRenewals is a bundle's count in the change stream's last notice of it.
	streamedRenewals int64
	contendedUntil   time.Time
}

func (m *Machine) entry(name string) *entry {
	e := m.entries[name]
	if e == nil {
		e = &entry{name: name, mirror: mirror{state: lease.Unused(name, 0)}}
		e.timer.fire = func() { m.actOnDeadline(e) }
		e.joinTimer.fire = func() { m.enter(e, e.pending...) }
		m.entries[name] = e
	}
	return e
}

func (r *mirror) contended(now time.Time) bool { return now.Before(r.contendedUntil) }

// supersededBy reports whether a state is newer than the mirrored one. A state that
// was never stored has no place in that order: its generation is only the floor.
func (r *mirror) supersededBy(state *lease.State) bool {
	return state.Stamp != 0 && (r.state.Stamp == 0 || state.After(&r.state))
}

// Notice is one notice of the change stream, or one lease of a snapshot.
type Notice struct{ *store.Notice }

func (n Notice) apply(m *Machine) {
	m.contact.streamedAt = m.now
	e := m.entries[n.State.Name]
	if e != nil && lease.IsBundle(e.name) {
		m.noteStreamed(e, n.State.Renewals)
	}
	switch n.Kind {
	case store.OwnHeartbeat:
		m.hearOwnHeartbeat(n.Time)
	case store.PeerHeartbeat:
		m.hearPeer(n.Instance)
	case store.Revised:
		if e == nil && dispensable(&n.State) {
			return
		}
		e = m.entry(n.State.Name)
		e.streamed = n.State.Stamp
		m.observeStreamed(e, &n.State)
	case store.Renewed:
		if e == nil || e.streamed == 0 || e.streamed != e.state.Stamp {
			return
		}
		renewed := e.state
		renewed.Renewals = n.State.Renewals
		if !n.State.Tenure.RenewedAt.IsZero() {
			renewed.Tenure.RenewedAt = n.State.Tenure.RenewedAt
		}
		m.observeStreamed(e, &renewed)
	case store.Purged:
		if e != nil && (e.state.Idle() || lease.IsBundle(e.name)) {
			m.forget(e)
		}
	}
}

func (m *Machine) observeStreamed(e *entry, state *lease.State) {
	if !e.supersededBy(state) {
		return
	}
	// The stream can bring this instance's own change before its commit has returned.
	if e.running == nil {
		e.contendedUntil = m.now.Add(contendedTime)
		m.contact.othersAt = m.now
	}
	m.observe(e, state)
	m.arm(e)
}

// observe takes in a committed state. The caller must then arm the timer.
func (m *Machine) observe(e *entry, state *lease.State) {
	previous := e.state
	e.state = *state
	e.version++
	e.usedAt = m.now
	m.noteCountdown(e)
	m.noteBundle(e, &previous)
	if state.Stamp != previous.Stamp {
		m.noteRevision(e, &previous)
		m.wake(e, &previous)
	}
	if state.Grantable() != previous.Grantable() {
		m.noteSeat(e)
	}
}

// Gap says that the change stream starts afresh, from a time that has passed. A snapshot of that time follows.
type Gap struct{}

func (Gap) apply(m *Machine) {
	m.excusePeers()
	m.forgotAt = m.now
	for _, e := range m.entriesWhere(func(*entry) bool { return true }) {
		m.forget(e)
	}
}

// forget drops a mirrored state, so that the next command reads the lease.
func (m *Machine) forget(e *entry) {
	unknown := lease.Unused(e.name, 0)
	e.streamed = 0
	e.streamedRenewals = 0
	m.forgotAt = m.now
	m.observe(e, &unknown)
	m.arm(e)
}
