package instance

import (
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// Every instance times a stop request from first sight, so that the count survives the
// chosen waiter's move to another. Only the instance that has the waiter acts on it.

func (m *Machine) noteStopRequest(e *entry) {
	var position lease.Position
	if request := e.state.StopRequest(); request != nil {
		position = request.Position
	}
	if position != e.stopRequest.seen {
		e.stopRequest = sighting[lease.Position]{position, m.now}
		m.noteAskedSeat(e)
	}
	for _, seat := range m.askedSeats[e.name] {
		m.arm(seat)
	}
}

// noteAskedSeat is for a lease whose stop request has changed. A seat's deadline depends
// on its name's queue, so each revision of the name must arm it again.
func (m *Machine) noteAskedSeat(e *entry) {
	name, seat := lease.SplitSeat(e.name)
	if seat == 0 {
		return
	}
	asked := m.askedSeats[name]
	remove(&asked, e)
	if e.state.StopRequest() != nil {
		asked = append(asked, e)
	}
	m.askedSeats[name] = asked
	if len(asked) == 0 {
		delete(m.askedSeats, name)
	}
}

// graceEnds is when this instance must revoke a holder that was asked to stop, if it must.
func (m *Machine) graceEnds(e *entry) (at time.Time, due bool) {
	request := e.state.StopRequest()
	if request == nil {
		return time.Time{}, false
	}
	owner := e
	if e.state.Tenure.Seat != 0 {
		name, _ := lease.SplitSeat(e.name)
		owner = m.entries[name]
	}
	if owner == nil || !request.ChosenWaitsAt(&owner.state, m.instance) {
		return time.Time{}, false
	}
	return e.stopRequest.since.Add(request.Notice + request.Grace), true
}
