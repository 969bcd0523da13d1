//go:build integration

package server

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// unlogged starts an instance that is spared a line of log for each call.
func unlogged(t *testing.T) *node {
	t.Helper()
	s := newSite(t)
	running := launch(t, Config{Database: s.own.Name(), AllowWrite: []string{"*=*.*"}, Logger: slog.New(slog.DiscardHandler)})
	return &node{running.dial(t, nil), s, running}
}

// stallCommits makes calls pile up, although none runs out of time.
func (s *site) stallCommits() (heal func()) {
	return s.failCommands(bson.M{"blockConnection": true, "blockTimeMS": 1500}, "commitTransaction")
}

// overload keeps a tenth more calls in progress than the bound, until one is refused.
// The wait that it returns checks that no more than that tenth were.
func (n *node) overload(ctx context.Context, bound int, call func(ctx context.Context, api stubs, i int) error) (wait func()) {
	n.t.Helper()
	var calls sync.WaitGroup
	var api stubs
	refusals := make(chan error, 2*bound)
	var refused atomic.Bool
	for i := range bound + bound/10 {
		if i%(maxStreams/2) == 0 {
			api = n.running.dial(n.t, nil)
		}
		connection := api
		calls.Go(func() {
			for !refused.Load() && ctx.Err() == nil {
				err := call(ctx, connection, i)
				if wire.ReasonOf(err) == wire.Overloaded {
					refusals <- err
					refused.Store(true)
				}
			}
		})
	}
	testbed.Eventually(n.t, "a call to be refused", refused.Load)
	return func() {
		n.t.Helper()
		calls.Wait()
		if len(refusals) > bound/10 {
			n.t.Errorf("%d calls were refused, so fewer than %d were taken", len(refusals), bound)
		}
		refusal := wire.FromError(<-refusals)
		if refusal.RetryAfter() <= 0 {
			n.t.Errorf("%v does not say when to retry", refusal)
		}
	}
}

func TestTooManyCommandsAreRefusedButNotRenewals(t *testing.T) {
	n := unlogged(t)
	held := n.hold("other")
	heal := n.stallCommits()
	wait := n.overload(n.ctx, 10_000, func(ctx context.Context, api stubs, _ int) error {
		return errorOf(api.Check(ctx, &leasedv1.CheckRequest{Name: "job", Generation: 1}))
	})
	if err := n.renew(held); wire.ReasonOf(err) == wire.Overloaded {
		t.Errorf("a renewal was shut out: %v", err)
	}
	heal()
	wait()
	n.hold("job")
}

func TestTooManyRenewalsAreRefused(t *testing.T) {
	n := unlogged(t)
	held := n.hold("job")
	heal := n.stallCommits()
	wait := n.overload(n.ctx, 20_000, func(ctx context.Context, api stubs, _ int) error {
		return errorOf(api.Renew(ctx, &leasedv1.RenewRequest{Name: "job", Generation: held.GetGeneration()}))
	})
	heal()
	wait()
	mustSucceed(t, n.renew(held))
}

func TestTooManyWaitersOnAnInstanceAreRefused(t *testing.T) {
	n := unlogged(t)
	const leases = 100 // So many that no queue fills.
	for i := range leases {
		n.hold(fmt.Sprint(i))
	}
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	n.stallCommits() // It also spares MongoDB most of the work of queueing them.
	wait := n.overload(ctx, 50_000, func(ctx context.Context, api stubs, i int) error {
		return errorOf(api.Acquire(ctx, &leasedv1.AcquireRequest{Name: fmt.Sprint(i % leases), Wait: seconds(600)}))
	})
	cancel()
	wait()
}

func TestTooManyWatchersAreRefused(t *testing.T) {
	n := unlogged(t)
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	wait := n.overload(ctx, 10_000, func(ctx context.Context, api stubs, _ int) error {
		stream, err := api.Watch(ctx, &leasedv1.WatchRequest{Name: "job"})
		for err == nil {
			_, err = stream.Recv()
		}
		return err
	})
	cancel()
	wait()
}
