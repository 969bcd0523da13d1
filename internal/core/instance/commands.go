package instance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
)

const (
	// maxCommands is about what commits within a second or two. Renewals have a
	// bound of their own, so that no other load can shut them out.
	maxCommands = 10000
	maxRenewals = 20000
	// maxWaiting bounds the Acquire calls that may wait, over all leases.
	maxWaiting = 50000
	// retryAfter is what a caller past one of those bounds is told to wait.
	retryAfter = 250 * time.Millisecond

	// A group takes 256 leases, and four times as many that only renew: they cost
	// least, and after an outage all are due.
	commandCapacity = 1024
	commandWeight   = 4
	// commandPlaces lets a lane go on starting groups while each commit waits seconds for a majority.
	commandPlaces = 24
	// maxGiveWay bounds how long contended leases give way to the shared lane.
	maxGiveWay = 50 * time.Millisecond

	// maxShare bounds a lease's commands in one transaction, and so the events that its document carries.
	maxShare = 128
	// joinDelay is how long joining a queue waits to share another command's commit.
	// With others ahead it loses nothing by that, while a commit of its own would
	// hold up the next hand-off.
	joinDelay = 5 * time.Millisecond
)

func newCommandEngine(random *rand.Rand) *batch.Engine[*entry] {
	return batch.New[*entry](batch.Config{Places: commandPlaces, Capacity: commandCapacity, GiveWay: maxGiveWay, Random: random})
}

// Command is the input of one rule, on its way to the store. It gets one Answer
// unless it is abandoned.
type Command struct {
	Name string
	// Rule is a *lease.Acquire, whose Instance and Wait the machine sets, or any other rule by value.
	Rule lease.Command
	// Wait is how long an Acquire may stay in the queue.
	Wait time.Duration
	// Caller comes back in the Answer. It is nil for the machine's own commands.
	Caller any

	// timed marks a command of the entry's timer.
	timed bool
	// then, if set, takes the answer of a command that is one step of another call.
	then func(lease.Outcome, error)
	// count is the member of admitted that includes this call, until it has ended.
	count     *int
	waitTimer timer
	// granted is the generation that an Acquire was answered with, and seat is its seat, if any.
	granted             int64
	seat                int32
	answered, abandoned bool
}

// admitted counts the calls in progress.
type admitted struct{ commands, renewals, waiting int }

// backlog is a lease's commands that wait for a transaction. The engine queues the
// lease and not each command, since a lease has one transaction at a time.
type backlog struct {
	pending []*Command
	// entered is the lease's request in the engine. Its Value is nil while there is none.
	entered batch.Request[*entry]
	// running is the lease's part of a transaction, while it has one.
	running   *share
	joinTimer timer
	blockage  blockage
}

func (c *Command) apply(m *Machine) {
	if request := c.acquire(); request != nil {
		request.Instance = m.instance
		request.Wait = c.Wait > 0
	}
	count, limit, overloaded := m.bound(c)
	if *count >= limit {
		m.answer(c, lease.Outcome{}, new(overloaded))
		return
	}
	*count++
	c.count = count

	e := m.entry(c.Name)
	if c.waits() {
		c.waitTimer.fire = func() { m.stopWaiting(e, c) }
		// A longer wait would overflow the monotonic clock.
		m.timers.set(&c.waitTimer, m.now.Add(min(c.Wait, 100*365*24*time.Hour)))
	}
	m.enqueue(e, c)
}

// bound is the count that a call belongs to, its limit, and the error past that.
func (m *Machine) bound(c *Command) (count *int, limit int, overloaded Overloaded) {
	_, joins := c.Rule.(lease.Join)
	switch {
	case joins:
		// The rest is kept for the bundles themselves.
		return &m.admitted.renewals, maxRenewals / 2, Overloaded{"requests in progress", retryAfter}
	case c.renews():
		return &m.admitted.renewals, maxRenewals, Overloaded{"requests in progress", retryAfter}
	case c.waits():
		return &m.admitted.waiting, maxWaiting, Overloaded{"waiters on this instance", time.Second}
	default:
		return &m.admitted.commands, maxCommands, Overloaded{"requests in progress", retryAfter}
	}
}

