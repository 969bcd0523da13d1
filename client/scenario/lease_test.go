package scenario_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestOneHolderLabelGivesOneTenureAtATime(t *testing.T) {
	t.Parallel()
	service := startService(t)
	first := acquire(t, service.Client(), client.Holder("twin"))
	for _, c := range []*client.Client{service.Client(), connect(t, service.Endpoints())} {
		_, err := c.Acquire(t.Context(), "job", client.Holder("twin"))
		wantError(t, err, client.ErrHeld)
	}
	must(t, first.Release(t.Context()))
	second := acquire(t, service.Client(), client.Holder("twin"))
	for generation, want := range map[int64]bool{first.Generation(): false, second.Generation(): true} {
		if current, err := service.Client().Check(t.Context(), "job", generation); err != nil || current != want {
			t.Errorf("generation %d: current is %v, with the error %v", generation, current, err)
		}
	}
}

func TestCutOffHolderStopsBeforeTheStandbyIsGranted(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed.Proxy){
		"cut":             (*testbed.Proxy).Cut,
		"delayed replies": func(proxy *testbed.Proxy) { proxy.DelayReplies(shortTTL) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := startService(t)
			proxy := testbed.StartProxy(t, service.Endpoints()[0])
			holder := acquire(t, connect(t, []string{proxy.Address()}), client.TTL(shortTTL))
			_, renewed := holder.Deadline()
			<-renewed
			fault(proxy)
			acquire(t, service.Client(), client.Wait(patience))
			wantError(t, context.Cause(holder.Context()), client.ErrLost)
		})
	}
}

func TestCancelledLeaderKeepsTheLeaseThroughALongCleanUp(t *testing.T) {
	t.Parallel()
	c, database := startService(t).Client(), testbed.Database(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var cleanedUp atomic.Bool
	var leader errgroup.Group
	leader.Go(func() error {
		// The lock delay would outlast the standby's wait, so only a release lets it in.
		return c.Lead(ctx, "job", func(_ context.Context, lease *client.Lease) error {
			cancel()
			time.Sleep(shortTTL * 3 / 2)
			_, err := lease.Write(lease.Context(), client.Insert(database, "notes", bson.M{"clean": true}))
			cleanedUp.Store(true)
			return err
		}, client.TTL(shortTTL), client.LockDelay(time.Minute))
	})
	<-ctx.Done()
	acquire(t, c, client.Wait(30*time.Second))
	if !cleanedUp.Load() {
		t.Error("the successor started during the clean-up")
	}
	must(t, leader.Wait())
}

func TestWatchdogMovesTheLeaseOfHungWork(t *testing.T) {
	t.Parallel()
	c := startService(t).Client()
	hung := acquire(t, c, client.TTL(shortTTL), client.Watchdog(shortTTL))
	acquire(t, c, client.Wait(patience))
	wantError(t, context.Cause(hung.Context()), client.ErrStalled)
	_, err := c.Write(t.Context(), "job", hung.Generation(), client.Insert(testbed.Database(t), "notes", bson.D{}))
	wantError(t, err, client.ErrLost)
}

func TestEveryKindOfOperationReachesMongoDB(t *testing.T) {
	t.Parallel()
	lease, database := acquire(t, startService(t).Client()), testbed.Database(t)
	raw, err := bson.Marshal(bson.M{"_id": "raw", "n": 1})
	must(t, err)
	results, err := lease.Write(t.Context(),
		client.Insert(database, "c", bson.Raw(raw)),
		client.Insert(database, "c", struct{ N int }{2}),
		client.Replace(database, "c", bson.M{"_id": "upserted"}, bson.M{"n": 3}).Upsert(),
		client.Update(database, "c", bson.D{}, bson.D{{Key: "$inc", Value: bson.M{"n": 10}}}).Many().ExpectMatched(3),
		client.Update(database, "c", bson.M{"_id": "raw"}, []bson.M{{"$set": bson.M{"n": bson.M{"$multiply": bson.A{"$n", 2}}}}}),
		client.Delete(database, "c", bson.M{"n": bson.M{"$lt": 20}}).Many(),
	)
	must(t, err)
	if results[0].ID.StringValue() != "raw" || results[1].ID.Type != bson.TypeObjectID || results[2].Inserted != 1 ||
		results[3].Matched != 3 || results[4].Modified != 1 || results[5].Deleted != 2 {
		t.Errorf("got the results %+v", results)
	}
	must(t, testbed.Client(t).Database(database).Collection("c").FindOne(t.Context(), bson.M{"_id": "raw", "n": 22}).Err())
	_, err = lease.Write(t.Context(), client.Insert(database, "c", bson.Raw(raw)))
	wantError(t, err, client.ErrDuplicateKey)
}

func TestFailedShardDrainsTheOthersAndEndsTheWorker(t *testing.T) {
	t.Parallel()
	c := startService(t).Client()
	failure := errors.New("the disk is full")
	wantError(t, c.Shard(t.Context(), "group", 4, func(ctx context.Context, shard int, _ *client.Lease) error {
		if shard == 2 {
			return failure
		}
		<-ctx.Done()
		return nil
	}, client.TTL(time.Hour)), failure)
	for _, name := range []string{"group/workers/0", "group/shards/0", "group/shards/2"} {
		_, err := c.Acquire(t.Context(), name, client.Wait(patience))
		must(t, err)
	}
}

func TestOnlyTheNewerOfTwoClientsWithOneRequestIDCanWrite(t *testing.T) {
	t.Parallel()
	service := startService(t)
	older := acquire(t, service.Client(), client.RequestID("mine"))
	newer := acquire(t, connect(t, service.Endpoints()), client.RequestID("mine"))
	insert := client.Insert(testbed.Database(t), "payments", bson.M{})
	_, err := older.Write(t.Context(), insert)
	wantError(t, err, client.ErrLost)
	_, err = newer.Write(t.Context(), insert)
	must(t, err)
}
