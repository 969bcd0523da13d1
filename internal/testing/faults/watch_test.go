//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

type watchStream = leasedv1.LeaseService_WatchClient

// openWatch opens a bare stream, which ends with the test at the latest.
func (r *run) openWatch(instance int, request *leasedv1.WatchRequest) watchStream {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 5*recovery)
	r.t.Cleanup(cancel)
	stream, err := r.instances[instance].leases.Watch(ctx, request)
	must(r.t, err)
	return stream
}

// next skips to the first event of one of the types.
func (r *run) next(stream watchStream, types ...leasedv1.EventType) *leasedv1.WatchResponse {
	r.t.Helper()
	for {
		response, err := stream.Recv()
		must(r.t, err)
		if slices.Contains(types, response.GetType()) {
			return response
		}
	}
}

func TestEveryKindOfEndIsAnEventWithoutAContender(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	stream := r.openWatch(2, &leasedv1.WatchRequest{})
	r.next(stream, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END)
	for _, end := range []struct {
		reason leasedv1.EndReason
		call   history.Kind
		ttl    time.Duration
	}{
		{leasedv1.EndReason_END_REASON_RELEASED, history.Release, time.Hour},
		{leasedv1.EndReason_END_REASON_EXPIRED, "", shortTTL},
		{leasedv1.EndReason_END_REASON_REVOKED, history.Revoke, time.Hour},
	} {
		tenure := r.expect(history.Done, r.acquire(end.reason.String(), end.ttl, 0))
		took, bound := r.stopwatch(), end.ttl+slack
		if end.call != "" {
			r.expect(history.Done, on(1, r.under(tenure, end.call)))
			bound = slack
		}
		state := r.next(stream, leasedv1.EventType_EVENT_TYPE_ENDED).GetState()
		took("the event "+tenure.Name, bound)
		past := state.GetPrevious()
		if state.GetName() != tenure.Name || state.GetLease() != nil || past.GetEndReason() != end.reason ||
			past.GetLease().GetHolder() != tenure.Request || past.GetLease().GetGeneration() != tenure.Generation {
			t.Errorf("after %v the event was %v", &tenure, state)
		}
		r.expect(history.Done, r.under(tenure, history.Release))
	}
	r.verify()
}

func TestThousandsOfWatchersMissNothingBesideOneThatNeverReads(t *testing.T) {
	r := record(startCluster(oneMember(t)))
	loud := r.expect(history.Done, r.acquire("loud", time.Hour, 0))
	deaf := r.openWatch(1, &leasedv1.WatchRequest{Name: loud.Name})
	r.next(deaf, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END)
	// Together these overflow the stream's window and the instance's buffer behind it.
	values := make([]string, 1000)
	for i := range values {
		values[i] = fmt.Sprintf("%0*d", wire.MaxValueBytes, i)
		r.await("a renewal with a new value", func() bool {
			_, err := r.instances[1].leases.Renew(t.Context(), &leasedv1.RenewRequest{Name: loud.Name, Generation: loud.Generation, Value: &values[i]})
			return err == nil
		})
	}

	live := r.expect(history.Done, on(1, r.acquire("live", 10*time.Second, 0)))
	stop := r.keepRenewing(live)
	r.expect(history.Done, r.under(loud, history.Release))
	for i := range 2000 {
		r.watchers = append(r.watchers, r.watch(i%3))
	}
	for _, w := range r.watchers {
		r.await("a watcher's snapshot", func() bool { return len(w.seen()) > 0 })
	}
	churn := func() {
		for range 5 {
			r.expect(history.Done, r.under(r.expect(history.Done, on(2, r.acquire("churn", time.Minute, 0))), history.Release))
		}
	}
	churn()
	r.disturb("cut an instance from MongoDB", 0, func() {
		stream := r.openWatch(0, &leasedv1.WatchRequest{Name: "unused"})
		r.next(stream, leasedv1.EventType_EVENT_TYPE_HEARTBEAT)
		r.instances[0].link.impose(cutOff)
		took := r.stopwatch()
		churn()
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		took("the end of a stream without MongoDB", 2*wire.HeartbeatInterval)
		if wire.ReasonOf(err) != wire.StoreUnavailable {
			t.Errorf("the stream ended with %v", err)
		}
		churn()
		r.instances[0].link.heal()
		r.instances[0].awaitReady()
	})
	r.expect(history.Done, r.under(live, history.Check))
	stop()

	for _, want := range values {
		event := r.next(deaf, leasedv1.EventType_EVENT_TYPE_UPDATED, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN)
		if event.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN {
			break
		}
		if got := event.GetState().GetLease().GetValue(); got != want {
			t.Fatalf("the slow watcher got value %q where %q was due", strings.TrimLeft(got, "0"), strings.TrimLeft(want, "0"))
		}
	}
	r.verify()
}
