package instance

import (
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// clockAllowance is how far the wall clock of an instance that starts may be ahead without
// cutting an at-least short. It is also the most by which restarts stretch one.
const clockAllowance = time.Minute

// boundsSighting times a tenure's bounds. It outlasts a gap in the change stream.
type boundsSighting struct {
	sighting[lease.BoundsID]
	// estimatedSince is never after since. It times the at-least.
	estimatedSince time.Time
}

func (m *Machine) noteBounds(e *entry) {
	bounds := e.state.Tenure.Bounds
	if bounds == nil {
		return
	}
	if id := e.state.BoundsID(); e.bounds == nil || e.bounds.seen != id {
		e.bounds = &boundsSighting{sighting[lease.BoundsID]{id, m.now}, m.now}
		if m.contact.startedAt.IsZero() {
			// Every instance may have been down, and no monotonic clock has counted that time.
			// Without it, an outage of two hours would carry an at-least of 23 into the next day.
			e.bounds.estimatedSince = m.now.Add(-max(m.now.Sub(bounds.SetAt)-clockAllowance, 0))
		}
	}
	e.bounds.since = earlier(e.bounds.since, m.now.Add(-e.state.StoredAge().Counted))
	e.bounds.estimatedSince = earlier(e.bounds.estimatedSince, e.bounds.since)
}

// age is that of a state's bounds. The entry may be nil.
func (e *entry) age(state *lease.State, now time.Time) lease.Age {
	if e == nil || e.bounds == nil || e.bounds.seen != state.BoundsID() {
		return state.StoredAge()
	}
	return lease.Age{Counted: now.Sub(e.bounds.since), Estimated: now.Sub(e.bounds.estimatedSince)}
}

// boundPasses is when the bound that the lease is waiting for does, if there is one.
func (e *entry) boundPasses() (at time.Time, due bool) {
	bounds := e.state.Tenure.Bounds
	switch {
	case e.state.Phase == lease.Held && bounds != nil && bounds.AtMost > 0:
		return e.bounds.since.Add(bounds.AtMost), true
	case e.state.Phase == lease.Reserved && bounds != nil:
		return e.bounds.estimatedSince.Add(bounds.AtLeast), true
	default:
		return time.Time{}, false
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
