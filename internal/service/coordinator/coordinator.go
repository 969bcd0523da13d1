// Package coordinator drives an instance's state machine. It owns what package instance
// must do without: the clock, goroutines, transactions and the change stream.
//
// It decides nothing. Each call, notice, timer and finished transaction becomes one
// step of the machine, and the step's effects are carried out. One mutex guards the
// machine, and nothing waits for the store while holding it.
package coordinator

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// Config is what a coordinator works with.
type Config struct {
	Store     store.Store
	Hub       *watch.Hub
	Telemetry *telemetry.Recorder
	Runtime   Runtime
	Random    *rand.Rand
}

// Coordinator serves one instance's lease commands and fenced writes.
type Coordinator struct {
	store     store.Store
	hub       *watch.Hub
	telemetry *telemetry.Recorder
	runtime   Runtime

	// life ends with Stop, and running is the goroutines that Stop waits for.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mutex   sync.Mutex
	machine *instance.Machine
	// tickAt is when the next tick is due, and cancelTick stops it.
	tickAt     time.Time
	cancelTick func() bool
	// closeStream ends the change stream, which is then opened again.
	closeStream context.CancelFunc
	// wasReady and everReady are as of the latest tick.
	wasReady, everReady bool
}

// Start makes a coordinator that works until Stop. It is not Ready at first.
func Start(config Config) *Coordinator {
	c := &Coordinator{
		store: config.Store, hub: config.Hub, telemetry: config.Telemetry, runtime: config.Runtime,
		machine:     instance.New(instance.Config{Instance: config.Store.Instance(), WriteTime: wire.MaxWriteTime, Random: config.Random}),
		cancelTick:  func() bool { return false },
		closeStream: func() {},
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.tick()
	c.start(c.follow)
	return c
}

// Stop waits for the coordinator's goroutines. Calls must have returned.
func (c *Coordinator) Stop() {
	c.mutex.Lock()
	c.end()
	c.cancelTick()
	c.mutex.Unlock()
	c.running.Wait()
}

// ShutDown sends the waiters, present and future, to another instance.
func (c *Coordinator) ShutDown() { c.step(instance.ShutDown{}, nil) }

// Ready reports whether this instance can write to the store and read its changes.
func (c *Coordinator) Ready() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.machine.Ready(c.runtime.Now())
}

// TimeLeft estimates how much of a state's countdown remains.
func (c *Coordinator) TimeLeft(state *lease.State) time.Duration {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.machine.TimeLeft(c.runtime.Now(), state)
}

// RenewedAt is when a state's tenure was last renewed, by itself or with its bundle.
func (c *Coordinator) RenewedAt(state *lease.State) time.Time {
	if state.InBundle() == "" {
		return state.Tenure.RenewedAt
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.machine.RenewedAt(state)
}

// Standing looks a tenure up in the mirror.
func (c *Coordinator) Standing(name string, generation int64) instance.Standing {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.machine.Standing(c.runtime.Now(), name, generation)
}

// step runs the machine once. If the input ends a transaction, ended describes it.
func (c *Coordinator) step(input instance.Input, ended *telemetry.Transaction) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := c.runtime.Now()
	effects := c.machine.Step(now, input)
	if c.life.Err() != nil {
		return
	}
	for _, group := range effects.WriteGroups {
		c.start(func() { c.commitWrites(group) })
	}
	for _, group := range effects.CommandGroups {
		c.start(func() { c.commitCommands(group) })
	}
	for _, answer := range effects.Answers {
		answer.Caller.(Receiver)(Answer{Answer: answer, transaction: ended})
	}
	for _, ending := range effects.Unblock {
		c.store.Unblock(ending)
	}
	if effects.Reopen {
		c.closeStream()
	}
	_, ticked := input.(instance.Tick)
	if ticked || effects.Deadline.Before(c.tickAt) {
		c.cancelTick()
		c.tickAt = effects.Deadline
		c.cancelTick = c.runtime.AfterFunc(effects.Deadline.Sub(now), c.tick)
	}
}

func (c *Coordinator) start(work func()) {
	c.running.Add(1)
	c.runtime.Go(func() {
		defer c.running.Done()
		work()
	})
}

func (c *Coordinator) tick() {
	c.step(instance.Tick{Elections: c.store.Elections(), Latency: c.store.Latency()}, nil)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	ready := c.machine.Ready(c.runtime.Now())
	switch {
	case !c.everReady || c.life.Err() != nil:
	case ready && !c.wasReady:
		c.telemetry.Logger.Info("regained MongoDB")
	case !ready:
		if c.wasReady {
			c.telemetry.Logger.Error("lost MongoDB: this instance cannot write to it or read its changes")
		}
		// Like the waiters, the watchers are better off with another instance.
		c.hub.Interrupt(wire.Unavailable(instance.ErrLostContact.Error()))
	}
	c.wasReady = ready
	c.everReady = c.everReady || ready
}
