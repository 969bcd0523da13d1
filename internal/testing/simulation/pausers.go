package simulation

import (
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// rideOut holds a lease as `leasectl run --pause-for` does: its command runs while the latest
// renewal allows, and is paused otherwise. Now and then leasectl is frozen, and renews late.
func (c *client) rideOut() {
	const ttl, grace, pauseFor = 2 * time.Second, 300 * time.Millisecond, 15 * time.Second
	c.pause(100 * time.Millisecond)
	tenure := c.do(c.acquire(ttl, 8*time.Second))
	if tenure.Outcome != history.Done {
		return
	}
	var stints []history.Stint
	pauseAt := c.clock.Now()
	for range 1 + c.random.IntN(20) {
		renewal := c.do(c.under(tenure, history.Renew))
		now := c.clock.Now()
		if renewal.Outcome == history.Lost || now >= pauseAt+pauseFor {
			break
		}
		until := renewal.Sent + wire.ValidFor(ttl) - grace
		if renewal.Outcome == history.Done && now < until {
			if len(stints) == 0 || now > pauseAt {
				stints = append(stints, history.Stint{Name: tenure.Name, Generation: tenure.Generation, From: now, Resumed: len(stints) > 0})
			}
			pauseAt = until
			stints[len(stints)-1].To = until
		}
		c.outside.Pause(wire.RenewAfter(ttl))
		if c.chance(10) {
			c.pause(2 * ttl)
		}
	}
	if len(stints) > 0 {
		stints[len(stints)-1].To = min(pauseAt, c.clock.Now())
	}
	c.History.Stints = append(c.History.Stints, stints...)
	c.do(c.under(tenure, history.Release))
}
