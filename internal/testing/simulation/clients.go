package simulation

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation/model"
	"github.com/leasedhq/leased/internal/wire"
)

// client makes one call at a time, and follows no rule that a careful one would.
type client struct {
	*world
	number, instance int
	// group says which leases it uses. It shares them with the clients of the same group.
	group string
	// nameTime is how long it keeps to one name. A short history keeps the checkers quick.
	nameTime time.Duration
	// past is an earlier request, to be sent again.
	past request
}

func (w *world) startClients() {
	number := 0
	add := func(group string, nameTime time.Duration, round func(*client)) {
		c := &client{world: w, number: number, instance: w.anyInstance(), group: group, nameTime: nameTime}
		number++
		w.start(func() {
			for w.running() {
				round(c)
			}
		})
	}
	for i := range 16 {
		add(fmt.Sprint("own", i), 10*time.Second, (*client).work)
	}
	for i := range 4 {
		group := fmt.Sprint("fought", i)
		for range 2 + w.random.IntN(4) {
			add(group, 20*time.Second, (*client).contend)
		}
		add(group, 20*time.Second, (*client).operate)
	}
	for range 2 {
		add(jointFirst, 20*time.Second, (*client).holdJointly)
	}
	add(jointSecond, 20*time.Second, (*client).contend)
	add(jointSecond, 20*time.Second, (*client).operate)
	for i := range 4 {
		add(fmt.Sprint("pausing", i/2), 20*time.Second, (*client).rideOut)
	}
	for i := range 2 {
		group := fmt.Sprint("seated", i)
		for range 3 + w.random.IntN(5) {
			add(group, 20*time.Second, (*client).sit)
		}
		add(group, 20*time.Second, (*client).operateSeats)
	}
	// These wait long behind long tenures, so that an instance has waiters when it dies.
	for range 8 {
		add("queued", time.Hour, (*client).queue)
	}
	for range 5 {
		add("handed", time.Hour, (*client).linger)
	}
	add("handed", time.Hour, (*client).direct)
	for i := range 2 {
		group := fmt.Sprint("bundled", i)
		add(group, 20*time.Second, (*client).keep)
		add(group, 20*time.Second, (*client).keep)
		add(group, 20*time.Second, (*client).contendWithKeepers)
		add(group, 20*time.Second, (*client).operateOnKeepers)
		add("wavering", time.Hour, (*client).waver)
	}
	add("released", time.Hour, (*client).listReleased)
	add("shown", time.Hour, (*client).showAround)
}

func (c *client) name() string {
	return c.group + "/" + strconv.Itoa(int(c.clock.Now()/c.nameTime))
}

func (c *client) requestID() string {
	c.serial++
	return "r" + strconv.Itoa(c.serial)
}

func (c *client) pause(most time.Duration) { c.outside.Pause(c.between(0, most)) }

// do keeps to the instance that last answered, and now and then moves on.
func (c *client) do(r request) history.Call {
	if c.chance(50) {
		c.instance = c.anyInstance()
	}
	r.Worker = c.number
	r.Instance = c.instance
	call := c.insist(r)
	c.instance = call.Instance
	if r.Request != "" && call.Outcome != history.Unknown && c.chance(4) {
		c.past = r
	}
	return call
}

func (c *client) acquire(ttl, wait time.Duration) request {
	return request{Call: history.Call{Kind: history.Acquire, Name: c.name(), Request: c.requestID(), TTL: ttl, Wait: wait}}
}

// withNonce makes an Acquire that of a new process with the same request id.
func (c *client) withNonce(r request) request {
	r.Shared = cmp.Or(r.Shared, r.Request)
	r.Request = lease.RequestKey(r.Shared, c.requestID())
	return r
}

func (c *client) under(tenure history.Call, kind history.Kind) request {
	r := request{Call: history.Call{Kind: kind, Name: tenure.Name, Generation: tenure.Generation}}
	if kind == history.Write {
		r.Request = c.requestID()
	}
	return r
}

// work holds a lease unopposed, and is busy under it. All such clients start together
// on one instance, so that their requests share transactions.
func (c *client) work() {
	const period = 3 * time.Second
	c.outside.Pause(period - c.clock.Now()%period)
	c.instance = int(c.clock.Now()/period) % len(c.instances)
	tenure := c.do(c.acquire(2*time.Second, 0))
	if tenure.Outcome != history.Done {
		return
	}
	for range c.random.IntN(60) {
		r := c.under(tenure, pick(c.world, history.Renew, history.Renew, history.Check, history.Write))
		if r.Kind == history.Write && c.chance(4) {
			c.vary(&r)
		}
		c.do(r)
	}
	c.do(c.under(tenure, history.Release))
}

// queue waits its turn, holds the lease for a while, and releases it.
func (c *client) queue() {
	c.instance = c.anyInstance()
	tenure := c.do(c.acquire(time.Second, 15*time.Second))
	if tenure.Outcome == history.Done {
		c.do(request{Call: history.Call{Kind: history.Get, Name: tenure.Name}})
		c.pause(800 * time.Millisecond)
		c.do(c.under(tenure, history.Release))
	}
}

