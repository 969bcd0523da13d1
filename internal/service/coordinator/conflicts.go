package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	maxRetries = 8
	// patience is how long one lease is retried before its callers are told that
	// the store is unavailable. It outlasts the killing of an orphan.
	patience = 5 * time.Second
	// drainTime is how long writers hold back after each request to. If the ender
	// dies, they go on by themselves.
	drainTime = time.Second
)

// separate halves a failed group until each lease at fault is alone.
func (c *Coordinator) separate(ctx context.Context, g *group) {
	if len(g.shares) == 1 {
		c.finish(g.shares, c.persist(ctx, g))
		return
	}
	for shares := range slices.Chunk(g.shares, (len(g.shares)+1)/2) {
		half := &group{lane: c.side, shares: shares, readLeases: g.readLeases, readReceipts: g.readReceipts}
		c.running.Go(func() {
			c.giveWayUnlessPressed(half)
			if err := c.retry(ctx, half); separable(err) {
				c.separate(ctx, half)
			} else {
				c.finish(half.shares, err)
			}
		})
	}
}

// giveWayUnlessPressed lets renewals and expiries retry at once.
func (c *Coordinator) giveWayUnlessPressed(g *group) {
	for _, s := range g.shares {
		if slices.ContainsFunc(s.commands, func(cmd *command) bool { return cmd.timed || isRenewal(cmd.rule) }) {
			return
		}
	}
	c.giveWay(nil)
}

func (c *Coordinator) retry(ctx context.Context, g *group) error {
	if err := c.retries.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.retries.Release(1)
	return c.attempt(ctx, g, func(error) {})
}

// persist retries one lease. MongoDB does not queue blocked writers, so an end
// that meets the tenure's writes has to ask them to hold back.
func (c *Coordinator) persist(ctx context.Context, g *group) error {
	s, start, pauses := g.shares[0], time.Now(), store.ConflictPauses()
	g.lane, g.readLeases = c.side, true
	var drainedAt time.Time
	// ending is the tenure whose fence an attempt has failed to close.
	var ending int64
	for {
		if s.change != nil {
			if ending = 0; s.change.ClosesFence() {
				ending = s.change.Before.Generation
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pauses.NextBackOff()):
		}
		c.giveWayUnlessPressed(g)
		c.mutex.Lock()
		s.entry.contendedUntil = time.Now().Add(contendedTime)
		s.refill()
		c.mutex.Unlock()

		if ending != 0 && (time.Since(drainedAt) > drainTime/2 || isRenewal(s.commands[0].rule)) && c.drain(ctx, s, ending) {
			drainedAt = time.Now()
		}
		err := c.retry(ctx, g)
		blocked := time.Since(start)
		if !separable(err) || store.Classify(err) == store.Rejected || blocked > patience {
			return err
		}
		if blocked > store.OrphanAge && ending != 0 {
			c.store.Unblock(s.entry.name)
		} else if blocked > store.OrphanAge {
			c.store.Unblock("")
		}
	}
}

// drain marks a tenure as draining. The share's renewals go along, so that they
// do not wait for the fence.
func (c *Coordinator) drain(ctx context.Context, s *share, generation int64) bool {
	renewals := leadingRenewals(s.commands)
	marking := &share{entry: s.entry, commands: append(slices.Clone(s.commands[:renewals]), &command{rule: lease.Drain{Generation: generation}})}
	err := c.retry(ctx, &group{lane: c.side, shares: []*share{marking}, readLeases: true})

	c.mutex.Lock()
	if err == nil {
		s.commands = s.commands[renewals:]
		c.conclude(marking, nil, time.Now())
	} else {
		// It may have picked up waiters to claim an offer with.
		for _, claim := range marking.commands[renewals+1:] {
			claim.answer(lease.Outcome{}, c.telemetry.StoreFailed(err))
		}
	}
	c.mutex.Unlock()
	if err == nil {
		c.telemetry.Change(marking.change)
	}
	return err == nil
}
