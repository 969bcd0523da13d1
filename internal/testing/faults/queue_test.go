//go:build faults

package faults

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestWaitersOnThreeInstancesAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	const name, patient = "queue", 5 * time.Minute
	use := func(request history.Call) history.Call {
		tenure := r.insist(request)
		pause(t.Context(), 5*time.Millisecond)
		r.insist(r.under(tenure, history.Release))
		return tenure
	}
	first := r.expect(history.Done, r.acquire(name, time.Hour, 0))

	served := make([]history.Call, 200)
	var waiters sync.WaitGroup
	t.Cleanup(waiters.Wait)
	for i := range served {
		request := on(i%3, r.acquire(name, time.Minute, patient))
		waiters.Go(func() { served[i] = use(request) })
		r.await("a waiter to be queued", func() bool { return slices.Contains(r.insist(r.under(first, history.Get)).Queue, request.Request) })
	}
	var greedy []history.Call
	stopGreed := r.background(func(ctx context.Context) {
		for attempt := 0; pause(ctx, 5*time.Millisecond); attempt++ {
			// This one never queues: it tries to slip in between two tenures.
			if try := r.insist(on(attempt%3, r.acquire(name, time.Minute, 0))); try.Outcome == history.Done {
				greedy = append(greedy, try)
				r.insist(r.under(try, history.Release))
			}
		}
	})
	var looped []history.Call
	stopLoop := r.background(func(ctx context.Context) {
		for len(looped) == 0 || ctx.Err() == nil {
			looped = append(looped, use(r.acquire(name, time.Minute, patient)))
		}
	})

	r.expect(history.Done, r.under(first, history.Release))
	waiters.Wait()
	stopLoop()
	stopGreed()
	last := first
	for _, tenure := range served {
		if tenure.Outcome != history.Done || tenure.Generation <= last.Generation {
			t.Fatalf("%v was not served after %v", &tenure, &last)
		}
		last = tenure
	}
	for _, tenure := range slices.Concat(greedy, looped) {
		if tenure.Outcome != history.Done || tenure.Generation <= last.Generation {
			t.Fatalf("a latecomer got %v, with the last waiter at generation %d", &tenure, last.Generation)
		}
	}
	r.verify()
}

func TestSixDeadInstancesWaitersDelayAHandOffByThreeSecondsInAllAndLeaveTheQueue(t *testing.T) {
	t.Parallel()
	const name, dying, patient = "bereaved", 6, 5 * time.Minute
	r := record(startClusterOf(oneMember(t), slices.Repeat([]string{testbed.Build(t, "cmd/leased")}, 1+dying)...))
	holder := r.expect(history.Done, r.acquire(name, time.Hour, 0))
	join := func(instance int) history.Call {
		request := on(instance, r.acquire(name, time.Hour, patient))
		r.launch(request)
		r.await("a waiter to be queued", func() bool { return slices.Contains(r.insist(r.under(holder, history.Get)).Queue, request.Request) })
		return request
	}
	for i := range dying {
		join(1 + i)
	}
	survivor := join(0)

	for i := 1; i <= dying; i++ {
		// Some write one more heartbeat than others, so their places fall vacant at different times.
		pause(t.Context(), store.HeartbeatInterval/4)
		r.disturbAs(history.Disturbance{What: killInstance, Instance: i, Dead: true}, r.instances[i].Kill)
	}
	handOff := r.stopwatch()
	r.expect(history.Done, r.under(holder, history.Release))
	r.await("the next grant", func() bool { return r.insist(r.under(holder, history.Get)).Generation > holder.Generation })
	handOff("the hand-off", isolation)
	if got := r.expect(history.Done, survivor); got.Generation != holder.Generation+1 {
		t.Errorf("the survivor got %v", &got)
	}

	// Get lists no vacant place, so only the stored queue shows that they are gone.
	leaving := r.stopwatch()
	r.await("the dead waiters' places to be given up", func() bool {
		queued, err := r.client.Database(ownDatabase).Collection("leases").CountDocuments(t.Context(), bson.M{"_id": name, "queue.0": bson.M{"$exists": true}})
		return err == nil && queued == 0
	})
	leaving("giving up the places", 10*time.Second+slack)
	r.verify()
}
