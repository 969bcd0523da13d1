package server

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *site) paddedWrite(held *leasedv1.Lease, counter string, bytes int) *leasedv1.FencedWriteRequest {
	update := s.increment(counter)
	update.GetUpdate().Update = jsonDocument(`{"$inc": {"count": 1}` + strings.Repeat(" ", bytes) + `}`)
	return &leasedv1.FencedWriteRequest{Name: held.GetName(), Generation: held.GetGeneration(), Operations: []*leasedv1.Operation{update}}
}

func TestLargeWritesPastTheBudgetAreRefusedAndStarveNothingElse(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.mustWrite(held, n.increment("locked"))
	unlock := n.lock(n.data.Collection("counters"), "locked")
	const admitted, refused = 5, 3
	large := n.paddedWrite(held, "locked", wire.MaxWriteBytes-1<<10)
	answers := make(chan error, admitted+refused)
	for range admitted + refused {
		go func() {
			_, err := n.FencedWrite(n.ctx, large)
			answers <- err
		}()
	}
	for range refused {
		wantDetails(t, <-answers, wire.Overloaded, "retry_after_ms", 250)
	}
	mustSucceed(t, n.renew(held))
	n.mustWrite(n.hold("other"), n.increment("small"))
	n.watch(&leasedv1.WatchRequest{}).expect("SNAPSHOT_BEGIN", "SNAPSHOT job 1")

	unlock()
	applied := 0
	for range admitted {
		if err := <-answers; err != nil {
			wantDetails(t, err, wire.WriteTimeout)
		} else {
			applied++
		}
	}
	// The budget is free again, for compressed requests too.
	_, err := n.FencedWrite(n.ctx, large, grpc.UseCompressor(gzip.Name))
	mustSucceed(t, err)
	n.wantCount("locked", 1+applied+1)
}

// This fails if a release of gRPC stops the service from seeing sizes in advance.
func TestARequestIsMeasuredBeforeItIsRead(t *testing.T) {
	n := alone(t)
	_, err := n.FencedWrite(n.ctx, n.paddedWrite(n.hold("job"), "count", wire.MaxRequestBytes))
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "a write may have at most 4194304") {
		t.Errorf("got %v", err)
	}
}

func TestWatchersThatStopReadingGiveWayAndMissNothing(t *testing.T) {
	n := newSite(t).start()
	// The values overflow the transport's buffers, and the watchers outnumber the budget's snapshots.
	const leases, watchers = 60, 30
	snapshot := make([]string, leases)
	var grants errgroup.Group
	for i := range leases {
		name := fmt.Sprintf("%02d", i)
		snapshot[i] = "SNAPSHOT " + name + " 1 vvvvvvvv"
		grants.Go(func() error {
			_, err := n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: name, Ttl: seconds(600), Value: strings.Repeat("v", wire.MaxValueBytes)})
			return err
		})
	}
	mustSucceed(t, grants.Wait())
	connection, err := grpc.NewClient(n.running.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	mustSucceed(t, err)
	defer connection.Close()

	var stalled []*watching
	testbed.Eventually(t, "every watcher to be admitted", func() bool {
		for len(stalled) < watchers {
			stream, err := leasedv1.NewLeaseServiceClient(connection).Watch(n.ctx, &leasedv1.WatchRequest{})
			mustSucceed(t, err)
			if _, err := stream.Recv(); err != nil {
				wantDetails(t, err, wire.Overloaded)
				return false
			}
			stalled = append(stalled, &watching{t: t, stream: stream})
		}
		return true
	})
	n.hold("later")
	for _, w := range stalled {
		w.expect(snapshot...)
		w.expect("SNAPSHOT_END", "ACQUIRED later 1")
	}
}
