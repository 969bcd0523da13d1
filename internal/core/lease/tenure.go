package lease

import "time"

// Check asks whether a tenure is current.
type Check struct{ Generation int64 }

func (k Check) apply(c *Change) Outcome {
	if !c.State.Current(k.Generation) {
		return c.lost(k.Generation)
	}
	return Outcome{Tenure: c.State.Tenure}
}

// Renew restarts a tenure's countdown and, if Value is set, replaces its value.
type Renew struct {
	Generation int64
	Value      *string
}

func (r Renew) apply(c *Change) Outcome {
	if !c.State.Current(r.Generation) {
		return c.lost(r.Generation)
	}
	c.renewBounds()
	c.restartCountdown()
	c.State.Tenure.RenewedAt = c.Now
	if r.Value != nil && *r.Value != c.State.Tenure.Value {
		c.revise().Tenure.Value = *r.Value
		c.emit(EventUpdated)
	}
	return Outcome{Tenure: c.State.Tenure}
}

func (c *Change) restartCountdown() {
	if !c.Renewed {
		c.Renewed = true
		c.State.Renewals++
	}
}

// Release ends a tenure or, after a revoke, says that its holder has stopped.
type Release struct {
	Generation  int64
	CompleteJob bool
	By          string
	Report      *Report
}

func (r Release) apply(c *Change) Outcome {
	if !c.State.Current(r.Generation) {
		if c.State.Phase == Stopping && c.State.Generation == r.Generation {
			c.delay()
		}
		past := c.past(r.Generation)
		c.reportLate(past, r.Report)
		if r.CompleteJob && !past.JobCompleted {
			return c.lost(r.Generation)
		}
		return Outcome{EndReason: past.EndReason}
	}
	if tenure := c.State.Tenure; r.CompleteJob {
		if tenure.JobKey == "" {
			return Outcome{Refusal: &Refusal{Cause: CauseNoJob}}
		}
		if c.job(tenure.JobKey) == nil {
			c.Jobs = append(c.Jobs, tenure.Job(c.Now))
		}
	}
	c.revise().Tenure.Report = r.Report
	c.end(Released, r.By, "")
	c.free()
	return Outcome{Released: true, EndReason: Released}
}

// Job is the record of this tenure completing its job key.
func (t Tenure) Job(now time.Time) Job {
	return Job{Key: t.JobKey, Holder: t.Holder, Generation: t.Generation, CompletedAt: now}
}

// Lapse says that an instance has seen a countdown run out. It does nothing if
// the lease has a different one by now, as after a renewal, or is in a bundle that lasts.
type Lapse struct{ Countdown Countdown }

func (l Lapse) apply(c *Change) Outcome {
	if l.Countdown != c.State.Countdown() || c.keptByBundle() {
		return Outcome{}
	}
	if IsBundle(c.State.Name) {
		c.revise().Phase = Free
		return Outcome{}
	}
	switch c.State.Phase {
	case Held:
		c.revise().Tenure.Overran = c.State.Tenure.Term() < c.State.Tenure.TTL
		c.end(Expired, "", "")
		c.delay()
	case Stopping:
		c.delay()
	case Delayed:
		c.free()
	case Free, Reserved:
	}
	return Outcome{}
}

// NoteSilence records how much of a countdown an instance has seen pass.
type NoteSilence struct {
	Countdown Countdown
	Elapsed   time.Duration
}

func (n NoteSilence) apply(c *Change) Outcome {
	if n.Countdown == c.State.Countdown() && !n.Countdown.Delay && n.Elapsed > c.State.StoredSilence() {
		c.revise().Silence = Silence{Renewals: n.Countdown.Renewals, Duration: n.Elapsed}
	}
	return Outcome{}
}

// OpenFence is Check for a writer: a current tenure also gets its fence.
type OpenFence struct{ Generation int64 }

func (o OpenFence) apply(c *Change) Outcome {
	if c.State.Current(o.Generation) && !c.State.FenceOpen {
		c.revise().FenceOpen = true
	}
	return Check(o).apply(c)
}

// Drain asks every instance to hold back a tenure's writes, so that its end can
// get at the fence. Instances forget the request unless it is repeated.
type Drain struct{ Generation int64 }

func (d Drain) apply(c *Change) Outcome {
	if c.State.Current(d.Generation) {
		c.revise().Drains++
	}
	return Outcome{}
}

// end leaves the lease free; the caller adds any wait.
func (c *Change) end(reason EndReason, by, revokeReason string) {
	state := c.revise()
	tenure := &state.Tenure
	tenure.EndReason, tenure.EndedAt, tenure.EndedBy, tenure.RevokeReason = reason, c.Now, by, revokeReason
	tenure.Value = ""
	completion := c.job(tenure.JobKey)
	tenure.JobCompleted = completion != nil && completion.Generation == tenure.Generation
	c.endTry(*tenure, completion)
	state.Phase, state.FenceOpen, state.Drains = Free, false, 0
	c.Ended = append(c.Ended, *tenure)
	c.emit(EventEnded)
}

func (c *Change) delay() {
	if c.State.Tenure.LockDelay > 0 {
		c.revise().Phase = Delayed
	} else {
		c.free()
	}
}
