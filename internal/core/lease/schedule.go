package lease

import (
	"slices"
	"time"
)

const (
	// maxLead lets a timer fire a little early, and no more: a slot that completes
	// supersedes those before it, so a host with a wrong clock could block the others.
	maxLead = time.Minute
	// maxBackoff stops the doubling, so that a daily job is still tried again that day.
	maxBackoff = time.Hour
	// maxOpenSlots bounds a lease's document. A slot before that many others is
	// refused, since its tries can no longer be counted.
	maxOpenSlots = 16
)

// Slot is one scheduled time of a job, as a caller declares it. It is never altered.
type Slot struct {
	Time, Next time.Time
	// Schedule is for people.
	Schedule string
	Slack    time.Duration
	// MaxTries is zero for no limit.
	MaxTries int32
	Backoff  time.Duration
}

// earliest is when the slot may first be granted.
func (s *Slot) earliest() time.Time { return s.Time.Add(-min(maxLead, s.Next.Sub(s.Time)/2)) }

// rest is the backoff after so many tries.
func (s *Slot) rest(tries int32) time.Duration {
	rest := s.Backoff
	for ; tries > 1 && rest > 0 && rest < maxBackoff; tries-- {
		rest = min(2*rest, maxBackoff)
	}
	return rest
}

// Schedule is the record of a name that runs in slots. It is in the lease's document,
// so that it changes in the commit that grants or ends a try. Copies of a State share
// it: only reviseSchedule gives one that may be altered.
type Schedule struct {
	// Latest is the latest slot that has run.
	Latest Slot
	// Completed is the time of the latest slot that has completed. It never falls.
	Completed time.Time
	// DueAt is since when a success is owed.
	DueAt time.Time
	// Open is the slots that have been tried and may yet complete, earliest first.
	Open []OpenSlot

	LastSuccess *Job
	LastTry     *Tenure
}

// OpenSlot counts one slot's tries. A try counts from its grant, so a crash cannot hide it.
type OpenSlot struct {
	JobKey     string
	Time, Next time.Time
	Tries      int32
	RetryAt    time.Time
}

// OverdueAt is when the job becomes overdue unless a slot completes.
func (s *Schedule) OverdueAt() time.Time { return s.DueAt.Add(s.Latest.Slack) }

// Overdue reports whether the job has missed a run.
func (s *Schedule) Overdue(now time.Time) bool { return now.After(s.OverdueAt()) }

// Supersedes reports whether a later slot has completed. One that lies within this
// slot is not later, so an hourly and a daily job can share a lease. Either may be nil.
func (s *Schedule) Supersedes(slot *Slot) bool {
	return s != nil && slot != nil && !s.Completed.Before(slot.Next)
}

// find returns a job key's place in Open, or -1. The schedule may be nil.
func (s *Schedule) find(jobKey string) int {
	if s == nil {
		return -1
	}
	return slices.IndexFunc(s.Open, func(open OpenSlot) bool { return open.JobKey == jobKey })
}