func (c *client) contend() { c.contendFor(c.name()) }

// contendFor fights for a lease, uses it, and leaves it in one of many ways.
func (c *client) contendFor(name string) {
	c.pause(100 * time.Millisecond)
	r := c.acquire(c.between(wire.MinTTL, 2*time.Second), pick(c.world, 0, 300*time.Millisecond, 2*time.Second, 8*time.Second))
	r.Name = name
	if c.chance(5) {
		r.LockDelay = c.between(0, 500*time.Millisecond)
	}
	if c.chance(4) {
		r.JobKey = fmt.Sprint("job", int(c.clock.Now()/(3*time.Second)))
	}
	if c.chance(3) {
		r = c.withNonce(r)
	}
	if r.Wait > 0 && c.chance(20) && !c.breakOff(&r) {
		return
	}
	tenure := c.do(r)
	for tenure.Outcome == history.Done {
		c.use(tenure)
		if r.Shared == "" || !c.chance(4) {
			c.leave(tenure)
			return
		}
		// The process restarts, and its predecessor turns out to have been only paused.
		earlier := tenure
		r = c.withNonce(r)
		tenure = c.do(r)
		c.do(c.under(earlier, history.Write))
	}
}

// breakOff sends an Acquire and hangs up. It reports whether the client comes back, as
// the same process or a new one.
func (c *client) breakOff(r *request) bool {
	r.Worker = c.number
	r.Instance = c.instance
	c.send(*r, c.between(0, 200*time.Millisecond))
	c.instance = c.anyInstance()
	if r.Shared != "" && c.chance(2) {
		*r = c.withNonce(*r)
	}
	return !c.chance(4)
}

func (c *client) use(tenure history.Call) {
	for range c.random.IntN(12) {
		r := c.under(tenure, pick(c.world, history.Renew, history.Check, history.Write, history.Write))
		if r.Kind == history.Write {
			c.vary(&r)
		}
		if r.Kind == history.Renew && c.chance(30) {
			c.outside.Pause(tenure.TTL - c.between(0, tenure.TTL/8))
		}
		if c.do(r).Outcome == history.Lost {
			return
		}
		c.pause(10 * time.Millisecond)
	}
}

// vary makes some writes conditional, failing, slow, or of a generation that was never granted.
func (c *client) vary(r *request) {
	switch kind := c.random.IntN(200); {
	case kind < 30:
		r.Count = c.read(r.Name) + c.random.IntN(2)
		r.Conditional = r.Count > 0
	case kind < 50:
		// A second run of this one would fail on its own effect.
		r.before = []store.Statement{model.Insert(uniques, r.Request)}
	case kind < 65:
		r.before = []store.Statement{model.Insert(uniques, "taken")}
	case kind < 70:
		r.Generation += 1 << 40
	case kind < 71:
		c.slowDown(r)
	}
}

func (c *client) slowDown(r *request) {
	r.Slow = true
	r.before = []store.Statement{model.Crawl(uniques, "taken", pick(c.world, 100*time.Millisecond, 600*time.Millisecond, 7*time.Second))}
}

func (c *client) leave(tenure history.Call) {
	release := c.under(tenure, history.Release)
	late := c.under(tenure, history.Write)
	switch way := c.random.IntN(40); {
	case way < 3:
		return // The holder dies.
	case way < 4:
		c.slowDown(&late)
		fallthrough
	case way < 10:
		// This write races the end of its tenure.
		late.Worker = c.number
		late.Instance = c.anyInstance()
		c.start(func() { c.insist(late) })
		c.pause(3 * time.Millisecond)
	case tenure.JobKey != "" && way < 20:
		late.CompleteJob = true
		c.do(late)
	case tenure.JobKey != "" && way < 30:
		release.CompleteJob = true
	}
	if !late.Slow || c.chance(2) {
		c.do(release)
		c.read(tenure.Name)
	}
	if c.chance(3) {
		c.instance = c.anyInstance()
		c.do(c.under(tenure, pick(c.world, history.Renew, history.Check, history.Write)))
	}
	if c.past.Request != "" && c.chance(3) {
		c.do(c.past)
	}
}

func (c *client) operate() { c.operateOn(c.name()) }

// operateOn looks at a lease, and sometimes revokes it, hands it over or purges it.
func (c *client) operateOn(name string) {
	c.pause(400 * time.Millisecond)
	seen := c.do(request{Call: history.Call{Kind: history.Get, Name: name}})
	switch {
	case seen.Generation != 0 && c.chance(25):
		revoke := c.under(seen, history.Revoke)
		revoke.Force = c.chance(2)
		c.do(revoke)
		c.read(seen.Name)
	case seen.Generation != 0 && c.chance(10):
		c.handOver(seen)
	case seen.Generation == 0:
		c.do(c.under(seen, history.Purge))
	}
}

// read counts a lease's writes behind the service's back.
func (c *client) read(name string) int {
	now := c.clock.Now()
	count := len(c.database.List(ledgers, name))
	c.History.Calls = append(c.History.Calls, history.Call{
		Worker: c.number, Kind: history.Read, Name: name, Count: count, Sent: now, Answered: now, Outcome: history.Done,
	})
	return count
}