func (c *Command) renews() bool {
	switch c.Rule.(type) {
	case lease.Renew, lease.Join, lease.OpenBundle, lease.RenewBundle:
		return true
	default:
		return false
	}
}

func (m *Machine) answer(c *Command, outcome lease.Outcome, err error) {
	switch {
	case c.then != nil:
		c.then(outcome, err)
	case c.Caller != nil && !c.abandoned:
		m.effects.Answers = append(m.effects.Answers, Answer{Caller: c.Caller, Outcome: outcome, Err: err})
	}
	c.answered = true
	c.granted = outcome.Tenure.Generation
	c.seat = outcome.Tenure.Seat
	m.endCall(c)
}

func (m *Machine) endCall(c *Command) {
	m.timers.stop(&c.waitTimer)
	if c.count != nil {
		*c.count--
		c.count = nil
	}
}

func (m *Machine) enqueue(e *entry, c *Command) {
	e.pending = append(e.pending, c)
	m.schedule(e, c)
}

// schedule sees to it that the entry's pending commands get a transaction.
func (m *Machine) schedule(e *entry, added ...*Command) {
	if e.running != nil || len(added) == 0 {
		return
	}
	onlyJoins := !slices.ContainsFunc(added, func(c *Command) bool { return !c.waits() })
	switch {
	case !onlyJoins || e.state.Phase != lease.Held || len(e.state.Queue) == 0:
		m.enter(e, added...)
	case e.entered.Value == nil && !e.joinTimer.running():
		m.timers.set(&e.joinTimer, m.now.Add(joinDelay))
	}
}

// enter puts the lease in the engine, or moves it if the added commands call for that.
func (m *Machine) enter(e *entry, added ...*Command) {
	m.timers.stop(&e.joinTimer)
	request := m.requestFor(e, added)
	if request == e.entered {
		return
	}
	m.leaveEngine(e)
	e.entered = request
	m.commands.Add(request)
}

func (m *Machine) leaveEngine(e *entry) {
	if e.entered.Value != nil {
		m.commands.Remove(m.now, e.name, e)
		e.entered = batch.Request[*entry]{}
	}
}

// requestFor keeps out of the shared lane what is likely to conflict: a lease that
// other instances change, a timed command, which they may also be sending, and an end
// that must take the fence from writers.
func (m *Machine) requestFor(e *entry, added []*Command) batch.Request[*entry] {
	request := e.entered
	request.Value = e
	request.Lease = e.name
	request.Risky = request.Risky || e.contended(m.now)
	request.Weight = max(request.Weight, 1)
	for _, c := range added {
		request.Urgent = request.Urgent || c.renews() || c.timed
		request.Risky = request.Risky || c.timed
		switch c.Rule.(type) {
		case lease.Renew:
			continue
		case lease.Release, lease.Revoke:
			request.Risky = request.Risky || e.state.FenceOpen
		}
		request.Weight = commandWeight
	}
	return request
}

// take removes the commands for one transaction. Renewals go first, which lets them
// beat an expiry that has not committed, but leave a quarter of the room to the rest,
// which keep their order.
func (b *backlog) take() []*Command {
	renewals := b.takeWhere(maxShare-min(b.others(), maxShare/4), (*Command).renews)
	others := b.takeWhere(maxShare-len(renewals), func(c *Command) bool { return !c.renews() })
	return append(renewals, others...)
}

func (b *backlog) others() (count int) {
	for _, c := range b.pending {
		if !c.renews() {
			count++
		}
	}
	return count
}

func (b *backlog) takeWhere(limit int, wanted func(*Command) bool) (taken []*Command) {
	b.pending = slices.DeleteFunc(b.pending, func(c *Command) bool {
		if len(taken) == limit || !wanted(c) {
			return false
		}
		taken = append(taken, c)
		return true
	})
	return taken
}
