package coordinator

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/wire"
)

// Acquire is Do for a request that may wait in the lease's queue. It fills in the
// request's Instance and Wait, and its Key if it has no request id.
//
// A queued request is parked here, and applied again whenever that could give a
// different outcome, until the outcome is final.
func (c *Coordinator) Acquire(ctx context.Context, name string, request lease.Acquire, wait time.Duration) (lease.Outcome, error) {
	request.Instance, request.Wait = c.instance, wait > 0
	if request.Digest == nil {
		request.Key = rand.Text()
	}
	if !request.Wait {
		return c.Do(ctx, name, &request)
	}
	if !c.waiting.TryAcquire(1) {
		return lease.Outcome{}, wire.Busy("waiters on this instance", time.Second)
	}
	defer c.waiting.Release(1)
	c.telemetry.Waiters.Add(ctx, 1)
	defer c.telemetry.Waiters.Add(ctx, -1)
	waitOver := time.NewTimer(wait)
	defer waitOver.Stop()
	return c.await(name, c.submit(ctx, name, &request), waitOver.C)
}

// Drain sends the waiters, present and future, to another instance. Their places
// stay in the queues for them to take back.
func (c *Coordinator) Drain() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.refusal = wire.Unavailable("this instance is shutting down")
	c.dismissWaiters(c.refusal)
}

func (c *Coordinator) dismissWaiters(err error) {
	for _, e := range c.entries {
		for _, parked := range e.parked {
			parked.answer(lease.Outcome{}, err)
		}
		e.parked = nil
	}
}

func (cmd *command) acquire() *lease.Acquire {
	request, _ := cmd.rule.(*lease.Acquire)
	return request
}

// settle hands a committed outcome to its command.
func (c *Coordinator) settle(e *entry, cmd *command, outcome lease.Outcome) {
	switch {
	case cmd.abandoned:
		c.cleanUp(e, cmd, outcome)
	case !outcome.Queued:
		cmd.answer(outcome, nil)
	case !cmd.acquire().Wait:
		e.pending = append(e.pending, cmd)
	case c.refusal != nil:
		cmd.answer(lease.Outcome{}, c.refusal)
	default:
		e.parked = append(e.parked, cmd)
	}
}

// wake applies again the parked requests that the entry's state concerns: the one
// with the offer, any whose place has gone or been passed over, and any whose
// job the previous state's tenure may have completed.
func (c *Coordinator) wake(e *entry, previous *lease.State) {
	if len(e.parked) == 0 {
		return
	}
	present := make(map[string]bool, len(e.state.Queue))
	for _, waiter := range e.state.Queue {
		present[waiter.Key] = waiter.Present()
	}
	endedJob := ""
	if previous.Phase == lease.Held && !e.state.Current(previous.Generation) {
		endedJob = previous.Tenure.JobKey
	}
	e.parked = slices.DeleteFunc(e.parked, func(cmd *command) bool {
		request := cmd.acquire()
		concerned := !present[request.Key] || e.offer == c.placeOf(request) || endedJob != "" && request.JobKey == endedJob
		if concerned {
			c.enqueue(e, cmd)
		}
		return concerned
	})
}

func (c *Coordinator) placeOf(request *lease.Acquire) lease.Leave {
	return lease.Leave{Key: request.Key, Instance: c.instance}
}

// callers is the keys of the requests that wait here.
func (e *entry) callers() map[string]bool {
	keys := map[string]bool{}
	for _, cmd := range slices.Concat(e.parked, e.pending) {
		if request := cmd.acquire(); request != nil {
			keys[request.Key] = true
		}
	}
	return keys
}

// unpark removes the first parked request that matches, and returns it or nil.
func (e *entry) unpark(matches func(*command) bool) *command {
	i := slices.IndexFunc(e.parked, matches)
	if i < 0 {
		return nil
	}
	cmd := e.parked[i]
	e.parked = slices.Delete(e.parked, i, i+1)
	return cmd
}

// stopWaiting turns a request into one that tries once, which gives the final answer.
func (c *Coordinator) stopWaiting(name string, cmd *command) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	cmd.acquire().Wait = false
	if e := c.entries[name]; e != nil && e.unpark(func(parked *command) bool { return parked == cmd }) != nil {
		c.enqueue(e, cmd)
	}
}

// abandon is for a command whose caller has gone, wherever the command has got to.
func (c *Coordinator) abandon(name string, cmd *command) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	cmd.abandoned = true
	e := c.entries[name]
	switch {
	case e == nil:
	case cmd.answered:
		c.cleanUp(e, cmd, cmd.outcome)
	case e.unpark(func(parked *command) bool { return parked == cmd }) != nil:
		c.cleanUp(e, cmd, lease.Outcome{Queued: true})
	case slices.Contains(e.pending, cmd):
		e.pending = slices.DeleteFunc(e.pending, func(pending *command) bool { return pending == cmd })
		c.cleanUp(e, cmd, lease.Outcome{Queued: cmd.acquire() != nil && cmd.acquire().Wait})
		c.arm(e, time.Now())
	}
}

// cleanUp undoes what an Acquire got for a caller that has gone. A grant with a
// request id stays, because a retry may already have been told of it.
func (c *Coordinator) cleanUp(e *entry, cmd *command, outcome lease.Outcome) {
	request := cmd.acquire()
	if request == nil {
		return
	}
	retried := func(other *command) bool { return other.acquire() != nil && other.acquire().Key == request.Key }
	switch {
	case outcome.Queued && !slices.ContainsFunc(e.parked, retried) && !slices.ContainsFunc(e.pending, retried):
		c.enqueue(e, &command{rule: c.placeOf(request)})
	case outcome.Tenure.Generation != 0 && request.Digest == nil:
		c.enqueue(e, &command{rule: lease.Release{Generation: outcome.Tenure.Generation, By: "leased"}})
	}
}
