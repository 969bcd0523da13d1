package store

import (
	"strings"

	"github.com/leasedhq/leased/internal/core/lease"
)

// Selection is one name, or a byte prefix. Only the prefix lease.BundleMark selects bundles.
type Selection struct {
	Name, Prefix string
}

// Matches reports whether a name is selected.
func (s Selection) Matches(name string) bool {
	if s.Name != "" {
		return name == s.Name
	}
	return strings.HasPrefix(name, s.Prefix) && lease.IsBundle(name) == lease.IsBundle(s.Prefix)
}

// Scan says which leases to read.
type Scan struct {
	Selection
	// After is the last name already seen.
	After string
	// ActiveOnly leaves out leases that are idle and enabled, and have no ban in force.
	ActiveOnly bool
	// JobsOnly leaves out leases without a Schedule, and costs nothing for them. It needs Format2.
	JobsOnly bool
}
