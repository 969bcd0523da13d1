package lease

import "slices"

// Others is how a change reaches other leases, as a name must its seats and a seat its name.
type Others interface {
	// Begin starts a change of a lease that this transaction has read, or returns nil.
	Begin(name string) *Change
	// SeatTaken is a guess, which only says what to read first.
	SeatTaken(name string, seat int32) bool
}

// link returns the change of another lease that is stored with this one. If that lease
// has yet to be read it returns nil, and this change is void.
func (c *Change) link(name string) *Change {
	linked, asked := c.links[name]
	if asked {
		return linked
	}
	if c.links == nil {
		c.links = map[string]*Change{}
	}
	linked = c.Others.Begin(name)
	c.links[name] = linked
	if linked == nil {
		c.Unread = append(c.Unread, name)
	} else {
		c.Linked = append(c.Linked, linked)
	}
	return linked
}

// Void reports whether the change, or one linked to it, lacks something that must be read.
func (c *Change) Void() bool {
	return c.Needs.Any() || len(c.Unread) > 0 || slices.ContainsFunc(c.Linked, (*Change).Void)
}
