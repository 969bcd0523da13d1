package instance

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// patience is how long one lease is retried before its callers are told that
	// the store is unavailable. It outlasts the killing of an orphan.
	patience = 5 * time.Second
	// drainTime is how long writers hold back after each request to. If the ender
	// dies, they go on by themselves.
	drainTime = time.Second
)

// CommandsDone is the end of a CommandGroup's transaction.
type CommandsDone struct {
	Group *CommandGroup
	// Err is nil if it committed.
	Err error
	// Took is how long its statements ran.
	Took time.Duration
}

func (d CommandsDone) apply(m *Machine) {
	g := d.Group
	failure := store.Classify(d.Err)
	if g.lackedRead(failure) {
		m.attempt(g)
		return
	}

	report := batch.Report{Took: d.Took, Limit: store.AttemptTimeout}
	// Only these may be one lease's fault. The service's own statements are never slow by themselves.
	if failure != store.Unknown && failure != store.Timeout {
		report.Trouble = batch.Conflicted
	}
	for _, s := range g.shares {
		switch {
		case d.Err == nil:
			m.commit(s, g.began)
		case report.Trouble == batch.None:
			m.fail(s, d.Err)
		case len(g.shares) > 1:
			m.putBack(s)
		case failure == store.Rejected || s.entry.blockage.lasted(m.now) > patience:
			m.fail(s, d.Err)
		default:
			m.noteBlocked(s)
			m.putBack(s)
		}
	}
	m.commands.Finish(m.now, g.batch, report)
	for _, s := range g.shares {
		e := s.entry
		e.running = nil
		e.usedAt = m.now
		m.schedule(e, e.pending...)
		m.tidy(e)
	}
}

// tidy is for an entry that may have run out of commands.
func (m *Machine) tidy(e *entry) {
	if e.running == nil && len(e.pending) == 0 {
		m.leaveEngine(e)
		m.timers.stop(&e.joinTimer)
		e.blockage = blockage{}
	}
	m.arm(e)
}

// lackedRead reports whether the group only has to read more, and makes it do so.
func (g *CommandGroup) lackedRead(failure store.Failure) bool {
	switch {
	case failure == store.Stale && !g.readLeases:
		g.readLeases = true
	case failure == store.Replay && !g.readReceipts:
		// A stale state can also bring a request to a receipt that it has no need of.
		g.readLeases = true
		g.readReceipts = true
	default:
		return false
	}
	return true
}

// commit answers a share's commands, and takes its new state into the mirror.
func (m *Machine) commit(s *share, began time.Time) {
	e := s.entry
	change := s.change
	for _, linked := range change.Linked {
		m.learn(&linked.State, began)
	}
	before := e.state
	parkedBefore := len(e.parked)
	for i, c := range s.commands {
		m.settle(e, c, s.outcomes[i])
	}
	parkedMore := len(e.parked) > parkedBefore

	// If the mirror stood still meanwhile, the transaction knows better even when
	// its state is older, as after a restore.
	if e.version == s.version || e.supersededBy(&change.State) {
		m.observe(e, &change.State)
	}
	renewed := change.Renewed && change.State.Current(change.Before.Generation)
	if renewed && !change.LeavesBundle() && e.countdown.seen == change.State.Countdown() {
		// The renewals had been sent when the change was planned, so the commit's time counts too.
		// A bundle, though, may have been renewed for the tenure until the commit.
		e.countdown.since = change.Now
	}
	if change.EndsBundle() {
		m.lapseMembersFrom(e.name, m.now)
	}
	if parkedMore && e.state.Stamp == before.Stamp {
		// The stream was ahead of the commit, so its state has not met these waiters.
		m.wake(e, &change.State)
	}

	if s.draining {
		e.blockage.drainedAt = m.now
	} else {
		e.blockage = blockage{}
	}
	m.endTimed(s, change.Writes() || e.state.After(&before))
}

func (m *Machine) fail(s *share, err error) {
	for _, c := range s.commands {
		m.dismiss(s.entry, c, err)
	}
	if !s.draining {
		s.entry.blockage = blockage{}
	}
	m.endTimed(s, false)
}

func (m *Machine) endTimed(s *share, progressed bool) {
	if !slices.ContainsFunc(s.commands, func(c *Command) bool { return c.timed }) {
		return
	}
	s.entry.acting = false
	if !progressed {
		s.entry.notBefore = m.now.Add(timedPause)
	}
}

// putBack returns the commands of a transaction that applied nothing to the head of the backlog.
func (m *Machine) putBack(s *share) {
	e := s.entry
	var abandoned, again []*Command
	for _, c := range s.commands {
		_, drain := c.Rule.(lease.Drain)
		if c.abandoned {
			abandoned = append(abandoned, c)
		} else if !drain {
			again = append(again, c)
		}
	}
	e.pending = append(again, e.pending...)
	for _, c := range abandoned {
		m.leaveQueue(e, c)
	}
}

// blockage is a run of conflicts that a lease has had by itself. MongoDB does not
// queue blocked writers, so an end that meets the tenure's writes could lose to them
// for ever. It therefore takes turns with a command that asks them to hold back, and
// kills those that go on running.
type blockage struct {
	since time.Time
	// ending is the tenure whose fence the latest attempt failed to close, if any.
	ending    int64
	drainedAt time.Time
	// drainNext says that the end has just had its turn.
	drainNext bool
}

func (b *blockage) lasted(now time.Time) time.Duration {
	if b.since.IsZero() {
		return 0
	}
	return now.Sub(b.since)
}

func (m *Machine) noteBlocked(s *share) {
	e := s.entry
	blocked := &e.blockage
	e.contendedUntil = m.now.Add(contendedTime)
	if blocked.since.IsZero() {
		blocked.since = m.now
	}
	if s.change != nil && !s.draining {
		blocked.ending = 0
		if s.change.ClosesFence() {
			blocked.ending = s.change.Before.Generation
			blocked.drainNext = true
		}
	}
	if blocked.ending != 0 && !blocked.drainedAt.IsZero() {
		m.effects.Unblock = append(m.effects.Unblock, e.name)
	} else if blocked.lasted(m.now) > store.OrphanAge {
		m.sweepOrphans()
	}
}

// shareFor takes a lease's next commands. Renewals go along with a request to drain,
// so that they do not wait for the fence.
func (m *Machine) shareFor(e *entry) *share {
	blocked := &e.blockage
	drainNext := blocked.drainNext
	blocked.drainNext = false
	if drainNext {
		renewals := e.takeWhere(maxShare, (*Command).renews)
		if len(renewals) > 0 || m.now.Sub(blocked.drainedAt) > drainTime/2 {
			drain := &Command{Rule: lease.Drain{Generation: blocked.ending}}
			return &share{entry: e, commands: append(renewals, drain), draining: true}
		}
	}
	return &share{entry: e, commands: e.take()}
}

// sweepOrphans is safe to call early: a sweep kills only what has been idle for store.OrphanAge.
func (m *Machine) sweepOrphans() {
	if m.now.Sub(m.sweptAt) >= store.OrphanAge/4 {
		m.sweptAt = m.now
		m.effects.Unblock = append(m.effects.Unblock, "")
	}
}
