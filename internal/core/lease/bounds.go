package lease

import "time"

// Bounds limit a tenure at both ends. They count from its grant or its latest Extend, and
// are never altered, only replaced.
//
// An instance knows only a lower limit of their age, so one that has just started may
// promise a holder more time than another thinks is left. That is why the at-most ends a
// tenure as a revoke does: the successor still waits for the countdown, which covers every promise.
type Bounds struct {
	// AtLeast is how long nobody else is granted the lease. AtMost, unless zero, is when the tenure ends.
	AtLeast, AtMost time.Duration
	// Number rises with each Extend.
	Number int64
	// SetAt is a wall-clock time, from which an instance that starts estimates their age.
	SetAt time.Time
	// Counted is their age at the latest renewal, so that a restart does not count afresh.
	Counted time.Duration
	// Term is what the latest grant or renewal promised: the TTL, or what was left of AtMost.
	Term time.Duration
	// Cover is the countdown's length. It is Term, unless an earlier promise lasts longer.
	Cover time.Duration
	// Waived says that an operator has lifted AtLeast.
	Waived bool
}

// BoundsID tells one setting of bounds from another. It is zero for a plain tenure.
type BoundsID struct{ Generation, Number int64 }

// Age is how long ago bounds were set.
type Age struct {
	// Counted is by monotonic clocks alone, and never too high. Only it may end a tenure.
	Counted time.Duration
	// Estimated is no less, and includes the time for which no instance ran.
	Estimated time.Duration
}

// BoundsID names the bounds of the current or last tenure.
func (s *State) BoundsID() BoundsID {
	if s.Tenure.Bounds == nil {
		return BoundsID{}
	}
	return BoundsID{Generation: s.Tenure.Generation, Number: s.Tenure.Bounds.Number}
}

// StoredAge is how much of the bounds' age some instance has recorded.
func (s *State) StoredAge() Age {
	if s.Tenure.Bounds == nil {
		return Age{}
	}
	counted := s.Tenure.Bounds.Counted + s.StoredSilence()
	return Age{Counted: counted, Estimated: counted}
}

// Term is how long the latest grant or renewal lasts.
func (t Tenure) Term() time.Duration {
	if t.Bounds == nil {
		return t.TTL
	}
	return t.Bounds.Term
}

func (t Tenure) cover() time.Duration {
	if t.Bounds == nil {
		return t.TTL
	}
	return t.Bounds.Cover
}

// atLeastLeft is how much longer the last tenure keeps others out.
func (s *State) atLeastLeft(age Age) time.Duration {
	bounds := s.Tenure.Bounds
	if bounds == nil || bounds.Waived {
		return 0
	}
	return max(bounds.AtLeast-age.Estimated, 0)
}

// Limits are the bounds that a caller asks for.
type Limits struct{ AtLeast, AtMost time.Duration }

// promising returns the bounds after a grant or a renewal. Owed is what is left of earlier promises.
func (b Bounds) promising(ttl, age, owed time.Duration) *Bounds {
	b.Counted = age
	b.Term = ttl
	if b.AtMost > 0 {
		b.Term = min(ttl, max(b.AtMost-age, 0))
	}
	// A countdown of zero would never be timed.
	b.Cover = max(b.Term, owed, time.Nanosecond)
	return &b
}

func (l Limits) from(now time.Time, number int64) Bounds {
	return Bounds{AtLeast: l.AtLeast, AtMost: l.AtMost, Number: number, SetAt: now}
}

// age is that of the bounds that the state has by now.
func (c *Change) age() Age {
	if c.State.BoundsID() != c.Before.BoundsID() {
		return Age{}
	}
	return c.Age
}

// renewBounds must come before the countdown is restarted, since it reads what is left of that.
func (c *Change) renewBounds() {
	tenure := c.State.Tenure
	if tenure.Bounds != nil {
		renewed := tenure.Bounds.promising(tenure.TTL, max(c.age().Counted, tenure.Bounds.Counted), c.timeLeft())
		c.revise().Tenure.Bounds = renewed
	}
}

// Extend replaces a tenure's bounds with ones that count from now, and renews it.
type Extend struct {
	Generation int64
	Limits
	// Sequence, if set, makes a copy of this or of an earlier Extend only renew.
	Sequence int64
}

func (e Extend) apply(c *Change) Outcome {
	if !c.State.Current(e.Generation) {
		return c.lost(e.Generation)
	}
	before := c.State.Tenure.Bounds
	if before == nil {
		return Outcome{Refusal: &Refusal{Cause: CauseNoBounds}}
	}
	renew := Renew{Generation: e.Generation}
	if e.Sequence != 0 && e.Sequence <= before.Number {
		return renew.apply(c)
	}
	moved := e.from(c.Now, max(before.Number+1, e.Sequence))
	moved.Cover = before.Cover
	c.revise().Tenure.Bounds = &moved
	outcome := renew.apply(c)
	c.emit(EventUpdated)
	return outcome
}

// ReachBound acts on a bound that has passed by the change's Age, if there is one.
type ReachBound struct{}

func (ReachBound) apply(c *Change) Outcome {
	bounds := c.State.Tenure.Bounds
	switch {
	case bounds == nil:
	case c.State.Phase == Held && bounds.AtMost > 0 && c.age().Counted >= bounds.AtMost:
		c.revise().Tenure.Overran = true
		c.end(Expired, "", "")
		c.State.Phase = Stopping
	case c.State.Phase == Reserved && c.State.atLeastLeft(c.age()) == 0:
		c.revise().Phase = Free
	}
	return Outcome{}
}

// free follows a tenure's end and every other wait. Only an at-least can still keep the lease.
func (c *Change) free() {
	state := c.revise()
	state.Phase = Free
	if state.atLeastLeft(c.age()) > 0 {
		state.Phase = Reserved
	}
}

// awaitsAtLeast reports whether an at-least keeps others out, or will once the other waits are over.
func (c *Change) awaitsAtLeast() bool {
	return c.State.Phase == Reserved || c.State.Phase != Free && c.State.atLeastLeft(c.age()) > 0
}

func (c *Change) waiveAtLeast() {
	if !c.awaitsAtLeast() {
		return
	}
	waived := *c.State.Tenure.Bounds
	waived.Waived = true
	c.revise().Tenure.Bounds = &waived
	if c.State.Phase == Reserved {
		c.free()
	}
}
