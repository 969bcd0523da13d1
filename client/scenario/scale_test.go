//go:build integration

package scenario_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// shardGroup runs workers and fails the test if two are ever in one shard.
type shardGroup struct {
	t         *testing.T
	endpoints []string
	count     int

	mutex       sync.Mutex
	owners      map[int]int
	generations map[int]int64
	grants      int
}

func newShardGroup(t *testing.T, count int) *shardGroup {
	return &shardGroup{t: t, endpoints: startService(t).Endpoints(), count: count, owners: map[int]int{}, generations: map[int]int64{}}
}

// join starts a worker, and returns a function that stops it and waits.
func (g *shardGroup) join(worker int) (leave func()) {
	c := connect(g.t, g.endpoints)
	ctx, cancel := context.WithCancel(g.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := c.Shard(ctx, "group", g.count, func(ctx context.Context, shard int, lease *client.Lease) error {
			defer g.enter(worker, shard, lease.Generation())()
			<-ctx.Done()
			// A drain takes time, in which the shard must not move.
			time.Sleep(50 * time.Millisecond)
			if cause := context.Cause(lease.Context()); cause != nil {
				g.t.Errorf("shard %d was not held through its drain: %v", shard, cause)
			}
			return ctx.Err()
		})
		if !errors.Is(err, context.Canceled) {
			g.t.Errorf("worker %d: %v", worker, err)
		}
	})
	leave = func() { cancel(); running.Wait() }
	g.t.Cleanup(leave)
	return leave
}

func (g *shardGroup) enter(worker, shard int, generation int64) (exit func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if owner, taken := g.owners[shard]; taken || generation <= g.generations[shard] {
		g.t.Errorf("worker %d entered shard %d at generation %d, after worker %d at %d", worker, shard, generation, owner, g.generations[shard])
	}
	g.owners[shard], g.generations[shard] = worker, generation
	g.grants++
	return func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		delete(g.owners, shard)
	}
}

// settle waits for an even spread, and returns the grants since it last did.
func (g *shardGroup) settle(workers int) (grants int) {
	g.t.Helper()
	testbed.Eventually(g.t, fmt.Sprintf("%d shards are spread over %d workers", g.count, workers), func() bool {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		loads := map[int]int{}
		for _, owner := range g.owners {
			loads[owner]++
		}
		for _, load := range loads {
			if load < g.count/workers || load > (g.count+workers-1)/workers {
				return false
			}
		}
		if len(g.owners) < g.count || len(loads) != workers {
			return false
		}
		grants, g.grants = g.grants, 0
		return true
	})
	return grants
}

func TestThousandShardsRebalanceOverTenWorkersWithNoOverlap(t *testing.T) {
	t.Parallel()
	g := newShardGroup(t, 1000)
	for worker := range 9 {
		g.join(worker)
	}
	g.settle(9)
	leave := g.join(9)
	joined := g.settle(10)
	leave()
	// A tenth of the shards must move each time. Workers that hear of a change at
	// different moments can move a few more.
	if left := g.settle(9); joined > 120 || left > 120 {
		t.Errorf("%d shards moved at the join and %d at the departure", joined, left)
	}
}

func TestThousandGoroutinesOfOneClientTakeTurns(t *testing.T) {
	t.Parallel()
	c, database := startService(t).Client(), testbed.Database(t)
	counters := testbed.Client(t).Database(database).Collection("counters")
	_, err := counters.InsertOne(t.Context(), bson.M{"count": 0})
	must(t, err)
	read := func(ctx context.Context) (int, error) {
		var counter struct{ Count int }
		err := counters.FindOne(ctx, bson.D{}).Decode(&counter)
		return counter.Count, err
	}
	var group errgroup.Group
	for range 1000 {
		group.Go(func() error {
			// Reading and then setting loses a count whenever two tenures overlap.
			return c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
				count, err := read(ctx)
				if err == nil {
					_, err = lease.Write(ctx, client.Replace(database, "counters", bson.D{}, bson.M{"count": count + 1}))
				}
				return err
			})
		})
	}
	must(t, group.Wait())
	if count, err := read(t.Context()); count != 1000 {
		t.Fatalf("the count is %d, with the error %v", count, err)
	}
}
