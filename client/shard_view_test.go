package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// simulatedGroup carries out workers' plans one at a time, with no service.
type simulatedGroup struct {
	count      int
	now        time.Time
	workers    []*groupView
	holders    map[string]int64
	generation int64
	moves      int
}

func stateEvent(name string, generation int64) *leasedv1.WatchResponse {
	return &leasedv1.WatchResponse{State: &leasedv1.LeaseState{Name: name, Lease: &leasedv1.Lease{Generation: generation}}}
}

func (g *simulatedGroup) set(name string, generation int64) {
	g.holders[name] = generation
	g.now = g.now.Add(time.Microsecond)
	for _, worker := range g.workers {
		worker.apply(stateEvent(name, generation), g.now)
	}
}

func (g *simulatedGroup) join() {
	worker := newGroupView("group", g.count, time.Minute)
	for name, generation := range g.holders {
		worker.apply(stateEvent(name, generation), g.now)
	}
	worker.apply(&leasedv1.WatchResponse{Type: leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END}, g.now)
	g.workers = append(g.workers, worker)
}

func (g *simulatedGroup) leave(index int) {
	worker := g.workers[index]
	g.workers = append(g.workers[:index], g.workers[index+1:]...)
	for _, lease := range append(worker.shards, worker.ownSeat()) {
		if lease.mine != nil {
			g.set(lease.name, 0)
		}
	}
}

// settle returns each worker's load once no plan has anything left to do.
func (g *simulatedGroup) settle() (loads []int) {
	for changed := true; changed; {
		changed = false
		for _, worker := range g.workers {
			plan := worker.plan(g.now)
			changed = changed || len(plan.shed)+len(plan.take) > 0
			for _, lease := range plan.shed {
				lease.mine = nil
				g.set(lease.name, 0)
			}
			for _, lease := range plan.take {
				g.generation++
				lease.mine = &claim{lease: &Lease{generation: g.generation, granted: g.now, ctx: context.Background()}}
				g.set(lease.name, g.generation)
				if !lease.seat {
					g.moves++
				}
			}
		}
	}
	for _, worker := range g.workers {
		load := 0
		for _, shard := range worker.shards {
			if shard.mine != nil {
				load++
			}
		}
		loads = append(loads, load)
	}
	return loads
}

func TestPlansSpreadEvenlyAndMoveOnlyWhatTheyMust(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2, 5, 12, 97} {
		g := &simulatedGroup{count: count, holders: map[string]int64{}}
		var loads []int
		for range 200 {
			g.moves = 0
			var needed int
			if len(g.workers) < 2 || len(g.workers) < 9 && random.IntN(2) == 0 {
				g.join()
				loads = g.settle()
				needed = loads[len(loads)-1]
			} else {
				leaver := random.IntN(len(g.workers))
				needed = loads[leaver]
				g.leave(leaver)
				loads = g.settle()
			}
			total := 0
			for _, load := range loads {
				total += load
			}
			if total != count || slices.Max(loads)-slices.Min(loads) > 1 || g.moves != needed {
				t.Fatalf("%d shards: loads %v after %d moves, where %d were needed", count, loads, g.moves, needed)
			}
		}
	}
}

func TestShardThatItsWorkerHangsInIsTakenByAnother(t *testing.T) {
	for _, count := range []int{1, 4} {
		g := &simulatedGroup{count: count, holders: map[string]int64{}}
		g.join()
		g.settle()
		g.join()
		g.settle()
		hung := g.workers[0].shards[slices.IndexFunc(g.workers[0].shards, func(shard *groupLease) bool { return shard.mine != nil })]
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		hung.mine.lease.ctx = ended
		g.set(hung.name, 0)

		g.now = g.now.Add(2 * time.Minute)
		g.settle()
		for _, shard := range g.workers[1].shards {
			if shard.generation == 0 || shard.name == hung.name && shard.mine == nil {
				t.Fatalf("%d shards: %s is not served", count, shard.name)
			}
		}
	}
}

func TestViewIgnoresOtherNamesUnderThePrefix(t *testing.T) {
	view := newGroupView("group", 3, time.Minute)
	for _, name := range []string{"", "group/shards/3", "group/shards/01", "group/shards/-1", "group/other/1", "group/inner/workers/0"} {
		if view.find(name) != nil {
			t.Errorf("%q was taken for the group's", name)
		}
	}
}
