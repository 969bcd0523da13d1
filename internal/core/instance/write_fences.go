package instance

import (
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// opening is a write's wait for the lease commands that open its fences. They run
// together, and the first that fails decides.
type opening struct {
	write *Write
	// left counts the commands that must yet succeed. It is zero once the wait is over.
	left int
}

// fencesOf returns those of a write's tenures whose fence the mirror does not see open,
// and whether any of the rest is being ended.
func (m *Machine) fencesOf(w *Write) (closed []store.TenureID, draining bool) {
	for tenure := range w.Tenures() {
		standing := m.Standing(m.now, tenure.Name, tenure.Generation)
		if !standing.FenceOpen {
			closed = append(closed, tenure)
		}
		draining = draining || standing.Draining
	}
	return closed, draining
}

func (m *Machine) openFences(w *Write, tenures []store.TenureID) {
	wait := &opening{write: w, left: len(tenures)}
	for _, tenure := range tenures {
		open := &Command{Name: tenure.Name, Rule: lease.OpenFence{Generation: tenure.Generation}}
		open.then = func(outcome lease.Outcome, err error) { m.fenceOpened(wait, tenure.Name, outcome, err) }
		m.enqueue(m.entry(tenure.Name), open)
	}
}

func (m *Machine) fenceOpened(wait *opening, name string, outcome lease.Outcome, err error) {
	w := wait.write
	if wait.left == 0 || w.abandoned {
		return
	}
	switch {
	case err != nil:
		wait.left = 0
		m.answerWrite(w, Answer{Err: err})
	case outcome.Refusal != nil:
		wait.left = 0
		m.refuseStale(w, name, outcome.Refusal)
	default:
		wait.left--
		if wait.left == 0 {
			m.writes.Add(m.queued(w))
		}
	}
}

// refuseStale is for a write whose tenure of the named lease is not current.
func (m *Machine) refuseStale(w *Write, name string, lost *lease.Refusal) {
	refusal := lost.Stale()
	if len(w.Also) > 0 {
		refusal = refusal.Of(name)
	}
	if w.RequestID == "" {
		m.answerWrite(w, Answer{Outcome: lease.Outcome{Refusal: refusal}})
		return
	}
	m.refuse(w, refusal)
	m.writes.Add(m.queued(w))
}
