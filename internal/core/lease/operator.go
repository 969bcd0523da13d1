package lease

import (
	"slices"
	"time"
)

// maxBans bounds a lease's document. One ban more drops the oldest.
const maxBans = 100

// Revoke ends the current tenure or, if Generation is set, only that one. A seat's holder is
// banned from the whole name, or it would only move to another seat. Force waits neither
// for the holder to stop nor for its at-least, also if the tenure has ended already.
type Revoke struct {
	Generation int64
	Reason, By string
	Ban        time.Duration
	Force      bool
}

func (r Revoke) apply(c *Change) Outcome {
	named := r.Generation == 0 || r.Generation == c.State.Generation
	switch {
	case c.State.Seats > 0:
		return Outcome{Refusal: &Refusal{Cause: CauseHasSeats, Seats: c.State.Seats}}
	case named && c.State.Phase == Held:
		c.end(Revoked, r.By, r.Reason)
		c.State.Phase = Stopping
	case named && r.Force && (c.State.Phase == Stopping || c.awaitsAtLeast()):
	case r.Generation != 0:
		return c.lost(r.Generation)
	default:
		return Outcome{}
	}
	if r.Force {
		c.waiveAtLeast()
	}
	if r.Force && c.State.Phase == Stopping {
		c.delay()
	}
	if r.Ban > 0 {
		ban := Ban{Holder: c.State.Tenure.Holder, Reason: r.Reason, Until: c.Now.Add(r.Ban)}
		if owner := c.queueOwner(); owner != nil {
			owner.ban(ban)
			owner.act(Action{Kind: ActionBan, By: r.By, Reason: r.Reason, Holder: ban.Holder, Until: ban.Until})
		}
	}
	return Outcome{Tenure: c.State.Tenure}
}

// ban also empties the holder's places. Their instances notice, ask again and
// are refused.
func (c *Change) ban(ban Ban) {
	state := c.revise()
	state.Queue = slices.DeleteFunc(state.Queue, func(waiter Waiter) bool { return waiter.Holder == ban.Holder })
	state.Bans = append(slices.DeleteFunc(state.Bans, func(old Ban) bool { return old.Holder == ban.Holder }), ban)
	state.Bans = state.Bans[max(len(state.Bans)-maxBans, 0):]
}

// Disable stops grants. The current tenure and the queue stay.
type Disable struct{ Reason, By string }

func (d Disable) apply(c *Change) Outcome {
	if !c.State.Disabled || c.State.DisabledReason != d.Reason {
		state := c.revise()
		state.Disabled, state.DisabledReason = true, d.Reason
		c.emit(EventDisabled)
		c.act(Action{Kind: ActionDisable, By: d.By, Reason: d.Reason})
		c.dropFutileStopRequest()
	}
	return Read{}.apply(c)
}

// Enable allows grants again and lifts every ban.
type Enable struct{ Reason, By string }

func (e Enable) apply(c *Change) Outcome {
	if c.State.Disabled || len(c.State.BansAt(c.Now)) > 0 {
		c.act(Action{Kind: ActionEnable, By: e.By, Reason: e.Reason})
	}
	if len(c.State.Bans) > 0 {
		c.revise().Bans = nil
	}
	if c.State.Disabled {
		state := c.revise()
		state.Disabled, state.DisabledReason = false, ""
		c.emit(EventEnabled)
	}
	return Read{}.apply(c)
}

// ForgetJob lets a job key run again, with all of its slot's tries. The job's order stays.
type ForgetJob struct{ JobKey, Reason, By string }

func (f ForgetJob) apply(c *Change) Outcome {
	completed := c.job(f.JobKey) != nil
	if completed {
		c.Jobs = slices.DeleteFunc(c.Jobs, func(job Job) bool { return job.Key == f.JobKey })
		c.Forgotten = append(c.Forgotten, f.JobKey)
	}
	place := c.State.Schedule.find(f.JobKey)
	tried := place >= 0 && c.State.Schedule.Open[place].Tries > 0
	if tried {
		open := &c.reviseSchedule().Open[place]
		open.Tries = 0
		open.RetryAt = time.Time{}
	}
	if !completed && !tried {
		return Outcome{}
	}
	c.act(Action{Kind: ActionForgetJob, By: f.By, Reason: f.Reason, JobKey: f.JobKey})
	return Outcome{Found: true}
}

// RetireJob forgets the name's Schedule. A try that is running does not bring it back.
type RetireJob struct{ Reason, By string }

func (r RetireJob) apply(c *Change) Outcome {
	if c.State.Schedule == nil {
		return Outcome{}
	}
	c.revise().Schedule = nil
	c.act(Action{Kind: ActionRetireJob, By: r.By, Reason: r.Reason})
	return Outcome{Found: true}
}

// Restore follows a restore from backup: it ends the tenure, empties the queue
// and lifts the generation to floor. Only an at-least is waited for, because the
// instances have been stopped and their holders with them. It is no Command, since
// those may need other leases to be read.
func (c *Change) Restore(floor int64) {
	waiting := c.State.Phase != Free
	if c.State.Phase == Held {
		c.end(Revoked, "leased after-restore", "the database was restored")
	}
	state := c.revise()
	state.Queue = nil
	state.Generation = max(state.Generation, floor)
	if waiting {
		c.free()
	}
}
