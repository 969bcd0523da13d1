package lease

import "slices"

// Leave says that the caller in one place has gone from an instance. It does
// nothing if a retry has since moved the place to another instance.
type Leave struct{ Key, Instance string }

func (l Leave) apply(c *Change) Outcome {
	place := c.place(l.Key)
	if place < 0 {
		return Outcome{}
	}
	switch waiter := c.State.Queue[place]; {
	case waiter.Instance != l.Instance:
	case waiter.Digest == nil:
		c.dequeue(place)
	case waiter.Present():
		state := c.revise()
		state.Queue[place].LeftAt = state.Revision
	}
	return Outcome{}
}

// PassOver moves an unclaimed offer past every waiter of the silent instance. If
// that instance is alive after all, its waiters come back to their places.
type PassOver struct{ Key, Instance string }

func (p PassOver) apply(c *Change) Outcome {
	if offer, ok := c.State.Offer(); !ok || offer.Key != p.Key || offer.Instance != p.Instance {
		return Outcome{}
	}
	c.vacate(func(waiter Waiter) bool { return waiter.Instance == p.Instance })
	return Outcome{}
}

// Vacate skips the waiters of instances whose heartbeats have stopped, before any of
// them holds up an offer. Like those passed over, they can come back to their places.
type Vacate struct{ Instances []string }

func (v Vacate) apply(c *Change) Outcome {
	c.vacate(func(waiter Waiter) bool { return slices.Contains(v.Instances, waiter.Instance) })
	return Outcome{}
}

// Withdraw skips the waiters of an instance whose callers it has lost track of.
type Withdraw struct {
	Instance string
	// Spare is the keys whose callers it still has.
	Spare map[string]bool
}

func (w Withdraw) apply(c *Change) Outcome {
	c.vacate(func(waiter Waiter) bool { return waiter.Instance == w.Instance && !w.Spare[waiter.Key] })
	return Outcome{}
}

func (c *Change) vacate(gone func(Waiter) bool) {
	for i, waiter := range c.State.Queue {
		if waiter.Present() && gone(waiter) {
			state := c.revise()
			state.Queue[i].LeftAt = state.Revision
		}
	}
}

// Sweep gives up the places that have been vacant since a revision.
type Sweep struct{ Revision int64 }

func (s Sweep) apply(c *Change) Outcome {
	vacant := func(waiter Waiter) bool { return !waiter.Present() && waiter.LeftAt <= s.Revision }
	if slices.ContainsFunc(c.State.Queue, vacant) {
		state := c.revise()
		state.Queue = slices.DeleteFunc(state.Queue, vacant)
	}
	return Outcome{}
}

func (c *Change) place(key string) int {
	return slices.IndexFunc(c.State.Queue, func(waiter Waiter) bool { return waiter.Key == key })
}

func (c *Change) dequeue(place int) {
	if place >= 0 {
		state := c.revise()
		state.Queue = slices.Delete(state.Queue, place, place+1)
	}
}
