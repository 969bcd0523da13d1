package simulation

import (
	"strings"
	"time"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
)

// The groups of two leases that some clients hold together, and others fight over singly.
const (
	jointFirst  = "joint-a"
	jointSecond = "joint-b"
)

// holdJointly takes both leases in name order, writes under the two, and has one end under a write.
func (c *client) holdJointly() {
	c.pause(100 * time.Millisecond)
	first := c.do(c.acquire(2*time.Second, 2*time.Second))
	if first.Outcome != history.Done {
		return
	}
	r := c.acquire(time.Second, time.Second)
	r.Name = strings.Replace(first.Name, jointFirst, jointSecond, 1)
	second := c.do(r)
	if second.Outcome != history.Done {
		c.do(c.under(first, history.Release))
		return
	}

	own, other := first, second
	if c.chance(2) {
		own, other = second, first
	}
	for range c.random.IntN(6) {
		write := c.jointWrite(own, other)
		c.vary(&write)
		if c.chance(50) {
			write.Also[0].Generation += 1 << 40
		}
		c.do(write)
		c.pause(10 * time.Millisecond)
	}
	c.endJointly(own, other)
	c.do(c.under(own, history.Release))
}

func (c *client) jointWrite(own, other history.Call) request {
	write := c.under(own, history.Write)
	write.Also = []history.TenureID{{Name: other.Name, Generation: other.Generation}}
	return write
}

// endJointly ends the other tenure while a write is on its way, and then looks at the ledger.
func (c *client) endJointly(own, other history.Call) {
	late := c.jointWrite(own, other)
	if c.chance(20) {
		c.slowDown(&late)
	}
	late.Worker = c.number
	late.Instance = c.anyInstance()
	c.start(func() { c.insist(late) })
	c.pause(3 * time.Millisecond)
	if c.chance(10) {
		c.outside.Pause(other.TTL) // It lapses.
	} else {
		c.do(c.under(other, history.Release))
	}
	c.read(own.Name)
	c.instance = c.anyInstance()
	c.do(c.jointWrite(own, other))
}

func alsoOf(call *history.Call) (also []store.TenureID) {
	for _, other := range call.Also {
		also = append(also, store.TenureID(other))
	}
	return also
}
