package watch

import (
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// watches reports whether a watcher of the selection hears of a lease. One name takes in
// its seats, but not a plain lease that only has a name like theirs.
func watches(selection store.Selection, state *lease.State) bool {
	if selection.Matches(state.Name) {
		return true
	}
	owner, _ := lease.SplitSeat(state.Name)
	plain := state.Tenure.Generation != 0 && state.Tenure.Seat == 0
	return owner == selection.Name && !plain
}
