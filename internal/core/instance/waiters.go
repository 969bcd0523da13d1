package instance

import (
	"slices"

	"github.com/leasedhq/leased/internal/core/lease"
)

// An Acquire that has been given a place in the queue is parked. It is applied again
// whenever that could give a different outcome, until the outcome is final.

func (c *Command) acquire() *lease.Acquire {
	request, _ := c.Rule.(*lease.Acquire)
	return request
}

func (c *Command) waits() bool {
	request := c.acquire()
	return request != nil && request.Wait
}

// settle hands a committed outcome to its command.
func (m *Machine) settle(e *entry, c *Command, outcome lease.Outcome) {
	switch {
	case !outcome.Queued:
		m.answer(c, outcome, nil)
		if c.abandoned {
			m.handBack(e, c)
		}
	case c.abandoned:
		m.leaveQueue(e, c)
	case !c.waits():
		// Its wait ended during the transaction.
		e.pending = append(e.pending, c)
	case m.shuttingDown:
		m.dismiss(e, c, ErrShuttingDown)
	default:
		e.parked = append(e.parked, c)
	}
}

// wake applies again the parked requests that the entry's state concerns: the one
// with the offer, any whose place has gone or been passed over, any whose slot has
// been superseded, and any whose job the previous state's tenure was a try of.
func (m *Machine) wake(e *entry, previous *lease.State) {
	if len(e.parked) == 0 {
		return
	}
	places := presence{queue: e.state.Queue}
	endedJob := ""
	if previous.Phase == lease.Held && !e.state.Current(previous.Generation) {
		endedJob = previous.Tenure.JobKey
	}
	e.parked = slices.DeleteFunc(e.parked, func(c *Command) bool {
		request := c.acquire()
		offered := e.offer.seen == place{request.Key, m.instance}
		concerned := offered || !places.present(request.Key) || endedJob != "" && request.JobKey == endedJob || e.state.Schedule.Supersedes(request.Slot)
		if concerned {
			m.enqueue(e, c)
		}
		return concerned
	})
}

// presence says which keys have a present place. Requests are nearly always parked in the
// queue's order, so it walks the queue once, and builds a map only if that misses a key.
type presence struct {
	queue []lease.Waiter
	next  int
	byKey map[string]bool
}

func (p *presence) present(key string) bool {
	for p.next < len(p.queue) {
		waiter := &p.queue[p.next]
		p.next++
		if waiter.Key == key {
			return waiter.Present()
		}
	}
	if p.byKey == nil {
		p.byKey = make(map[string]bool, len(p.queue))
		for _, waiter := range p.queue {
			p.byKey[waiter.Key] = waiter.Present()
		}
	}
	return p.byKey[key]
}

// callers is the keys of the requests that wait here.
func (e *entry) callers() map[string]bool {
	commands := slices.Concat(e.parked, e.pending)
	if e.running != nil {
		commands = append(commands, e.running.commands...)
	}
	keys := map[string]bool{}
	for _, c := range commands {
		if request := c.acquire(); request != nil {
			keys[request.Key] = true
		}
	}
	return keys
}

// stopWaiting turns a request into one that tries once, which gives the final answer.
func (m *Machine) stopWaiting(e *entry, c *Command) {
	c.acquire().Wait = false
	if remove(&e.parked, c) {
		m.enqueue(e, c)
	}
}

// AbandonCommand says that a command's caller has gone, wherever the command has got to.
type AbandonCommand struct{ Command *Command }

func (a AbandonCommand) apply(m *Machine) {
	c := a.Command
	c.abandoned = true
	m.endCall(c)
	e := m.entries[c.Name]
	switch {
	case e == nil:
	case c.answered:
		m.handBack(e, c)
	case remove(&e.parked, c) || remove(&e.pending, c):
		m.leaveQueue(e, c)
		m.tidy(e)
	}
}

// handBack releases a grant whose caller has gone. One with a request id stays,
// because a retry may already have been told of it.
func (m *Machine) handBack(e *entry, c *Command) {
	request := c.acquire()
	if request != nil && request.Digest == nil && c.granted != 0 {
		if c.seat != 0 {
			e = m.entry(lease.SeatName(e.name, c.seat))
		}
		m.enqueue(e, &Command{Rule: lease.Release{Generation: c.granted, By: "leased"}})
	}
}

// leaveQueue gives up the place of a caller that has gone, unless its retry is already here.
func (m *Machine) leaveQueue(e *entry, c *Command) {
	request := c.acquire()
	if request == nil || c.Wait == 0 {
		return
	}
	retry := func(other *Command) bool { return other.acquire() != nil && other.acquire().Key == request.Key }
	if !slices.ContainsFunc(e.parked, retry) && !slices.ContainsFunc(e.pending, retry) {
		m.enqueue(e, &Command{Rule: lease.Leave{Key: request.Key, Instance: m.instance}})
	}
}

// dismiss ends a command without an outcome. A place that it took, or was to give up,
// may then be present with no caller, so the timer withdraws it.
func (m *Machine) dismiss(e *entry, c *Command, err error) {
	m.answer(c, lease.Outcome{}, err)
	if c.concernsPlace() && e.lostAt.IsZero() {
		e.lostAt = m.now
	}
}

func (c *Command) concernsPlace() bool {
	switch c.Rule.(type) {
	case lease.Leave, lease.Withdraw:
		return true
	default:
		return c.Wait > 0
	}
}

// ShutDown sends the waiters, present and future, to another instance. Their places
// stay in the queues for them to take back.
type ShutDown struct{}

func (ShutDown) apply(m *Machine) {
	m.shuttingDown = true
	m.dismissWaiters(ErrShuttingDown)
}

func (m *Machine) dismissWaiters(err error) {
	if m.admitted.waiting == 0 {
		return
	}
	for _, e := range m.entriesWhere(func(e *entry) bool { return len(e.parked) > 0 }) {
		for _, c := range e.parked {
			m.dismiss(e, c, err)
		}
		e.parked = nil
		m.arm(e)
	}
}

// remove reports whether the item was there.
func remove[T comparable](items *[]T, item T) bool {
	index := slices.Index(*items, item)
	if index >= 0 {
		*items = slices.Delete(*items, index, index+1)
	}
	return index >= 0
}
