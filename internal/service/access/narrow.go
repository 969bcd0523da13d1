package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// Narrow returns the parts of a selection on which the caller has the permission.
// They are in name order and do not overlap. Where a name's seats lie, they take in any
// other name that begins like a seat's, so each lease must still pass May.
func (c Caller) Narrow(permission Permission, selection store.Selection) []store.Selection {
	if c.unrestricted {
		return []store.Selection{selection}
	}
	return narrow(withSeats(c.patterns(permission)), selection)
}

// withSeats adds to each exact name the prefix of its seats.
func withSeats(patterns []pattern) []pattern {
	all := slices.Clone(patterns)
	for _, p := range patterns {
		if !p.isPrefix {
			all = append(all, pattern{text: p.text + wire.SeatMark, isPrefix: true})
		}
	}
	return all
}

func narrow(allowed []pattern, selection store.Selection) []store.Selection {
	asked := pattern{text: cmp.Or(selection.Name, selection.Prefix), isPrefix: selection.Name == ""}
	var inside []pattern
	for _, p := range allowed {
		if p.covers(asked) {
			return []store.Selection{selection}
		}
		if asked.covers(p) {
			inside = append(inside, p)
		}
	}

	// In this order a prefix comes just before all that it covers.
	slices.SortFunc(inside, func(a, b pattern) int {
		return cmp.Or(strings.Compare(a.text, b.text), cmp.Compare(b.breadth(), a.breadth()))
	})
	var parts []store.Selection
	var last pattern
	for _, p := range inside {
		if len(parts) == 0 || !last.covers(p) {
			parts = append(parts, p.selection())
			last = p
		}
	}
	return parts
}

// covers reports whether p matches every name that other does.
func (p pattern) covers(other pattern) bool {
	return p.matches(other.text) && p.breadth() >= other.breadth()
}

func (p pattern) breadth() int {
	if p.isPrefix {
		return 1
	}
	return 0
}

func (p pattern) selection() store.Selection {
	if p.isPrefix {
		return store.Selection{Prefix: p.text}
	}
	return store.Selection{Name: p.text}
}
