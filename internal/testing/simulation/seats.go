package simulation

import (
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// mostSeats is few enough that they are often all taken.
const mostSeats = 3

// sit fights for a seat. The clients of a name mostly agree on the number, which moves on
// every few seconds, to and from a plain lease too.
func (c *client) sit() {
	c.pause(200 * time.Millisecond)
	r := c.acquire(c.between(wire.MinTTL, 2*time.Second), pick(c.world, 0, 300*time.Millisecond, 2*time.Second, 8*time.Second))
	numbers := []int{2, mostSeats, 2, 0, mostSeats}
	r.Seats = numbers[int(c.clock.Now()/(6*time.Second))%len(numbers)]
	if c.chance(20) {
		r.Seats = pick(c.world, numbers...)
	}
	if c.chance(5) {
		r.LockDelay = c.between(0, 500*time.Millisecond)
	}
	if r.Wait > 0 && c.chance(30) && !c.breakOff(&r) {
		return
	}
	tenure := c.do(r)
	if tenure.Outcome != history.Done {
		return
	}
	c.do(request{Call: history.Call{Kind: history.Get, Name: tenure.Name}})
	tenure.Name = tenure.Lease()
	c.use(tenure)
	c.pause(400 * time.Millisecond)
	c.leave(tenure)
}

// operateSeats tries to purge a name whatever its seats are doing, and meddles with one of them.
func (c *client) operateSeats() {
	name := c.name()
	c.do(request{Call: history.Call{Kind: history.Purge, Name: name}})
	c.operateOn(wire.SeatName(name, 1+c.random.IntN(mostSeats)))
}
