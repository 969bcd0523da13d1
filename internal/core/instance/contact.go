package instance

import (
	"slices"
	"strings"
	"time"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// lostAfter is three missed heartbeats.
	lostAfter = 3 * store.HeartbeatInterval
	// holderGrace lets holders renew after an outage, before any tenure expires. It covers
	// a client's reconnecting and its attempts at instances that recover later than this one.
	holderGrace = 5 * time.Second
	// instanceGrace lets the other instances be heard, and waiters come back, after an outage.
	// That takes one heartbeat or one retry, and a longer wait would idle free leases.
	instanceGrace = 2 * time.Second
	// checkInterval is how often contact is judged.
	checkInterval = 100 * time.Millisecond

	// silentAfter is when another instance is taken for dead. It leaves time to pass
	// its waiters over within the 3 s of G10, however many instances have died.
	silentAfter = 2500 * time.Millisecond
	// peerRetention is how long a silent instance is remembered. One that shows up
	// in a queue later is timed afresh.
	peerRetention = time.Minute
)

// contact is what this instance knows of its own link to the store, and of the others'.
type contact struct {
	// heardAt is when its own heartbeat, written at heardTime, last came back.
	heardAt   time.Time
	heardTime store.Time
	// streamedAt is when the change stream was last opened or brought a notice.
	streamedAt time.Time
	// othersAt is when it last brought another instance's change.
	othersAt time.Time

	// startedAt is when its first heartbeat came back.
	startedAt time.Time
	// recoveredAt is the end of the latest outage or election.
	recoveredAt time.Time
	elections   int64
	latency     time.Duration
	checkedAt   time.Time

	peers map[string]*peer
}

// peer is another instance.
type peer struct {
	// heardAt is when its heartbeat last came, or when it was first seen in a queue.
	heardAt time.Time
	silent  bool
}

// Ready reports whether this instance can write to the store and read its changes.
func (m *Machine) Ready(now time.Time) bool { return now.Sub(m.contact.heardAt) < lostAfter }

// Alone reports whether no other instance has changed a lease lately.
func (m *Machine) Alone(now time.Time) bool { return now.Sub(m.contact.othersAt) > contendedTime }

// trustedFrom is the earliest time at which a silence may be blamed on others, and
// not on the store or on this instance.
func (m *Machine) trustedFrom() time.Time {
	if !m.Ready(m.now) {
		return m.now.Add(instanceGrace)
	}
	return m.contact.recoveredAt.Add(instanceGrace)
}

// expirableFrom is trustedFrom for a holder's silence that began at since. An instance that
// finds a tenure as it starts cannot tell whether its holder had any instance to renew with.
func (m *Machine) expirableFrom(since time.Time) time.Time {
	contact := &m.contact
	switch {
	case !m.Ready(m.now):
		return m.now.Add(holderGrace)
	case since.Before(contact.startedAt):
		return later(contact.startedAt, contact.recoveredAt).Add(holderGrace)
	default:
		return contact.recoveredAt.Add(holderGrace)
	}
}

func (m *Machine) hearOwnHeartbeat(written store.Time) {
	contact := &m.contact
	if written <= contact.heardTime {
		return // A reopened stream repeats its last notice.
	}
	if contact.heardAt.IsZero() {
		contact.startedAt = m.now
	} else if !m.Ready(m.now) {
		contact.recoveredAt = m.now
	}
	contact.heardAt = m.now
	contact.heardTime = written
}

func (m *Machine) hearPeer(name string) {
	heard := m.peer(name)
	heard.heardAt = m.now
	if heard.silent {
		heard.silent = false
		m.reviewQueues()
	}
}

func (m *Machine) peer(name string) *peer {
	known := m.contact.peers[name]
	if known == nil {
		known = &peer{heardAt: m.now}
		m.contact.peers[name] = known
	}
	return known
}

func (m *Machine) checkContact(elections int64) {
	contact := &m.contact
	if contact.checkedAt.IsZero() {
		contact.elections = elections
		contact.streamedAt = m.now
	}
	if elections != contact.elections {
		contact.elections = elections
		contact.recoveredAt = m.now
		m.commands.Reset(m.now)
		m.writes.Reset(m.now)
		m.reopenStream()
	}
	if m.now.Sub(contact.checkedAt) < checkInterval {
		return
	}
	contact.checkedAt = m.now
	if m.Ready(m.now) {
		m.checkPeers()
		return
	}
	// A stream that is working through a backlog is not silent.
	if m.now.Sub(contact.streamedAt) > lostAfter {
		m.reopenStream()
	}
	if !contact.heardAt.IsZero() {
		m.dismissWaiters(ErrLostContact)
	}
}

func (m *Machine) reopenStream() {
	m.contact.streamedAt = m.now
	m.effects.Reopen = true
}

// checkPeers finds the instances whose heartbeats have stopped. A late stream delays
// every heartbeat alike, so one counts as missed only if this instance's own later one has come.
func (m *Machine) checkPeers() {
	if m.now.Before(m.trustedFrom()) {
		return
	}
	changed := false
	for name, other := range m.contact.peers {
		silence := m.now.Sub(other.heardAt)
		missed := m.contact.heardAt.Sub(other.heardAt) > silentAfter/2
		if !other.silent && missed && silence >= silentAfter {
			other.silent = true
			changed = true
		} else if silence > peerRetention && other.silent {
			delete(m.contact.peers, name)
		}
	}
	if changed {
		m.reviewQueues()
	}
}

// excusePeers times the other instances afresh, since their heartbeats may have fallen into a gap.
func (m *Machine) excusePeers() {
	for _, other := range m.contact.peers {
		other.heardAt = m.now
	}
}

// reviewQueues looks at every queue again, after an instance fell silent or came back.
func (m *Machine) reviewQueues() {
	for _, e := range m.entriesWhere(func(e *entry) bool { return len(e.state.Queue) > 0 }) {
		m.noteSilentWaiters(e)
		m.arm(e)
	}
}

// entriesWhere is in name order, so that the effects do not depend on a map's.
func (m *Machine) entriesWhere(selected func(*entry) bool) []*entry {
	var found []*entry
	for _, e := range m.entries {
		if selected(e) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	return found
}
