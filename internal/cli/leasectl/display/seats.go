package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// withSeats puts how many seats are held in place of the condition of a name that has some.
func withSeats(state *leasedv1.LeaseState, held int) string {
	if state.GetSeats() == 0 {
		return condition(state)
	}
	summary := fmt.Sprintf("%d/%d held", held, state.GetSeats())
	if state.GetDisabled() {
		summary += ",disabled"
	}
	return summary
}

// heldSeats counts, for each name, its seats among states that are held.
func heldSeats(states []*leasedv1.LeaseState) map[string]int {
	held := map[string]int{}
	for _, state := range states {
		name, seat := wire.SplitSeat(state.GetName())
		if seat > 0 && state.GetLease() != nil {
			held[name]++
		}
	}
	return held
}

// groupSeats moves each name's seats to just after it, in the order of their numbers.
func groupSeats(states []*leasedv1.LeaseState) {
	slices.SortFunc(states, func(a, b *leasedv1.LeaseState) int {
		nameA, seatA := wire.SplitSeat(a.GetName())
		nameB, seatB := wire.SplitSeat(b.GetName())
		return cmp.Or(strings.Compare(nameA, nameB), cmp.Compare(seatA, seatB))
	})
}

// seatRows has a row for each seat that Get reported, which leaves out the free ones.
func (p Printer) seatRows(state *leasedv1.LeaseState) (rows [][]string) {
	for _, seat := range state.GetSeatStates() {
		_, number := wire.SplitSeat(seat.GetName())
		var facts []string
		if lease := seat.GetLease(); lease != nil {
			facts = append(facts, lease.GetHolder(), fmt.Sprintf("generation %d", lease.GetGeneration()), "for "+p.age(lease.GetAcquiredAt()))
		}
		if left := timeLeft(seat); left != "" {
			facts = append(facts, left+" left")
		}
		if reason := delay(seat); reason != "" {
			facts = append(facts, "waiting for "+reason)
		}
		if len(seat.GetBans()) > 0 {
			facts = append(facts, "bans")
		}
		if seat.GetDisabled() {
			facts = append(facts, withReason("disabled", seat.GetDisabledReason()))
		}
		rows = append(rows, []string{fmt.Sprintf("Seat %d:", number), strings.Join(facts, ", ")})
	}
	return rows
}
