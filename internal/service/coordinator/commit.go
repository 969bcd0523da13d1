package coordinator

import (
	"context"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
)

// group is the leases of one transaction.
type group struct {
	lane   *lane
	shares []*share
	// A group first trusts the mirror and takes request ids to be new. These say
	// that it has to read instead.
	readLeases, readReceipts bool
}

// share is one lease's part of a group.
type share struct {
	entry    *entry
	commands []*command

	// These come from the latest attempt.
	version  int
	change   *lease.Change
	outcomes []lease.Outcome
	planned  bool
}

// commit tries a group once, and leaves what conflicts to goroutines of its own,
// so that the lane goes on.
func (c *Coordinator) commit(ctx context.Context, g *group, ran func(error)) {
	if err := c.attempt(ctx, g, ran); separable(err) {
		c.running.Go(func() { c.separate(ctx, g) })
	} else {
		c.finish(g.shares, err)
	}
}

// separable reports whether an error may be the fault of one lease of a group.
func separable(err error) bool {
	if err == nil {
		return false
	}
	failure := store.Classify(err)
	return failure != store.Unknown && failure != store.Timeout
}

// attempt runs the group's transaction, and again if it only lacked a read. It
// tells ran how the statements went, before it commits or aborts.
func (c *Coordinator) attempt(ctx context.Context, g *group, ran func(error)) error {
	for {
		start := time.Now()
		err := c.store.Transact(ctx, store.AttemptTimeout, func(t *store.Transaction) error {
			err := c.apply(t, g)
			ran(err)
			return err
		})
		c.report(g, start, err)
		switch {
		case err == nil:
			return nil
		case store.Classify(err) == store.Stale && !g.readLeases:
			g.readLeases = true
		case store.Classify(err) == store.Replay && !g.readReceipts:
			// A stale state can also bring a request to a receipt that it has no need of.
			g.readLeases, g.readReceipts = true, true
		default:
			return err
		}
	}
}

func (c *Coordinator) apply(t *store.Transaction, g *group) error {
	read, facts := map[string]lease.State{}, map[string]lease.Facts{}
	for _, s := range g.shares {
		s.planned, s.change = false, nil
	}
	for {
		names, needs := c.plan(g, read, facts)
		if len(names)+len(needs) == 0 {
			break
		}
		states, err := t.ReadLeases(names)
		if err != nil {
			return err
		}
		for name, state := range states {
			read[name] = state
		}
		if err := t.ReadFacts(needs, facts); err != nil {
			return err
		}
	}
	changes := make([]*lease.Change, len(g.shares))
	for i, s := range g.shares {
		changes[i] = s.change
	}
	return t.Save(changes)
}

// plan applies the rules to each share, and returns what must be read first.
func (c *Coordinator) plan(g *group, read map[string]lease.State, facts map[string]lease.Facts) (names []string, needs map[string]lease.Needs) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	needs = map[string]lease.Needs{}
	first := len(read)+len(facts) == 0
	for _, s := range g.shares {
		e := s.entry
		if first {
			s.version = e.version
		}
		if s.planned {
			continue
		}
		state, fresh := read[e.name]
		if !fresh {
			if state = e.state; g.readLeases || state.Stamp == 0 || e.contended(now) {
				names = append(names, e.name)
				continue
			}
		}
		c.applyRules(s, lease.Begin(state, lease.Setting{
			Now: now, Elapsed: e.elapsed(&state, now), Facts: facts[e.name], ReadReceipts: g.readReceipts,
		}))
		// With nothing to swap, only a read in this transaction vouches for the state.
		vouched := fresh || s.change.Writes()
		if !vouched {
			names = append(names, e.name)
		}
		if s.change.Needs.Any() {
			needs[e.name] = s.change.Needs
		}
		s.planned = vouched && !s.change.Needs.Any()
	}
	return names, needs
}

func (c *Coordinator) applyRules(s *share, change *lease.Change) {
	s.change, s.outcomes = change, s.outcomes[:0]
	for _, cmd := range s.commands {
		s.outcomes = append(s.outcomes, change.Apply(cmd.rule))
	}
	// An offer to a waiter of this instance is claimed in the same commit.
	for !change.Needs.Any() {
		offer, offered := change.State.Offer()
		if !offered || offer.Instance != c.instance {
			return
		}
		claim := s.entry.unpark(func(parked *command) bool { return parked.acquire().Key == offer.Key })
		if claim == nil {
			return
		}
		s.commands, s.outcomes = append(s.commands, claim), append(s.outcomes, change.Apply(claim.rule))
	}
}

func (c *Coordinator) report(g *group, start time.Time, err error) {
	transaction := telemetry.Transaction{Lane: g.lane.name, Start: start, End: time.Now(), Outcome: telemetry.Committed}
	if separable(err) {
		transaction.Outcome = telemetry.Retried
	} else if err != nil {
		transaction.Outcome = telemetry.Failed
	}
	for _, s := range g.shares {
		transaction.Requests += len(s.commands)
	}
	c.telemetry.Transaction(transaction)
	if transaction.Outcome == telemetry.Retried {
		return
	}
	for _, s := range g.shares {
		for _, cmd := range s.commands {
			if cmd.ctx != nil {
				c.telemetry.Trace(cmd.ctx, transaction)
			}
		}
	}
}

// finish answers the shares' commands and frees their leases for the next transaction.
func (c *Coordinator) finish(shares []*share, err error) {
	if err != nil {
		err = c.telemetry.StoreFailed(err)
	}
	c.mutex.Lock()
	now := time.Now()
	for _, s := range shares {
		e := s.entry
		c.conclude(s, err, now)
		e.busy = false
		c.schedule(e, e.pending)
		c.arm(e, now)
	}
	c.mutex.Unlock()
	if err == nil {
		for _, s := range shares {
			c.telemetry.Change(s.change)
		}
	}
}

func (c *Coordinator) conclude(s *share, err error, now time.Time) {
	e, parked := s.entry, len(s.entry.parked)
	before := e.state
	e.usedAt = now
	for i, cmd := range s.commands {
		if err == nil {
			c.settle(e, cmd, s.outcomes[i])
		} else {
			cmd.answer(lease.Outcome{}, err)
		}
	}
	parkedMore := len(e.parked) > parked
	// If the mirror stood still meanwhile, the transaction knows better even when
	// its state is older, as after a restore.
	if err == nil && (e.version == s.version || e.supersededBy(&s.change.State)) {
		c.observe(e, &s.change.State, now)
	}
	if err == nil && s.change.Renewed && e.countdown == s.change.State.Countdown() && s.change.State.Current(s.change.Before.Generation) {
		// The renewals had been sent when the change was planned, so the commit's time counts too.
		e.countdownSince = s.change.Now
	}
	if parkedMore && e.state.Stamp == before.Stamp {
		c.wake(e, &s.change.State)
	}
	for _, cmd := range s.commands {
		if cmd.timed {
			if e.ticking = false; err != nil || !s.change.Writes() && !e.state.After(&before) {
				e.retryAt = now.Add(timerPause)
			}
		}
	}
}
