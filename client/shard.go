package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxShards keeps a group within the live leases that one service is sized for.
	maxShards = 10_000
	// shortestMaxFreeTime is long enough for a large group to take up its shards.
	shortestMaxFreeTime = 5 * time.Second
	// longestShardRetry bounds how long a shard that was refused or lost is left alone.
	longestShardRetry = time.Second
)

// Shard makes this process one of a group's workers, and spreads the shards 0 to
// count-1 over whoever is alive. It calls work, on a goroutine of its own, for
// each shard that it is given. Workers' loads differ by at most one shard, and
// when one joins or leaves only the shards that must move do.
//
// Each shard is an ordinary lease, GROUP/shards/N, with a generation of its own,
// and each worker holds a lease GROUP/workers/N. All workers must pass the same
// count, and need the permissions read and hold on GROUP/*.
//
// The context given to work ends when the shard must move ([ErrReassigned],
// [ErrHandover]), when it is lost, or when ctx ends. The shard is renewed until work
// returns, so the next worker starts only after this one has drained. What work returns after
// its context has ended is only logged. An error before then drains every shard and
// becomes Shard's result; nil keeps the shard, idle. Otherwise Shard returns
// once ctx has ended and all work has returned.
//
// The options apply to every shard. [JobKey], [OncePer], [RequestID], [Wait], [Seats]
// and [Also] are refused.
// [OnStatus] reports [Leading] while this worker has any shard.
func (c *Client) Shard(ctx context.Context, group string, count int,
	work func(ctx context.Context, shard int, lease *Lease) error, options ...LeaseOption,
) error {
	settings, err := c.settings(group, 0, options)
	if err != nil {
		return err
	}
	if err := checkShard(group, count, work != nil, settings); err != nil {
		return translate(err)
	}
	w := &shardWorker{
		client: c, work: work, onStatus: settings.onStatus,
		shardSettings: settings,
		seatSettings:  &leaseSettings{holder: settings.holder, value: settings.value, ttl: settings.ttl, guard: settings.guard},
		retry:         min(wire.RenewAfter(settings.ttl), longestShardRetry),
		changed:       make(chan struct{}, 1),
		view:          newGroupView(group, count, max(settings.ttl, shortestMaxFreeTime)+settings.lockDelay),
	}
	settings.onStatus = nil
	return w.run(ctx, group)
}

func checkShard(group string, count int, hasWork bool, settings *leaseSettings) error {
	longestGroup := wire.MaxLabelBytes - len(seatInfix+strconv.Itoa(maxShards))
	switch {
	case len(group) > longestGroup:
		return wire.InvalidField("group", "must be at most %d bytes, not %d", longestGroup, len(group))
	case count < 1 || count > maxShards:
		return wire.InvalidField("count", "must be from 1 to %d, not %d", maxShards, count)
	case !hasWork:
		return wire.InvalidField("work", "is required")
	case settings.jobKey != "" || settings.requestID != "" || settings.wait != 0:
		return wire.InvalidField("options", "of Shard cannot include JobKey, RequestID or Wait")
	case settings.seats != 0 || len(settings.also) > 0:
		return wire.InvalidField("options", "of Shard cannot include Seats or Also: each shard is one lease with one holder")
	default:
		return nil
	}
}

// shardWorker carries out the plans of its view. Exclusion comes from the leases
// alone: a view that is out of date costs balance and never safety.
type shardWorker struct {
	client                      *Client
	work                        func(context.Context, int, *Lease) error
	onStatus                    func(Status, error)
	shardSettings, seatSettings *leaseSettings
	// retry is how soon to ask again for a lease that was refused or lost.
	retry time.Duration

	fail    context.CancelCauseFunc
	running sync.WaitGroup
	// changed asks for a new plan; requests that arrive together share one.
	changed chan struct{}

	mutex       sync.Mutex
	view        *groupView
	unreachable error
}

func (w *shardWorker) run(parent context.Context, group string) error {
	ctx, fail := context.WithCancelCause(parent)
	w.fail = fail
	w.running.Go(func() { w.follow(ctx, group) })

	ticker := time.NewTicker(w.retry)
	defer ticker.Stop()
	var reported Status
	for ctx.Err() == nil {
		if status, err := w.rebalance(ctx); status != 0 && status != reported && w.onStatus != nil {
			reported = status
			w.onStatus(status, err)
		}
		select {
		case <-w.changed:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	w.running.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Cause(parent)) {
		return cause
	}
	return parent.Err()
}

// update changes the worker's state and asks for a new plan.
func (w *shardWorker) update(change func()) {
	w.mutex.Lock()
	change()
	w.mutex.Unlock()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *shardWorker) follow(ctx context.Context, group string) {
	onUnreachable := OnUnreachable(func(err error) { w.update(func() { w.unreachable = err }) })
	for event, err := range w.client.WatchPrefix(ctx, group+"/", onUnreachable) {
		if err != nil {
			w.fail(err)
			return
		}
		w.update(func() {
			if w.unreachable != nil {
				w.unreachable = nil
				w.view.resetFreeTimes(time.Now())
			}
			w.view.apply(event, time.Now())
		})
	}
}

// rebalance acts on one plan. The status is zero until it is known.
func (w *shardWorker) rebalance(ctx context.Context) (Status, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.unreachable != nil {
		return Unreachable, w.unreachable
	}
	plan := w.view.plan(time.Now())
	for _, target := range plan.shed {
		target.mine.draining = true
		target.mine.stop(ErrReassigned)
	}
	for _, target := range plan.take {
		ctx, stop := context.WithCancelCause(ctx)
		target.mine = &claim{stop: stop}
		w.running.Go(func() {
			defer stop(nil)
			w.claim(ctx, target)
		})
	}
	return plan.status, nil
}

// claim asks once for a shard or a seat, and sees the tenure through.
func (w *shardWorker) claim(ctx context.Context, target *groupLease) {
	settings := w.shardSettings
	if target.seat {
		settings = w.seatSettings
	}
	lease, err := w.client.acquire(ctx, target.name, settings)
	switch {
	case err == nil:
		w.update(func() { target.mine.lease = lease })
		// However the tenure ends, the next plan decides what follows.
		_, _ = lease.run(ctx, w.tenure(target))
	case errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid):
		w.fail(err)
	}
	w.update(func() {
		target.mine = nil
		target.notBefore = time.Now().Add(max(w.retry, delayLeft(err)))
	})
}

func (w *shardWorker) tenure(target *groupLease) func(context.Context, *Lease) error {
	return func(ctx context.Context, lease *Lease) error {
		if !target.seat {
			err := w.work(ctx, target.index, lease)
			if lease.cause() != nil || ctx.Err() != nil {
				lease.drop(ctx, err)
			} else if err != nil {
				lease.Report(outcomeOf(err, nil, false))
				w.fail(fmt.Errorf("shard %d: %w", target.index, err))
			}
		}
		<-ctx.Done()
		return nil
	}
}

// delayLeft is how long a lock delay keeps a refused lease free. No event marks its end.
func delayLeft(err error) time.Duration {
	refusal, ok := errors.AsType[*Error](err)
	if !ok || refusal.Details["generation"] != "" {
		return 0
	}
	milliseconds, _ := strconv.ParseInt(refusal.Details["time_left_ms"], 10, 64)
	return min(time.Duration(milliseconds)*time.Millisecond, wire.MaxLockDelay)
}
