package leasectl

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leasedhq/leased/client"
)

// lateReleaseWait is how long run puts off its exit for a release that got no answer. It
// covers a restart of every instance or of MongoDB, and spares a timer a pile of processes.
const lateReleaseWait = time.Minute

// lateReleases are the releases that go on in the background. A service that restarts counts
// a whole TTL afresh, so even after the deadline a release brings the successor forward.
type lateReleases struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// release waits for an answer until the deadline, and then leaves the release to the background.
func (r *runner) release(ctx context.Context, lease *client.Lease) {
	deadline, _ := lease.Deadline()
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), lastCallTimeout))
	defer cancel()
	err := lease.Release(ctx)
	switch {
	case err == nil:
	case errors.Is(err, client.ErrUnavailable), ctx.Err() != nil:
		r.print.Notef("could not release %s yet; it lapses by itself if no later try succeeds: %v", lease.Name(), err)
		r.late.running.Go(func() { keepTrying(r.late.ctx, lease.Release) })
	default:
		r.print.Notef("could not release %s, which will lapse by itself: %v", lease.Name(), err)
	}
}

// keepTrying repeats a release or a completion until it is answered.
func keepTrying(ctx context.Context, release func(context.Context) error) {
	for ctx.Err() == nil {
		if err := release(ctx); !errors.Is(err, client.ErrUnavailable) {
			return
		}
	}
}

// finishReleases gives the late releases their time, unless a signal asks leasectl to end.
func (r *runner) finishReleases(ctx context.Context) {
	defer r.late.cancel()
	if r.signalled {
		r.late.cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, lateReleaseWait)
	defer cancel()
	interruptible(ctx, r.signals, func(ctx context.Context) {
		defer context.AfterFunc(ctx, r.late.cancel)()
		r.late.running.Wait()
	})
}
