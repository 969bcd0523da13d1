package coordinator

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Runtime is the clock and the scheduler. The simulation has its own.
type Runtime interface {
	// Now never goes back.
	Now() time.Time
	// Go starts work beside its caller.
	Go(work func())
	// AfterFunc is time.AfterFunc.
	AfterFunc(delay time.Duration, work func()) (cancel func() bool)
	// Sleep returns early if ctx ends.
	Sleep(ctx context.Context, duration time.Duration)
}

// maxIdle is more goroutines than are usually between transactions at once.
const maxIdle = 8

// System is Go's own runtime. It keeps goroutines from one piece of work to the next,
// because growing a new stack to the depth of MongoDB's driver slows each commit.
type System struct {
	idle    chan func()
	spare   *semaphore.Weighted
	running sync.WaitGroup
}

// NewSystem makes a runtime that must be closed.
func NewSystem() *System {
	return &System{idle: make(chan func()), spare: semaphore.NewWeighted(maxIdle)}
}

// Close waits for the goroutines. Nothing may call Go any more.
func (s *System) Close() {
	close(s.idle)
	s.running.Wait()
}

// Now implements Runtime.
func (*System) Now() time.Time { return time.Now() }

// Go implements Runtime.
func (s *System) Go(work func()) {
	select {
	case s.idle <- work:
	default:
		s.running.Go(func() { s.serve(work) })
	}
}

func (s *System) serve(work func()) {
	for work != nil {
		work()
		if !s.spare.TryAcquire(1) {
			return
		}
		work = <-s.idle
		s.spare.Release(1)
	}
}

// AfterFunc implements Runtime.
func (*System) AfterFunc(delay time.Duration, work func()) func() bool {
	return time.AfterFunc(delay, work).Stop
}

// Sleep implements Runtime.
func (*System) Sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
