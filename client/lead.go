package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// The pause after a loss lets a healthier process get ahead in the queue. It
	// doubles with each loss, so that work which always outlasts its lease does not
	// spin, and starts afresh after a tenure that was steady.
	firstBackoff   = 500 * time.Millisecond
	longestBackoff = 30 * time.Second
	steadyTenure   = time.Minute

	// shortestRelease is how long Lead waits for the release of a tenure that is past its deadline.
	shortestRelease = time.Second
)

// Lead waits for the lease, runs work while holding it, releases it and returns
// work's result. If the tenure is lost before work returns, Lead logs the loss
// and work's error, backs off and stands for the lease again, so work must be able
// to resume. It sits out outages, a disabled lease and, unless given a [Wait], a
// ban, and logs each. See [Logger].
//
// The context given to work ends when the tenure is lost or ctx ends, and
// [context.Cause] says which. After ctx ends the lease is renewed until work
// returns, however long its clean-up takes.
//
// An operator's handover ends that context too, with [ErrHandover]. As after ctx ends, the
// lease stays good until work returns, and a job stays open. Lead then releases the
// lease, and stands again at the back of the queue.
//
// With a [JobKey], returning nil completes the job, unless ctx has ended: then
// the job stays open and Lead returns ctx's error. If the job is complete already,
// Lead returns [ErrJobCompleted] without running work. [OncePer] makes the key from the clock.
//
// A release that gets no answer goes on in the background until the client is closed.
//
// The lease's history shows how work ended, with the text of its error.
func (c *Client) Lead(ctx context.Context, name string, work func(context.Context, *Lease) error, options ...LeaseOption) error {
	settings, err := c.settings(name, Forever, options)
	if err != nil {
		return err
	}
	if work == nil {
		return translate(wire.InvalidField("work", "is required"))
	}
	return c.lead(ctx, name, work, *settings)
}

func (c *Client) lead(ctx context.Context, name string, work func(context.Context, *Lease) error, settings leaseSettings) error {
	c.telemetry.count(name, 1, 0)
	defer c.telemetry.count(name, -1, 0)
	settings.sitOutBans = settings.wait == Forever
	for backoff := firstBackoff; ; {
		logged := settings
		logged.onStatus = c.logStatus(ctx, name, settings.onStatus)
		lease, err := c.acquire(ctx, name, &logged)
		if err != nil {
			return err
		}
		again, err := lease.run(ctx, work)
		if !again {
			return err
		}
		settings.requestID = ""
		if errors.Is(err, ErrHandover) {
			c.logger.InfoContext(ctx, "the lease was handed over", "lease", name, "generation", lease.generation)
			continue
		}
		lease.warn(ctx, "the lease was lost", err)
		if time.Since(lease.granted) >= steadyTenure {
			backoff = firstBackoff
		}
		if !pause(ctx, jitter(backoff)) {
			return ctx.Err()
		}
		backoff = min(2*backoff, longestBackoff)
	}
}

// logStatus returns the OnStatus of one wait. It logs each outage, and each of an
// operator's reasons once, and then calls report.
func (c *Client) logStatus(ctx context.Context, name string, report func(Status, error)) func(Status, error) {
	said := map[string]bool{}
	return func(status Status, err error) {
		if err != nil && !said[err.Error()] {
			said[err.Error()] = status == Disabled
			c.logger.WarnContext(ctx, "still waiting for the lease", "lease", name, "error", err)
		}
		if report != nil {
			report(status, err)
		}
	}
}

func (l *Lease) warn(ctx context.Context, message string, err error) {
	l.client.logger.WarnContext(ctx, message, "lease", l.name, "generation", l.generation, "error", err)
}

// drop logs an error of the work that no caller will be given. ctx is the work's.
func (l *Lease) drop(ctx context.Context, err error) {
	if err != nil && !isInterruption(ctx, err) {
		l.warn(ctx, "the work failed after it was told to stop", err)
	}
}

// run does the work of one tenure and releases it, even if work panics. It reports
// whether a loss or a handover cut the work short, and err then says which.
func (l *Lease) run(ctx context.Context, work func(context.Context, *Lease) error) (again bool, err error) {
	defer l.releaseAfterWork(ctx)
	// This is the first report only if work never returns.
	defer l.Report(&leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_FAILED, Error: "the work panicked"})

	workContext, stopWork := context.WithCancelCause(ctx)
	defer stopWork(nil)
	l.onStop(stopWork)
	cause := l.cause()
	err = workContext.Err()
	if err == nil && cause == nil {
		err = work(workContext, l)
		cause = l.cause()
	}
	stop := context.Cause(ctx)
	handedOver := stop == nil && l.askedToStop()
	if handedOver {
		stop = ErrHandover
	}
	l.Report(outcomeOf(err, cmp.Or(cause, stop), l.completed.Load()))

	switch {
	case handedOver && !l.completed.Load() && (cause == nil || errors.Is(cause, ErrReleased)):
		l.drop(workContext, err)
		return true, ErrHandover
	case l.completed.Load() || errors.Is(cause, ErrReleased):
		return false, err
	case cause != nil:
		l.drop(workContext, err)
		return errors.Is(cause, ErrLost), cause
	case err == nil && l.settings.jobKey != "" && stop != nil:
		// Work that returns because it was told to stop has not finished its job.
		return false, ctx.Err()
	case err == nil && l.settings.jobKey != "":
		err = l.Complete(context.WithoutCancel(ctx))
		return errors.Is(err, ErrLost), err
	default:
		return false, err
	}
}

// releaseAfterWork waits for the release's answer until the deadline.
func (l *Lease) releaseAfterWork(ctx context.Context) {
	deadline, _ := l.Deadline()
	l.releaseWithin(ctx, max(time.Until(deadline), shortestRelease))
}

// releaseWithin releases the lease on a detached context. If no answer comes within
// patience, it leaves the release to the background.
func (l *Lease) releaseWithin(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	// The caller's result matters more than a release that only saves time.
	err := l.Release(ctx)
	switch {
	case err == nil:
	case errors.Is(err, ErrUnavailable), ctx.Err() != nil:
		l.warn(ctx, "the lease was not released yet; trying on until the client is closed", err)
		l.keepReleasing()
	default:
		l.warn(ctx, "the lease was not released, and will lapse", err)
	}
}
