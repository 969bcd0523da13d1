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
	}
}

// graceEnds is when this instance must revoke a holder that was asked to stop, if it must.
func (m *Machine) graceEnds(e *entry) (at time.Time, due bool) {
	if !e.state.ChosenWaitsAt(m.instance) {
		return time.Time{}, false
	}
	request := e.state.StopRequest()
	return e.stopRequest.since.Add(request.Notice + request.Grace), true
}
