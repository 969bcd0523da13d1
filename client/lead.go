package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// longestStandDown bounds the pause after a loss, which lets a healthier
	// process get ahead in the queue.
	longestStandDown = time.Second
	// shortestRelease is the time given to the release of a tenure that is past its
	// deadline, and so has probably lapsed.
	shortestRelease = time.Second
)

// Lead waits for the lease, runs work while holding it, releases it and returns
// work's result. If the tenure is lost before work returns, that result is dropped
// and Lead stands for the lease again, so work must be able to resume.
//
// The context given to work ends when the tenure is lost or ctx ends, and
// [context.Cause] says which. After ctx ends the lease is renewed until work
// returns, however long its clean-up takes.
//
// With a [JobKey], returning nil completes the job, so work that was interrupted
// must return an error. If the job is complete already, Lead returns
// [ErrJobCompleted] without running work.
func (c *Client) Lead(ctx context.Context, name string, work func(context.Context, *Lease) error, options ...LeaseOption) error {
	settings, err := c.settings(name, Forever, options)
	if err != nil {
		return err
	}
	if work == nil {
		return translate(wire.InvalidField("work", "is required"))
	}
	return c.lead(ctx, name, work, settings)
}

func (c *Client) lead(ctx context.Context, name string, work func(context.Context, *Lease) error, settings *leaseSettings) error {
	c.telemetry.count(name, 1, 0)
	defer c.telemetry.count(name, -1, 0)
	for {
		lease, err := c.acquire(ctx, name, settings)
		if err != nil {
			return err
		}
		lost, err := lease.run(ctx, work)
		if !lost {
			return err
		}
		standDown := min(wire.RenewAfter(settings.ttl), longestStandDown)
		if !pause(ctx, standDown/2+rand.N(standDown/2)) {
			return ctx.Err()
		}
		again := *settings
		again.requestID = ""
		settings = &again
	}
}

// run does the work of one tenure and releases it, even if work panics.
func (l *Lease) run(ctx context.Context, work func(context.Context, *Lease) error) (lost bool, err error) {
	defer l.giveBack(ctx)

	workContext, stopWork := context.WithCancelCause(ctx)
	defer stopWork(nil)
	l.mutex.Lock()
	l.stopWork = stopWork
	cause := l.causeLocked()
	l.mutex.Unlock()
	if err = ctx.Err(); err == nil && cause == nil {
		err = work(workContext, l)
		cause = l.cause()
	}

	switch {
	case l.completed.Load() || errors.Is(cause, ErrReleased):
		return false, err
	case cause != nil:
		return errors.Is(cause, ErrLost), cause
	case err == nil && l.settings.jobKey != "":
		err = l.Complete(context.WithoutCancel(ctx))
		return errors.Is(err, ErrLost), err
	default:
		return false, err
	}
}

// giveBack releases the lease on a detached context, trying for as long as that
// could bring the successor forward.
func (l *Lease) giveBack(ctx context.Context) {
	l.mutex.Lock()
	left := time.Until(l.deadline)
	l.mutex.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(left, shortestRelease))
	defer cancel()
	// The work's result matters more than a release that only saves time.
	_ = l.Release(ctx)
}
