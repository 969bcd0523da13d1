package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// settleTime lets a crowd's first requests arrive before its neighbour is measured.
const settleTime = 500 * time.Millisecond

// neighbours measures one lease's writes beside another lease's crowd of callers:
// first while the crowd behaves well, and then while it does not.
type neighbours struct {
	prepare func(context.Context, *service) (crowd, error)
	// operations is the size of the neighbour's write.
	operations int
	// conflict, if set, is how long another program's transaction holds up each of those.
	conflict time.Duration
	// floor bounds the ratio of the medians, and limit the 99th percentile. One is set.
	floor float64
	limit time.Duration
}

// A crowd gives the operations of each caller's next write.
type crowd struct {
	calm, troubled func(caller int) []client.Operation
	// refusal, if set, is the one that a troubled write may get.
	refusal leasedv1.ErrorReason
	// startTrouble, if set, runs between the two halves.
	startTrouble func(context.Context) (end func(), err error)
}

func (n neighbours) run(ctx context.Context, lab *lab) ([]result, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return nil, err
	}
	crowd, err := n.prepare(ctx, service)
	if err != nil {
		return nil, err
	}
	counters, err := service.mongo.newCounters(ctx, "counters", 1, n.operations)
	if err != nil {
		return nil, err
	}
	leases, err := acquireAll(ctx, service.client, "neighbour", 2)
	if err != nil {
		return nil, err
	}
	neighbour := newLoad(1, n.operations, func(ctx context.Context, _ int) error { return n.write(ctx, leases[0], counters) })
	measure := func() ([]sample, error) { return lab.measureRounds(ctx, service, neighbour) }

	calm, err := beside(ctx, lab.callers, crowdCall(leases[1], crowd.calm), measure)
	if err != nil {
		return nil, blame("running", "the calm crowd", err)
	}
	if crowd.startTrouble != nil {
		end, err := crowd.startTrouble(ctx)
		if err != nil {
			return nil, err
		}
		defer end()
	}
	troubled, err := beside(ctx, lab.callers, crowdCall(leases[1], crowd.troubled, crowd.refusal), measure)
	if err != nil {
		return nil, blame("running", "the troubled crowd", err)
	}

	results := []result{compare(target{Against: "leased-calm", LowerIsBetter: true, Floor: n.floor}, "ms", troubled, calm)}
	if n.limit > 0 {
		leased := results[0].Leased
		results = append(results, judge(target{Against: "time-limit", LowerIsBetter: true, Floor: 1}, "ms",
			leased.scoring(leased.P99), figure{}.scoring(float64(n.limit.Milliseconds())), troubled...))
	}
	return results, counters.verifier(neighbour)(ctx)
}

func (n neighbours) write(ctx context.Context, lease *client.Lease, counters counters) error {
	if n.conflict > 0 {
		unlock, err := counters.lock(ctx, 0)
		if err != nil {
			return err
		}
		// The write cannot succeed before this has run.
		time.AfterFunc(n.conflict, unlock)
	}
	operations := make([]client.Operation, n.operations)
	for id := range operations {
		operations[id] = counters.increment(id)
	}
	_, err := lease.Write(ctx, operations...)
	return err
}

// crowdCall writes, and takes these refusals for an answer.
func crowdCall(lease *client.Lease, next func(caller int) []client.Operation, expected ...leasedv1.ErrorReason) func(context.Context, int) error {
	return func(ctx context.Context, caller int) error {
		_, err := lease.Write(ctx, next(caller)...)
		if refusal, ok := errors.AsType[*client.Error](err); ok && slices.Contains(expected, refusal.Reason) {
			return nil
		}
		return err
	}
}

// beside measures while callers call in a closed loop. It then cancels them, since a
// troubled crowd can take minutes to finish.
func beside(ctx context.Context, callers int, call func(context.Context, int) error, measure func() ([]sample, error)) ([]sample, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var crowd errgroup.Group
	for caller := range callers {
		crowd.Go(func() error {
			for {
				err := call(ctx, caller)
				if ctx.Err() != nil {
					return nil
				}
				if err != nil {
					return fmt.Errorf("caller %d: %w", caller, err)
				}
			}
		})
	}
	if err := pause(ctx, settleTime); err != nil {
		return nil, errors.Join(err, crowd.Wait())
	}
	samples, err := measure()
	stop()
	return samples, errors.Join(err, crowd.Wait())
}

// measureRounds runs a load's rounds one after another, with no contestant between them.
func (l *lab) measureRounds(ctx context.Context, service *service, load *load) ([]sample, error) {
	var samples []sample
	for range l.settings.rounds {
		next, err := metered(service.servers(), func() (sample, error) { return load.round(ctx, l.settings.round) })
		if err != nil {
			return nil, err
		}
		samples = append(samples, next)
	}
	return samples, nil
}
