package store

import "github.com/leasedhq/leased/internal/core/lease"

// SeatsInUse reports whether a purge must keep a name for its seats' sake: it would
// forget their number. A grant meanwhile changes the name, and so conflicts with the purge.
func SeatsInUse(t Transaction, state *lease.State) (bool, error) {
	seats, err := t.ReadLeases(state.SeatNames())
	for _, seat := range seats {
		if seat.Phase != lease.Free {
			return true, err
		}
	}
	return false, err
}
