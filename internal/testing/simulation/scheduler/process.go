package scheduler

import (
	"context"
	"time"
)

type state int

const (
	running state = iota
	frozen
	killed
)

// Process has a clock of its own, and can be frozen or killed. It is a coordinator.Runtime.
type Process struct {
	scheduler *Scheduler
	origin    time.Time
	rate      float64
	state     state
	// overdue came due while it was frozen.
	overdue []*event
}

// Start makes a process whose clock is off by skew at first, and runs at a rate of the true time.
func (s *Scheduler) Start(rate float64, skew time.Duration) *Process {
	return &Process{scheduler: s, rate: rate, origin: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(skew)}
}

// Now reads the process's clock, which goes on while it is frozen.
func (p *Process) Now() time.Time {
	return p.origin.Add(time.Duration(float64(p.scheduler.now) * p.rate))
}

// trueTime rounds up, so that nothing comes due early by the process's clock.
func (p *Process) trueTime(duration time.Duration) time.Duration {
	return time.Duration(float64(duration)/p.rate) + 2
}

// Go starts a task, which may wait.
func (p *Process) Go(work func()) {
	t := p.scheduler.idleTask()
	t.work = work
	t.wake.process = p
	p.scheduler.set(&t.wake, 0)
}

// AfterFunc does some work, which must not wait.
func (p *Process) AfterFunc(delay time.Duration, work func()) (cancel func() bool) {
	cancelled := false
	due := &event{process: p, work: func() {
		if !cancelled {
			work()
		}
	}}
	p.scheduler.set(due, p.trueTime(delay))
	return func() bool {
		cancelled = true
		return p.scheduler.stop(due)
	}
}

// Sleep is Pause, unless the context has ended. An end during the pause does not shorten it.
func (p *Process) Sleep(ctx context.Context, duration time.Duration) {
	if ctx.Err() == nil {
		p.Pause(duration)
	}
}

// Pause lets others run for a time. Only a task of this process may call it.
func (p *Process) Pause(duration time.Duration) {
	t := p.scheduler.current
	p.scheduler.set(&t.wake, p.trueTime(duration))
	t.pause()
}

// Freeze holds back all of the process's work until Thaw.
func (p *Process) Freeze() { p.state = frozen }

// Thaw lets a frozen process catch up.
func (p *Process) Thaw() {
	p.state = running
	for _, due := range p.overdue {
		p.scheduler.set(due, 0)
	}
	p.overdue = nil
}

// Kill ends the process without letting it clean up.
func (p *Process) Kill() { p.state = killed }

// Killed reports whether Kill has been called.
func (p *Process) Killed() bool { return p.state == killed }

// Signal ends one task's wait early. It remembers nothing while no task waits.
type Signal struct{ waiter *task }

// Wait is Pause until the signal is raised, but no longer than a limit.
func (p *Process) Wait(signal *Signal, limit time.Duration) {
	signal.waiter = p.scheduler.current
	p.Pause(limit)
	signal.waiter = nil
}

// Raise ends the wait, if there is one.
func (s *Signal) Raise() {
	if s.waiter == nil {
		return
	}
	wake := &s.waiter.wake
	s.waiter = nil
	if scheduler := wake.process.scheduler; scheduler.stop(wake) {
		scheduler.set(wake, 0)
	}
}