// succeed records that the slot from one time to the next has completed.
func (s *Schedule) succeed(job *Job, at, next time.Time) {
	s.LastSuccess = new(*job)
	s.Completed = later(s.Completed, at)
	s.DueAt = next
	s.Open = slices.DeleteFunc(s.Open, func(open OpenSlot) bool { return open.JobKey == job.Key || !s.Completed.Before(open.Next) })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (c *Change) reviseSchedule() *Schedule {
	var schedule Schedule
	if c.State.Schedule != nil {
		schedule = *c.State.Schedule
		schedule.Open = slices.Clone(schedule.Open)
	}
	c.revise().Schedule = &schedule
	return &schedule
}

// declare takes a slot's word for the job's schedule, unless a later one has run.
func (c *Change) declare(slot *Slot) *Schedule {
	schedule := c.reviseSchedule()
	if slot.Next.After(schedule.Latest.Time) {
		schedule.Latest = *slot
	}
	return schedule
}

// slotBarred gives the refusals that the job's record has for an incomplete slot.
func (a Acquire) slotBarred(c *Change) *Refusal {
	schedule := c.State.Schedule
	if a.Slot == nil || schedule == nil {
		return nil
	}
	if schedule.Supersedes(a.Slot) {
		return &Refusal{Cause: CauseSuperseded, At: schedule.Completed}
	}
	place := schedule.find(a.JobKey)
	if place < 0 {
		if len(schedule.Open) >= maxOpenSlots && !a.Slot.Time.After(schedule.Open[0].Time) {
			return &Refusal{Cause: CauseSuperseded, At: schedule.Latest.Time}
		}
		return nil
	}
	if c.State.Phase == Held && c.State.Tenure.JobKey == a.JobKey {
		// The try that is running may yet complete the slot.
		return nil
	}
	if refusal := a.exhausted(c); refusal != nil {
		return refusal
	}
	if open := schedule.Open[place]; open.RetryAt.After(c.Now) {
		return &Refusal{Cause: CauseBackoff, Tries: open.Tries, TimeLeft: open.RetryAt.Sub(c.Now)}
	}
	return nil
}

func (a Acquire) exhausted(c *Change) *Refusal {
	place := c.State.Schedule.find(a.JobKey)
	if a.Slot == nil || a.Slot.MaxTries == 0 || place < 0 {
		return nil
	}
	if tries := c.State.Schedule.Open[place].Tries; tries >= a.Slot.MaxTries {
		return &Refusal{Cause: CauseExhausted, Tries: tries}
	}
	return nil
}

// beginTry counts a try of a slot, and returns its number.
func (c *Change) beginTry(slot *Slot, jobKey string) int32 {
	schedule := c.declare(slot)
	// Nothing was owed before the job's first run, or before its schedule was tightened.
	owed := later(slot.Time, c.Now)
	if schedule.DueAt.IsZero() || slot.Time.After(schedule.Completed) && owed.Before(schedule.DueAt) {
		schedule.DueAt = owed
	}
	if schedule.find(jobKey) < 0 {
		schedule.Open = append(schedule.Open, OpenSlot{JobKey: jobKey, Time: slot.Time, Next: slot.Next})
		slices.SortStableFunc(schedule.Open, func(a, b OpenSlot) int { return a.Time.Compare(b.Time) })
		schedule.Open = schedule.Open[max(len(schedule.Open)-maxOpenSlots, 0):]
	}
	open := &schedule.Open[schedule.find(jobKey)]
	open.Tries++
	open.RetryAt = time.Time{}
	return open.Tries
}

// endTry records a tenure that has ended, with its job key's completion if there is one.
// A plain tenure counts if it has an open slot's key, as when an operator runs it by hand.
func (c *Change) endTry(tenure Tenure, completion *Job) {
	place := c.State.Schedule.find(tenure.JobKey)
	if c.State.Schedule == nil || tenure.Slot == nil && place < 0 {
		return
	}
	schedule := c.reviseSchedule()
	schedule.LastTry = &tenure
	if place < 0 {
		return
	}
	open := &schedule.Open[place]
	if completion != nil {
		schedule.succeed(completion, open.Time, open.Next)
	} else if tenure.Slot != nil && tenure.Slot.Backoff > 0 && tenure.StopRequest == nil {
		// A try that was handed over gets no rest, which would turn the chosen waiter away.
		open.RetryAt = c.Now.Add(tenure.Slot.rest(open.Tries))
	}
}

// noteCompleted is for a slot whose key turns out to be complete. If a caller without
// slots completed it, the job would otherwise become overdue although it has run.
func (c *Change) noteCompleted(slot *Slot, completion *Job) {
	schedule := c.State.Schedule
	switch {
	case schedule == nil || slot.Time.After(schedule.Completed):
		c.declare(slot).succeed(completion, slot.Time, slot.Next)
	case slot.Time.Equal(schedule.Latest.Time) && slot.Slack != schedule.Latest.Slack:
		c.declare(slot)
	}
}
