package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// subject is what a handle holds.
type subject struct {
	// asked is the caller's name for the lease. Only a seat's name differs from it.
	asked, name string
	seat        int
	// also has the other tenures of a joint handle.
	also []Tenure
}

// Lease is the handle of one tenure or, with [Also], of several. It is safe for concurrent use.
type Lease struct {
	subject
	client     *Client
	generation int64
	settings   *leaseSettings
	granted    time.Time
	ctx        context.Context
	cancel     context.CancelCauseFunc
	bundle     *bundle

	// handover is closed, under the mutex, once a grant has asked the holder to stop.
	handover chan struct{}
	// progress is the time of the latest progress, counted from granted.
	progress atomic.Int64
	// These are set once the service has confirmed them.
	completed, released, othersConfirmed atomic.Bool
	// outcome is the first that was reported.
	outcome atomic.Pointer[leasedv1.Outcome]

	mutex sync.Mutex
	// grant is the latest, and sets the deadline.
	grant grant
	// moved is made on demand, and closed by the next successful renewal.
	moved chan struct{}
	// Each timer runs on a goroutine of its own, so a hanging renewal cannot delay
	// the expiry.
	renewal, expiry, watchdog *time.Timer
	renewing                  bool
	// renewalFailure is why the current renewal has not succeeded yet.
	renewalFailure error
	// value is the latest of SetValue's values, which are counted in valuesSet.
	value                   *string
	valuesSet, valuesStored int
	// stopWork ends the context of Lead's function, or of the wait for a joint handle's other leases.
	stopWork context.CancelCauseFunc
}

// hold starts to keep a tenure alive.
func (c *Client) hold(ctx context.Context, held subject, first grant, settings *leaseSettings) *Lease {
	l := &Lease{subject: held, client: c, generation: first.generation, settings: settings, granted: time.Now()}
	l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	c.telemetry.countHeld(held, 1)

	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.grant = first
	l.handover = make(chan struct{})
	l.noteHandoverLocked()
	l.expiry = time.AfterFunc(time.Until(l.endsAtLocked()), func() { _ = l.cause() })
	l.renewal = time.AfterFunc(first.untilRenewal(), l.renew)
	if settings.watchdog > 0 {
		l.watchdog = time.AfterFunc(settings.watchdog, l.checkProgress)
	}
	if !c.remember(l) {
		l.endLocked(ErrClosed)
	}
	return l
}

// Name is the lease's name. A seat has a name of its own.
func (l *Lease) Name() string { return l.name }

// Generation is the tenure's fencing token. It rises with every grant of the name.
func (l *Lease) Generation() int64 { return l.generation }

// Context ends when the tenure can no longer be trusted. [context.Cause] is then
// [ErrLost], [ErrReleased] or [ErrClosed].
//
// Unlike the context that Lead passes to its function, it outlives a shutdown,
// so it is the one for writes during a clean-up.
func (l *Lease) Context() context.Context { return l.ctx }

// Deadline returns the moment at which the lease's context will end unless a
// renewal succeeds, and a channel that is closed when one has. Once the context
// has ended, the deadline stays where it was.
func (l *Lease) Deadline() (deadline time.Time, moved <-chan struct{}) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.grant.deadline(), l.movedLocked()
}

func (l *Lease) movedLocked() <-chan struct{} {
	if l.moved == nil {
		l.moved = make(chan struct{})
	}
	return l.moved
}

// Progress tells the [Watchdog] that the work is getting on.
func (l *Lease) Progress() {
	if l.settings.watchdog > 0 {
		l.progress.Store(int64(time.Since(l.granted)))
	}
}

func (l *Lease) checkProgress() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.causeLocked() != nil {
		return
	}
	idle := time.Since(l.granted) - time.Duration(l.progress.Load())
	if idle >= l.settings.watchdog {
		l.endLocked(fmt.Errorf("%w for %v", ErrStalled, l.settings.watchdog))
		l.bundle.hurry()
		return
	}
	l.watchdog.Reset(l.settings.watchdog - idle)
}

