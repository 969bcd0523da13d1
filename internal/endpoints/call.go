package endpoints

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// AttemptTimeout suits a call that does not wait. It outlasts the 3 s for
	// which another instance's abandoned transaction can block it.
	AttemptTimeout = 4 * time.Second

	// Pauses between rounds double from the first to the longest, which is short
	// because a recovered service should see its standbys again at once.
	firstPause   = 20 * time.Millisecond
	longestPause = 500 * time.Millisecond
)

// ErrClosed ends the calls of a closed Pool.
var ErrClosed = errors.New("the client is closed")

// Call says how to send one request.
type Call struct {
	// Key, usually the lease's name, decides the order of the instances.
	Key string
	// Timeout bounds each attempt. Zero is no bound; a frozen instance is left anyway.
	Timeout time.Duration
	// RetryFor is how long after the first attempt another may start. Zero is
	// until the context ends.
	RetryFor time.Duration
	// OnUnreachable, if set, is called each time every instance has failed in turn.
	OnUnreachable func(error)
}

// Unanswered is the error of a call that got neither a result nor a final refusal.
// Unless every attempt was turned away as OVERLOADED, it may have taken effect.
type Unanswered struct {
	// Stopped is the context's error or ErrClosed. It is nil if RetryFor ran out.
	Stopped error
	// Last is the latest failure, with the instance's address. It is nil if the
	// call was stopped in its first attempt.
	Last error
}

func (u *Unanswered) Error() string {
	switch {
	case u.Last == nil:
		return u.Stopped.Error()
	case u.Stopped == nil:
		return u.Last.Error()
	default:
		return fmt.Sprintf("%v, after %v", u.Stopped, u.Last)
	}
}

// Unwrap hides Last, so that no attempt's failure is taken for the call's outcome.
func (u *Unanswered) Unwrap() error { return u.Stopped }

// Do runs attempt against one instance after another until it succeeds or is
// refused. It returns nil, a *wire.Error, an *Unanswered, or the gRPC error of
// something that is not the service, such as a proxy that denies the call.
func (p *Pool) Do(ctx context.Context, call Call, attempt func(context.Context, *Connection) error) error {
	retries := retries{pool: p, call: call, started: time.Now()}
	for {
		target := retries.next()
		err := target.try(ctx, call.Timeout, attempt)
		if err == nil {
			target.markAnswered()
			return nil
		}
		if err := retries.failed(ctx, target, err); err != nil {
			return err
		}
	}
}

func (i *instance) try(ctx context.Context, timeout time.Duration, attempt func(context.Context, *Connection) error) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	i.pending.Add(1)
	defer i.pending.Add(-1)
	return attempt(ctx, i.current.Load())
}

// retries is the progress of one call through the instances.
type retries struct {
	pool    *Pool
	call    Call
	started time.Time
	index   int
	tried   uint64
	pause   time.Duration
	last    error
}

func (r *retries) next() *instance {
	r.index = r.pool.pick(r.call.Key, r.tried)
	return r.pool.instances[r.index]
}

// reset forgets the failures so far.
func (r *retries) reset() {
	r.tried = 0
	r.pause = 0
	r.last = nil
}

// moveOn leaves the present instance out until all the others have been tried.
func (r *retries) moveOn() (roundOver bool) {
	r.tried |= 1 << r.index
	if bits.OnesCount64(r.tried) == len(r.pool.instances) {
		r.tried = 0
	}
	return r.tried == 0
}

// failed returns the call's error, or nil once it is time for another attempt.
func (r *retries) failed(ctx context.Context, target *instance, err error) error {
	refusal := wire.FromError(err)
	switch {
	case refusal != nil && refusal.Reason == wire.Overloaded:
		target.markAnswered()
		r.last = fmt.Errorf("%s: %w", target.address, refusal)
		// The limits are each instance's own, so the next may have room.
		r.moveOn()
		delay := max(refusal.RetryAfter(), firstPause)
		return r.sleep(ctx, delay+rand.N(delay/2))
	case refusal != nil && refusal.Reason != wire.StoreUnavailable:
		target.markAnswered()
		return refusal
	case r.stopped(ctx) != nil:
		target.abandoned.Store(true)
		return &Unanswered{Stopped: r.stopped(ctx), Last: r.last}
	case refusal == nil && !transient(err):
		return fmt.Errorf("%s: %w", target.address, err)
	}

	target.markFailed()
	switch {
	case refusal != nil:
		r.last = fmt.Errorf("%s: %w", target.address, refusal)
	case r.tried != 0 && wire.ReasonOf(r.last) == wire.StoreUnavailable:
		// Within a round, an instance that has lost MongoDB says more than one that is down.
	default:
		r.last = fmt.Errorf("%s: %s", target.address, describe(err))
	}
	roundOver := r.moveOn()
	if !roundOver {
		return r.sleep(ctx, 0)
	}
	if r.call.OnUnreachable != nil {
		r.call.OnUnreachable(r.last)
	}
	r.pause = min(max(2*r.pause, firstPause), longestPause)
	if r.call.Timeout > 0 {
		// A call with short attempts, such as the renewal of a short TTL, is in a hurry.
		r.pause = min(r.pause, max(r.call.Timeout/4, firstPause))
	}
	return r.sleep(ctx, r.pause/2+rand.N(r.pause/2))
}

// sleep is failed's result after a pause.
func (r *retries) sleep(ctx context.Context, delay time.Duration) error {
	if r.call.RetryFor > 0 {
		delay = min(delay, r.call.RetryFor-time.Since(r.started))
	}
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		case <-r.pool.open.Done():
		}
	}
	// The service forgets a request id in time, so this is checked after the
	// pause, in which the process may have been frozen.
	expired := r.call.RetryFor > 0 && time.Since(r.started) >= r.call.RetryFor
	if stopped := r.stopped(ctx); stopped != nil || expired {
		return &Unanswered{Stopped: stopped, Last: r.last}
	}
	return nil
}

func (r *retries) stopped(ctx context.Context) error {
	// The instance can act on the deadline a moment before the context's timer does.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	if ctx.Err() == nil && r.pool.open.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// transient says whether an error without a reason may pass by itself.
func transient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		return true
	default:
		return false
	}
}

func describe(err error) string {
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		return "no answer in time"
	}
	return status.Convert(err).Message()
}
