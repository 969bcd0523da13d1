package server

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// slowCommits makes concurrent requests share their transactions.
func (s *site) slowCommits() {
	s.failCommands(bson.M{"blockConnection": true, "blockTimeMS": 50}, "commitTransaction")
}

func TestAWriteThatNeedsTooMuchMemoryFailsAlone(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.mustWrite(held, n.increment("bad"))
	greedy := n.update("counters", &leasedv1.Update{
		Filter:   jsonDocument(`{"_id": "bad"}`),
		Pipeline: []*leasedv1.Document{jsonDocument(`{"$set": {"x": {"$range": [0, {"$add": ["$count", 2000000000]}]}}}`)},
	})
	n.slowCommits()
	count, stop := keepWriting(n, held, "good", 20)
	testbed.Eventually(t, "writes to flow", func() bool { return count() > 0 })
	_, err := n.write(held, "", greedy)
	n.wantCount("good", stop())
	wantDetails(t, err, wire.WriteRejected)
}

// upsertOf inserts a document whose fields MongoDB computes, so that a small request can make them huge.
func (s *site) upsertOf(fields string) *leasedv1.Operation {
	return s.update("huge", &leasedv1.Update{
		Filter: jsonDocument(`{}`), Upsert: true, Pipeline: []*leasedv1.Document{jsonDocument(`{"$set": {` + fields + `}}`)},
	})
}

// mebibytes is an expression for a text, repeated 2^20 times.
func mebibytes(text string) string {
	return `{"$reduce": {"input": {"$range": [0, 20]}, "initialValue": "` + text + `", "in": {"$concat": ["$$value", "$$value"]}}}`
}

func TestAWriteThatOnlyItsCommitRefusesFailsAlone(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.slowCommits()
	count, stop := keepWriting(n, held, "good", 8)
	testbed.Eventually(t, "writes to flow", func() bool { return count() > 0 })
	// The document fits, but not its oplog entry, which has the _id twice.
	_, err := n.write(held, "id", n.upsertOf(`"_id": `+mebibytes("12")+`, "rest": `+mebibytes("1234567890123")))
	n.wantCount("good", stop())
	wantDetails(t, err, wire.WriteRejected)
	wantEqual(t, "the bytes stored", len(n.contents("huge")), 0)
}

func TestAWriteWhoseIDsCannotBeReturnedIsRefused(t *testing.T) {
	n := alone(t)
	// Each of these characters takes six bytes in JSON.
	_, err := n.write(n.hold("job"), "id", n.insert("items", `{}`), n.upsertOf(`"_id": `+mebibytes(strings.Repeat(`\u0001`, 8))))
	wantDetails(t, err, wire.WriteRejected, "operation", 1)
	wantEqual(t, "the operation before it", n.contents("items"), "")
}

func TestAFloodOfRenewalsDoesNotStarveARevoke(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.slowCommits()
	var holders, started sync.WaitGroup
	for range 400 {
		started.Add(1)
		holders.Go(func() {
			err := n.renew(held)
			for started.Done(); err == nil; {
				err = n.renew(held)
			}
			wantRefusal(t, "the last renewal", err, wire.LeaseLost)
		})
	}
	started.Wait()
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job"})
	holders.Wait()
	mustSucceed(t, err)
}

func TestWaitersLostInAnOutageAreWithdrawnAllAtOnce(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	var waiters []<-chan acquired
	for range 12 {
		waiters = append(waiters, n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job"}))
	}
	testbed.Eventually(t, "a queue", func() bool { return len(n.state("job").GetWaiters()) == len(waiters) })
	heal := n.failCommands(bson.M{"errorCode": 64}, "update")
	for _, waiter := range waiters {
		wantDetails(t, (<-waiter).err, wire.StoreUnavailable)
	}
	heal()
	n.running.log.await(t, "regained MongoDB")
	next := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "standby"})
	testbed.Eventually(t, "only the standby to be listed", func() bool {
		listed := n.state("job").GetWaiters()
		if len(listed) > 1 && len(listed) < len(waiters) {
			t.Fatalf("the lost waiters are withdrawn one by one: %d places are left", len(listed))
		}
		return len(listed) == 1 && listed[0].GetHolder() == "standby"
	})
	n.release(held)
	mustSucceed(t, (<-next).err)
}

