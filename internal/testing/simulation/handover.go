package simulation

import (
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// linger waits its turn and keeps the lease for a while, deaf to any handover. So it stops
// within the grace only by chance.
func (c *client) linger() {
	c.instance = c.anyInstance()
	tenure := c.do(c.acquire(time.Second, pick(c.world, 2*time.Second, 20*time.Second, 20*time.Second)))
	if tenure.Outcome != history.Done {
		return
	}
	for end := c.clock.Now() + pick(c.world, 0, time.Second, 6*time.Second); c.clock.Now() < end; {
		c.outside.Pause(wire.RenewAfter(tenure.TTL))
		if c.do(c.under(tenure, pick(c.world, history.Renew, history.Renew, history.Write))).Outcome == history.Lost {
			break
		}
	}
	c.do(c.under(tenure, history.Release))
}

// direct is an operator that only asks for handovers.
func (c *client) direct() {
	c.pause(3 * time.Second)
	c.handOver(c.do(request{Call: history.Call{Kind: history.Get, Name: c.name()}}))
}

// handOver names one of the waiters that a Get has seen, if it saw a holder and any.
func (c *client) handOver(seen history.Call) {
	if seen.Generation == 0 || len(seen.Queue) == 0 {
		return
	}
	handover := c.under(seen, history.Handover)
	handover.To = pick(c.world, seen.Queue...)
	handover.Grace = c.between(0, time.Second)
	c.do(handover)
}
