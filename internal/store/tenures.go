package store

import (
	"iter"
	"slices"
)

// TenureID identifies a tenure.
type TenureID struct {
	Name       string
	Generation int64
}

// Tenures yields all that fence the write, its own first.
func (w *Write) Tenures() iter.Seq[TenureID] {
	return func(yield func(TenureID) bool) {
		if !yield(TenureID{w.Name, w.Generation}) {
			return
		}
		for _, tenure := range w.Also {
			if !yield(tenure) {
				return
			}
		}
	}
}

func (w *Write) fencedBy(tenure TenureID) bool {
	return tenure == TenureID{w.Name, w.Generation} || slices.Contains(w.Also, tenure)
}

// CommonLeases names the leases whose tenure fences every one of the writes. The end
// of such a tenure may kill their transaction, since it dooms them all.
func CommonLeases(writes []Write) []string {
	var names []string
	for tenure := range writes[0].Tenures() {
		if !slices.ContainsFunc(writes, func(w Write) bool { return !w.fencedBy(tenure) }) {
			names = append(names, tenure.Name)
		}
	}
	return names
}

// Names lists the tenures' leases.
func Names(tenures []TenureID) []string {
	names := make([]string, len(tenures))
	for i, tenure := range tenures {
		names[i] = tenure.Name
	}
	return names
}
