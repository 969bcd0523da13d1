package store

import (
	"context"
	"iter"

	"github.com/leasedhq/leased/internal/core/lease"
)

// LeasesIn is a scan of only some parts of its selection, and costs nothing for the
// names between them. The parts must be in name order and must not overlap.
func LeasesIn(ctx context.Context, source Store, at Time, scan Scan, parts []Selection) iter.Seq2[lease.State, error] {
	return func(yield func(lease.State, error) bool) {
		for _, part := range parts {
			if part.endsBy(scan.After) {
				continue
			}
			scan.Selection = part
			for state, err := range source.Leases(ctx, at, scan) {
				if !yield(state, err) || err != nil {
					return
				}
			}
		}
	}
}

// endsBy reports whether no selected name comes after this one.
func (s Selection) endsBy(name string) bool {
	if s.Name != "" {
		return s.Name <= name
	}
	return s.Prefix < name && !s.Matches(name)
}