func TestSlowWritesLeaveRoomForOthers(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.mustWrite(held, n.insert("items", `{"_id": 1}`))
	slowUpdate := endless(n, held)
	slowWrites, stop := context.WithCancel(n.ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for i := range 6 {
		other := n.hold(fmt.Sprint("slow", i))
		request := &leasedv1.FencedWriteRequest{Name: other.GetName(), Generation: other.GetGeneration(), Operations: []*leasedv1.Operation{slowUpdate}}
		callers.Go(func() { _, _ = n.FencedWrite(slowWrites, request) })
	}
	testbed.Eventually(t, "slow writes to run", func() bool { return n.longWrites() >= 2 })
	for range 5 {
		mustSucceed(t, n.renew(held))
		if count := n.longWrites(); count > 3 {
			t.Fatalf("%d slow writes are running", count)
		}
	}
	_, err := n.write(held, "", n.insert("items", `{"_id": 1}`))
	wantDetails(t, err, wire.DuplicateKey)
}

func TestActiveLeasesAreFoundAmongManyIdleOnes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	mustSucceed(t, s.start().running.stop())
	var states []any
	for i := range 10002 {
		states = append(states, bson.M{"_id": fmt.Sprintf("%05d", i), "format": 2, "stamp": 1, "phase": "free", "disabled": i%5000 <= 1 || i == 4999})
	}
	_, err := s.own.Collection("leases").InsertMany(s.ctx, states)
	mustSucceed(t, err)
	page, err := s.start().List(s.ctx, &leasedv1.ListRequest{ActiveOnly: true})
	mustSucceed(t, err)
	var names string
	for _, state := range page.GetStates() {
		names += state.GetName() + " "
	}
	wantEqual(t, "active leases", names, "00000 00001 04999 05000 05001 10000 10001 ")
}

// G2 rests on this: a transaction that saw no lease, and an old floor, cannot
// create the lease after others have created and purged it.
func TestMongoDBNoticesALeaseThatCameAndWent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	leases := s.data.Collection("leases")
	mustSucceed(t, s.data.CreateCollection(s.ctx, leases.Name()))
	inside, end := s.begin()
	defer end()
	count, err := leases.CountDocuments(inside, bson.M{})
	mustSucceed(t, err)
	wantEqual(t, "leases", count, 0)
	_, err = leases.InsertOne(s.ctx, bson.M{"_id": "job"})
	mustSucceed(t, err)
	_, err = leases.DeleteOne(s.ctx, bson.M{"_id": "job"})
	mustSucceed(t, err)
	if _, err = leases.InsertOne(inside, bson.M{"_id": "job"}); err == nil {
		t.Fatal("the insert did not conflict")
	}
}

func TestAClosedFenceAmongManyStopsOnlyItsOwnWrites(t *testing.T) {
	n := newSite(t).start()
	closed := n.hold("closed")
	n.mustWrite(closed, n.increment("closed"))
	n.slowCommits()
	var stops []func() int
	for _, name := range []string{"a", "b", "c"} {
		count, stop := keepWriting(n, n.hold(name), name, 2)
		testbed.Eventually(t, "writes to flow", func() bool { return count() > 0 })
		stops = append(stops, stop)
	}
	// This is how an end through another instance looks until the mirror has heard of it.
	_, err := n.own.Collection("fences").DeleteMany(n.ctx, bson.M{"_id": bson.M{"$regex": "^closed"}})
	mustSucceed(t, err)
	_, err = n.write(closed, "", n.increment("closed"))
	wantRefusal(t, "a write whose fence is gone", err, wire.StoreUnavailable)
	for i, name := range []string{"a", "b", "c"} {
		n.wantCount(name, stops[i]())
	}
	n.wantCount("closed", 1)
}
