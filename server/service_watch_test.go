package server

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

type watching struct {
	t      *testing.T
	stream grpc.ServerStreamingClient[leasedv1.WatchResponse]
	cursor string
}

func (n *node) watch(request *leasedv1.WatchRequest) *watching {
	n.t.Helper()
	stream, err := n.Watch(n.ctx, request)
	mustSucceed(n.t, err)
	return &watching{t: n.t, stream: stream}
}

// next describes the next message.
func (w *watching) next() string {
	w.t.Helper()
	message, err := w.stream.Recv()
	mustSucceed(w.t, err)
	w.cursor = message.GetCursor()
	text, state := strings.TrimPrefix(message.GetType().String(), "EVENT_TYPE_"), message.GetState()
	if held := state.GetLease(); held != nil {
		return strings.TrimSpace(fmt.Sprintf("%s %s %d %.8s", text, held.GetName(), held.GetGeneration(), held.GetValue()))
	} else if past := state.GetPrevious(); past != nil {
		return fmt.Sprintf("%s %s %d %s", text, state.GetName(), past.GetLease().GetGeneration(), past.GetEndReason())
	}
	return strings.TrimSpace(text + " " + state.GetName())
}

// expect reads these messages, with any heartbeats between them.
func (w *watching) expect(messages ...string) {
	w.t.Helper()
	for _, want := range messages {
		got := w.next()
		for got == "HEARTBEAT" && want != got {
			got = w.next()
		}
		if got != want {
			w.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func (n *node) advertise(held *leasedv1.Lease, value string) error {
	_, err := n.Renew(n.ctx, &leasedv1.RenewRequest{Name: held.GetName(), Generation: held.GetGeneration(), Value: &value})
	return err
}

func TestAWatchGivesASnapshotAndThenEveryChange(t *testing.T) {
	one := alone(t)
	two, held := one.start(), one.hold("jobs/a")
	one.hold("other")
	one.watch(&leasedv1.WatchRequest{Name: "jobs/"}).expect("SNAPSHOT_BEGIN", "SNAPSHOT_END", "HEARTBEAT")
	w := two.watch(&leasedv1.WatchRequest{Prefix: "jobs/"})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT jobs/a 1", "SNAPSHOT_END")

	mustSucceed(t, one.renew(held))
	mustSucceed(t, one.advertise(held, "address"))
	successor := one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "jobs/a", Holder: "next", Ttl: seconds(0.5)})
	one.awaitQueue("jobs/a", "next")
	one.release(held)
	mustSucceed(t, (<-successor).err)
	w.expect("UPDATED jobs/a 1 address", "ENDED jobs/a 1 END_REASON_RELEASED")
	betweenEventsOfOneCommit := w.cursor
	rest := []string{"ACQUIRED jobs/a 2", "ENDED jobs/a 2 END_REASON_EXPIRED"}
	w.expect(rest...)

	_, err := one.Disable(one.ctx, &leasedv1.DisableRequest{Name: "jobs/b"})
	mustSucceed(t, err)
	_, err = one.Enable(one.ctx, &leasedv1.EnableRequest{Name: "jobs/b"})
	mustSucceed(t, err)
	rest = append(rest, "DISABLED jobs/b", "ENABLED jobs/b", "HEARTBEAT")
	w.expect(rest[2:]...)

	// One instance remembers these events, and one that has just started reads them from MongoDB.
	for _, n := range []*node{one, one.start()} {
		n.watch(&leasedv1.WatchRequest{Prefix: "jobs/", Cursor: betweenEventsOfOneCommit}).expect(rest...)
	}
	one.watch(&leasedv1.WatchRequest{Name: "other", Cursor: w.cursor}).expect("SNAPSHOT_BEGIN", "SNAPSHOT other 1")
	newSite(t).start().watch(&leasedv1.WatchRequest{Prefix: "jobs/", Cursor: w.cursor}).expect("SNAPSHOT_BEGIN", "SNAPSHOT_END")
	_, err = one.watch(&leasedv1.WatchRequest{Prefix: "jobs/", Cursor: w.cursor[1:]}).stream.Recv()
	wantDetails(t, err, wire.CursorInvalid, "field", "cursor")
}

func TestAWatcherThatFallsBehindMissesNothingSilently(t *testing.T) {
	n := alone(t)
	const leases, updates = 32, 80 // Their 10 MB overflow the transport, the watcher's queue and the recent events.
	w := n.watch(&leasedv1.WatchRequest{})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT_END")
	var holders sync.WaitGroup
	for i := range leases {
		held := n.hold(fmt.Sprint(i))
		holders.Go(func() {
			for update := 1; update <= updates; update++ {
				if err := n.advertise(held, fmt.Sprintf("%-4096d", update)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	holders.Wait()

	seen := map[string]int{}
	for finished := 0; finished < leases; {
		var kind, name string
		var generation, update int
		_, _ = fmt.Sscan(w.next(), &kind, &name, &generation, &update) // Some messages have fewer parts.
		if kind == "UPDATED" && update != seen[name]+1 {
			t.Fatalf("lease %s went from update %d to %d", name, seen[name], update)
		}
		if update == updates && seen[name] != updates {
			finished++
		}
		seen[name] = update
	}
}

func TestAWatchOutlivesItsChangeStream(t *testing.T) {
	n := newSite(t).start()
	w := n.watch(&leasedv1.WatchRequest{})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT_END")
	for i, code := range []int{237 /* CursorKilled */, 286 /* ChangeStreamHistoryLost */} {
		heal := n.failCommands(bson.M{"errorCode": code}, "getMore")
		first := n.hold(fmt.Sprint("before", i))
		n.release(first)
		if code == 286 {
			n.running.log.await(t, "reading all leases again")
		} else {
			n.running.log.await(t, "MongoDB call failed")
		}
		heal()
		var got []string
		for want := fmt.Sprintf(" before%d 1 END_REASON_RELEASED", i); len(got) == 0 || !strings.HasSuffix(got[len(got)-1], want); {
			if message := w.next(); message != "HEARTBEAT" {
				got = append(got, message)
			}
		}
		if all := strings.Join(got, "; "); !strings.Contains(all, "SNAPSHOT_BEGIN") {
			wantEqual(t, "the events", all, fmt.Sprintf("ACQUIRED before%d 1; ENDED before%d 1 END_REASON_RELEASED", i, i))
		}
	}
}

func TestHeartbeatsStopWhenTheInstanceCannotWrite(t *testing.T) {
	n := newSite(t).start()
	n.hold("job")
	waiter := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "standby"})
	n.awaitQueue("job", "standby")
	w := n.watch(&leasedv1.WatchRequest{Name: "unused"})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT_END")
	// Reads and the change stream go on working, as they do on a deposed primary.
	n.failCommands(bson.M{"errorCode": 64}, "update")
	_, err := w.stream.Recv()
	if err == nil { // One heartbeat may have been on its way.
		_, err = w.stream.Recv()
	}
	wantDetails(t, err, wire.StoreUnavailable)
	wantDetails(t, (<-waiter).err, wire.StoreUnavailable)
	_, err = n.List(n.ctx, &leasedv1.ListRequest{})
	wantDetails(t, err, wire.StoreUnavailable)
}
