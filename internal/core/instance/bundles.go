package instance

import (
	"maps"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// sweepTime is how long the instance that has ended a bundle gets to expire its tenures
// alone. With so many at once, several instances would only conflict.
const sweepTime = 2 * time.Second

// members are the leases that the mirror shows in one bundle.
type members struct {
	entries map[string]*entry
	// lapseFrom is when this instance may begin to expire them, once it has seen the bundle end.
	lapseFrom time.Time
}

// noteBundle follows a lease into and out of bundles, and notices a bundle's own end.
func (m *Machine) noteBundle(e *entry, previous *lease.State) {
	if lease.IsBundle(e.name) && previous.Phase == lease.Held && e.state.Phase != lease.Held {
		m.lapseMembersFrom(e.name, m.now.Add(sweepTime+m.offset))
	}
	left, joined := previous.InBundle(), e.state.InBundle()
	if left == joined {
		return
	}
	if left != "" {
		delete(m.bundles[left].entries, e.name)
		if len(m.bundles[left].entries) == 0 {
			delete(m.bundles, left)
		}
	}
	if joined != "" {
		if m.bundles[joined] == nil {
			m.bundles[joined] = &members{entries: map[string]*entry{}}
		}
		m.bundles[joined].entries[e.name] = e
	}
}

func (m *Machine) lapseMembersFrom(bundle string, from time.Time) {
	known := m.bundles[bundle]
	if known == nil {
		return
	}
	known.lapseFrom = from
	for _, name := range slices.Sorted(maps.Keys(known.entries)) {
		m.arm(known.entries[name])
	}
}

// keeper is the entry of the bundle that keeps a tenure alive, or nil.
func (m *Machine) keeper(state *lease.State) *entry {
	bundle := m.entries[state.InBundle()]
	if bundle == nil || bundle.state.Phase != lease.Held {
		return nil
	}
	return bundle
}

// lapseFrom is the earliest time to expire a tenure whose bundle has ended. It is zero for any other.
func (m *Machine) lapseFrom(state *lease.State) time.Time {
	known := m.bundles[state.InBundle()]
	if known == nil {
		return time.Time{}
	}
	return known.lapseFrom
}

// RenewedAt is the wall-clock time of the latest renewal of a tenure or of its bundle.
func (m *Machine) RenewedAt(state *lease.State) time.Time {
	bundle := m.keeper(state)
	if bundle == nil || state.Phase != lease.Held {
		return state.Tenure.RenewedAt
	}
	return later(state.Tenure.RenewedAt, bundle.state.Tenure.RenewedAt)
}
