package coordinator

import (
	"context"
	"time"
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

// System is Go's own runtime.
type System struct{}

// Now implements Runtime.
func (System) Now() time.Time { return time.Now() }

// Go implements Runtime.
func (System) Go(work func()) { go work() }

// AfterFunc implements Runtime.
func (System) AfterFunc(delay time.Duration, work func()) func() bool {
	return time.AfterFunc(delay, work).Stop
}

// Sleep implements Runtime.
func (System) Sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