// Release ends the lease's context and gives the lease back. Call it once the
// work has stopped, even if the lease was lost: after a revoke, the successor is
// waiting for it. It is safe to repeat. After an error the lease lapses by itself.
func (l *Lease) Release(ctx context.Context) error { return l.release(ctx, false) }

// Complete is [Lease.Release], and also completes the [JobKey]. It fails with
// [ErrLost] if the tenure had ended first, and with [ErrUnknownOutcome] if the
// job may have been completed all the same.
func (l *Lease) Complete(ctx context.Context) error {
	if err := l.checkJobKey(); err != nil {
		return err
	}
	l.Report(&leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED})
	return l.release(ctx, !l.completed.Load())
}

func (l *Lease) checkJobKey() error {
	if l.settings.jobKey == "" {
		return translate(wire.InvalidField("complete_job", "needs a lease that was acquired with a JobKey"))
	}
	return nil
}

func (l *Lease) release(ctx context.Context, complete bool) (err error) {
	l.end(ErrReleased)
	if l.released.Load() && !complete {
		return nil
	}
	if ctx == l.ctx {
		// It has just ended, and the caller cannot have meant that to stop the release.
		ctx = context.WithoutCancel(ctx)
	}
	ctx, span := l.client.telemetry.trace(ctx, "leased.Release", l.name)
	defer func() { span.end(err) }()
	if complete {
		if err := l.confirmOthers(ctx); err != nil {
			return err
		}
	}
	request := &leasedv1.ReleaseRequest{Name: l.name, Generation: l.generation, CompleteJob: complete, Outcome: l.outcome.Load()}
	maybeApplied, err := l.client.sendRelease(ctx, request)
	if err != nil {
		l.bundle.hurry()
	}
	if complete && maybeApplied {
		return unknownOutcome(err)
	}
	if isUnanswered(err) {
		return translate(err)
	}
	othersErr := l.releaseOthers(ctx)
	if othersErr != nil {
		l.bundle.hurry()
	}
	if err == nil && othersErr == nil {
		l.released.Store(true)
	}
	if err == nil && complete {
		// The job is complete even if one of the other leases is left to lapse.
		l.completed.Store(true)
		return nil
	}
	return cmp.Or(translate(err), othersErr)
}

func (c *Client) sendRelease(ctx context.Context, request *leasedv1.ReleaseRequest) (maybeApplied bool, err error) {
	return c.pool.Apply(ctx, c.call(request.GetName()), func(ctx context.Context, connection *endpoints.Connection) error {
		_, err := connection.Leases.Release(ctx, request)
		return err
	})
}

// cause is why the lease's context has ended, or nil. It reads the clock, because
// a process that wakes from a pause can get here before its timers have fired.
func (l *Lease) cause() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.causeLocked()
}

func (l *Lease) causeLocked() error {
	if l.ctx.Err() == nil {
		if time.Now().Before(l.endsAtLocked()) {
			return nil
		}
		cause := fmt.Errorf("%w: no renewal succeeded within %v", ErrLost, l.grant.validFor+l.settings.overtime)
		if l.renewalFailure != nil {
			cause = fmt.Errorf("%w: %w", cause, l.renewalFailure)
		} else if l.renewing {
			// There was no time to try every instance.
			cause = fmt.Errorf("%w: %w", cause, ErrUnavailable)
		}
		l.endLocked(cause)
	}
	return context.Cause(l.ctx)
}

// usable returns the error for using the lease now, or nil.
func (l *Lease) usable() error {
	cause := l.cause()
	if cause == nil || errors.Is(cause, ErrLost) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrLost, cause)
}

func (l *Lease) end(cause error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.endLocked(cause)
}

func (l *Lease) endLocked(cause error) {
	if l.ctx.Err() != nil {
		return
	}
	if l.stopWork != nil {
		l.stopWork(cause)
	}
	l.cancel(cause)
	l.renewal.Stop()
	l.expiry.Stop()
	if l.watchdog != nil {
		l.watchdog.Stop()
	}
	l.client.forget(l)
	l.client.telemetry.countHeld(l.subject, -1)
}
