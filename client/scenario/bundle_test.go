package scenario_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// bundledTTL is longer than shortTTL because many leases must all be renewed in time.
const bundledTTL = 2 * shortTTL

// renewalCounts watches a client's calls.
type renewalCounts struct {
	// quietRounds counts the bundles renewed since the last single renewal.
	quietRounds atomic.Int64
}

func (r *renewalCounts) option() client.Option {
	return client.DialOptions(grpc.WithChainUnaryInterceptor(func(
		ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
	) error {
		err := invoke(ctx, method, request, reply, connection, options...)
		if method == leasedv1.LeaseService_Renew_FullMethodName {
			r.quietRounds.Store(0)
		}
		if method == leasedv1.LeaseService_RenewBundle_FullMethodName && err == nil {
			r.quietRounds.Add(1)
		}
		return err
	}))
}

func (r *renewalCounts) awaitQuiet(t *testing.T, rounds int64) {
	t.Helper()
	r.quietRounds.Store(0)
	testbed.Eventually(t, "the bundle alone to be renewed", func() bool { return r.quietRounds.Load() >= rounds })
}

func TestLeasesOfABundleLiveAndEndOneByOne(t *testing.T) {
	t.Parallel()
	service := startService(t)
	var counts renewalCounts
	c, rival := connect(t, service.Endpoints(), counts.option()), service.Client()
	take := func(name string, options ...client.LeaseOption) *client.Lease {
		lease, err := c.Acquire(t.Context(), name, append(options, client.TTL(bundledTTL))...)
		must(t, err)
		return lease
	}
	var kept []*client.Lease
	for index := range 10 {
		kept = append(kept, take(fmt.Sprint("kept/", index)))
	}
	stalled, joint := take("stalled", client.Watchdog(shortTTL)), take("main", client.Also("other"))
	counts.awaitQuiet(t, 2)

	must(t, kept[0].SetValue(t.Context(), "address"))
	service.EndTenure("other")
	<-joint.Context().Done()
	wantError(t, context.Cause(joint.Context()), client.ErrLost)

	// Neither is released, so each must lapse while the bundle goes on.
	for _, name := range []string{"stalled", "main"} {
		_, err := rival.Acquire(t.Context(), name, client.Wait(patience))
		must(t, err)
	}
	wantError(t, context.Cause(stalled.Context()), client.ErrStalled)
	for _, lease := range kept {
		current, err := rival.Check(t.Context(), lease.Name(), lease.Generation())
		if cause := context.Cause(lease.Context()); !current || cause != nil {
			t.Errorf("%s is not held: %v, %v", lease.Name(), err, cause)
		}
	}
}

func TestShardsAreRenewedAsABundle(t *testing.T) {
	t.Parallel()
	var counts renewalCounts
	c := connect(t, startService(t).Endpoints(), counts.option())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var started atomic.Int64
	ended := make(chan error, 1)
	go func() {
		ended <- c.Shard(ctx, "group", 12, func(ctx context.Context, _ int, _ *client.Lease) error {
			started.Add(1)
			<-ctx.Done()
			return nil
		}, client.TTL(bundledTTL))
	}()
	// That many rounds outlast a TTL.
	counts.awaitQuiet(t, 9)
	cancel()
	wantError(t, <-ended, context.Canceled)
	if started.Load() != 12 {
		t.Errorf("12 shards were started %d times", started.Load())
	}
}
