// Package coordinator runs the rules against the store for one instance.
//
// It mirrors the live leases from the change stream, times their countdowns on
// the monotonic clock, keeps this instance's waiters, and commits commands in
// groups. The mirror only saves reads and says when to act: every answer comes
// from a committed transaction that read the lease or swapped it, so a stale
// mirror costs a retry and never a wrong answer.
//
// One mutex guards all of it. Nothing waits for MongoDB while holding it.
package coordinator

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxCommands is about what commits within a second or two. Renewals have a
	// bound of their own, so that no other load can shut them out.
	maxCommands = 10000
	maxRenewals = 20000
	// maxWaiting bounds the Acquire calls that may wait, over all leases.
	maxWaiting = 50000
	busyPause  = 250 * time.Millisecond
)

// Coordinator serves one instance's lease commands.
type Coordinator struct {
	store     *store.Store
	hub       *watch.Hub
	telemetry *telemetry.Recorder
	instance  string
	// offset keeps instances from all expiring the same lease at the same moment.
	offset time.Duration

	commands, renewals, waiting *semaphore.Weighted
	// retries bounds the transactions that run outside the lanes.
	retries *semaphore.Weighted
	running sync.WaitGroup

	mutex              sync.Mutex
	entries            map[string]*entry
	main, side, ending *lane
	contact            contact
	// refusal, once set, is the answer to every Acquire that would wait.
	refusal error
}

// command is one rule on its way to the store. All fields are under the mutex.
type command struct {
	rule lease.Command
	// ctx and done are nil for the coordinator's own commands.
	ctx     context.Context
	done    chan struct{}
	outcome lease.Outcome
	err     error

	answered, abandoned bool
	// timed marks the one command that an entry's timer may have outstanding.
	timed bool
}

// New makes a coordinator. It answers nothing until Run.
func New(source *store.Store, hub *watch.Hub, recorder *telemetry.Recorder) *Coordinator {
	return &Coordinator{
		store: source, hub: hub, telemetry: recorder, instance: source.Instance(), offset: rand.N(maxOffset),
		commands: semaphore.NewWeighted(maxCommands), renewals: semaphore.NewWeighted(maxRenewals),
		waiting: semaphore.NewWeighted(maxWaiting), retries: semaphore.NewWeighted(maxRetries),
		entries: map[string]*entry{}, contact: contact{elections: source.Elections()},
		main: newLane("leases"), side: newLane("leases-side"), ending: newLane("endings"),
	}
}

// Run works until ctx ends. Calls must have returned by then.
func (c *Coordinator) Run(ctx context.Context) {
	for _, lane := range []*lane{c.main, c.side, c.ending} {
		c.running.Go(func() { c.runLane(ctx, lane) })
	}
	c.running.Go(func() { c.follow(ctx) })
	c.running.Go(func() { c.supervise(ctx) })
	c.running.Wait()

	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, e := range c.entries {
		c.evict(e)
	}
}

// Do commits one command and returns its outcome. An error leaves it unknown
// whether the command took effect, unless the error is OVERLOADED.
func (c *Coordinator) Do(ctx context.Context, name string, rule lease.Command) (lease.Outcome, error) {
	bound := c.commands
	if isRenewal(rule) {
		bound = c.renewals
	}
	if !bound.TryAcquire(1) {
		return lease.Outcome{}, wire.Busy("requests in progress", busyPause)
	}
	defer bound.Release(1)
	return c.await(name, c.submit(ctx, name, rule), nil)
}

func (c *Coordinator) submit(ctx context.Context, name string, rule lease.Command) *command {
	submitted := &command{rule: rule, ctx: ctx, done: make(chan struct{})}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.enqueue(c.entry(name), submitted)
	return submitted
}

// await waits for the answer. When waitOver fires, an Acquire stops waiting for the lease.
func (c *Coordinator) await(name string, submitted *command, waitOver <-chan time.Time) (lease.Outcome, error) {
	for {
		select {
		case <-submitted.done:
			return submitted.outcome, submitted.err
		case <-waitOver:
			c.stopWaiting(name, submitted)
		case <-submitted.ctx.Done():
			c.abandon(name, submitted)
			return lease.Outcome{}, submitted.ctx.Err()
		}
	}
}

func (cmd *command) answer(outcome lease.Outcome, err error) {
	cmd.outcome, cmd.err, cmd.answered = outcome, err, true
	if cmd.done != nil {
		close(cmd.done)
	}
}

func isRenewal(rule lease.Command) bool {
	_, renewal := rule.(lease.Renew)
	return renewal
}

// Fence is what the mirror knows of a tenure's fence. It is a hint: the fence
// itself decides.
type Fence struct {
	Tenure lease.Tenure
	Open   bool
	// Draining asks writers to hold back, because the tenure is being ended.
	Draining bool
}

// Fence looks a tenure up in the mirror.
func (c *Coordinator) Fence(name string, generation int64) Fence {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	e := c.entries[name]
	if e == nil || !e.state.Current(generation) {
		return Fence{}
	}
	return Fence{Tenure: e.state.Tenure, Open: e.state.FenceOpen, Draining: e.state.Drains > 0 && time.Since(e.drainSeen) < drainTime}
}

// TimeLeft estimates how much of a state's countdown remains.
func (c *Coordinator) TimeLeft(state *lease.State) time.Duration {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return max(state.Countdown().Length-c.entries[state.Name].elapsed(state, time.Now()), 0)
}
