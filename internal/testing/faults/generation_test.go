//go:build faults

package faults

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestGenerationsRiseThroughEveryKindOfEnd(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	const name = "reused"
	purge := func(tenure history.Call) {
		r.expect(history.Done, r.under(tenure, history.Release))
		r.expect(history.Done, r.under(tenure, history.Purge))
		if left := r.stored("leases"); left != 0 {
			t.Fatalf("the purge left %d leases", left)
		}
	}
	var earlier []history.Call
	for round, end := range []func(history.Call){
		func(tenure history.Call) { r.expect(history.Done, r.under(tenure, history.Release)) },
		nil, // It lapses.
		func(tenure history.Call) {
			revoke := r.under(tenure, history.Revoke)
			revoke.Force = true
			r.expect(history.Done, revoke)
		},
		purge,
		func(tenure history.Call) {
			purge(tenure)
			r.disturb("restart everything", history.Everything, func() {
				r.whileStopped(func() { r.restart(r.members[0]) })
			})
		},
		purge,
	} {
		ttl := time.Hour
		if end == nil {
			ttl, end = shortTTL, func(history.Call) {}
		}
		tenure := r.expect(history.Done, on(round%3, r.acquire(name, ttl, recovery)))
		for _, old := range earlier {
			if tenure.Generation <= old.Generation {
				t.Errorf("generation %d came after %d", tenure.Generation, old.Generation)
			}
			r.expect(history.Lost, r.under(old, history.Write))
			r.expect(history.Lost, r.under(old, history.Renew))
		}
		r.insist(r.under(tenure, history.Write))
		earlier = append(earlier, tenure)
		end(tenure)
	}
	r.verify()
}

func TestPurgingOneOffNamesShrinksStorageAndKeepsTheirGenerations(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	tenures := make([]history.Call, sized(1_000, 100_000))
	each(t, len(tenures), func(i int) error {
		tenures[i] = r.insist(on(i%3, r.acquire(fmt.Sprint("once/", i), time.Hour, 0)))
		for _, call := range []history.Call{tenures[i], r.insist(r.under(tenures[i], history.Write)), r.insist(r.under(tenures[i], history.Release))} {
			if call.Outcome != history.Done {
				return fmt.Errorf("%s: %v %s", call.Name, &call, call.Result)
			}
		}
		return nil
	})
	if stored := r.stored("leases"); stored != len(tenures) {
		t.Fatalf("%d leases are stored; want %d", stored, len(tenures))
	}

	r.expect(history.Done, history.Call{Kind: history.Purge, Name: "once/"})
	if leases, fences := r.stored("leases"), r.stored("fences"); leases != 0 || fences != 0 {
		t.Errorf("the purge left %d leases and %d fences", leases, fences)
	}
	for i := 0; i < len(tenures); i += len(tenures) / 20 {
		old := tenures[i]
		r.expect(history.Lost, r.under(old, history.Write))
		if again := r.expect(history.Done, r.acquire(old.Name, time.Hour, 0)); again.Generation <= old.Generation {
			t.Errorf("%s: generation %d came after %d", old.Name, again.Generation, old.Generation)
		}
		r.expect(history.Lost, r.under(old, history.Write))
	}
}

func TestGenerationsRiseAfterARestoreFromBackup(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	reach := func(generation int64) history.Call {
		for {
			tenure := r.expect(history.Done, r.acquire("restored", time.Hour, 0))
			r.expect(history.Done, r.under(tenure, history.Write))
			if tenure.Generation >= generation {
				return tenure
			}
			r.expect(history.Done, r.under(tenure, history.Release))
		}
	}
	fifth := reach(5)
	restore := r.backUp()
	r.expect(history.Done, r.under(fifth, history.Release))
	twentieth := reach(20)
	isLast := func(event history.Event) bool { return event.Generation == twentieth.Generation }
	for _, w := range r.watchers {
		r.await("a watcher to catch up", func() bool { return slices.ContainsFunc(w.seen(), isLast) })
	}

	r.whileStopped(func() {
		restore()
		execute(t, testbed.Build(t, "cmd/leased"), "after-restore", "--mongo-uri", r.uri, "--database", ownDatabase)
	})

	for _, old := range []history.Call{fifth, twentieth} {
		r.expect(history.Lost, r.under(old, history.Write))
		r.expect(history.Lost, r.under(old, history.Renew))
	}
	next := r.expect(history.Done, r.acquire("restored", time.Hour, 0))
	if next.Generation <= twentieth.Generation {
		t.Errorf("generation %d came after %d", next.Generation, twentieth.Generation)
	}
	r.expect(history.Done, r.under(next, history.Write))
	for _, w := range r.watchers {
		r.await("a watcher to see the new tenure", func() bool {
			return slices.ContainsFunc(w.seen(), func(event history.Event) bool { return event.Generation == next.Generation })
		})
		if events := w.seen(); events[slices.IndexFunc(events, isLast)+1].Type != history.Reset {
			t.Errorf("a watcher crossed the restore without a snapshot: %v", events[slices.IndexFunc(events, isLast):])
		}
	}
}

// backUp copies the service's documents, and returns a function that puts them back.
func (c *cluster) backUp() (restore func()) {
	own := c.client.Database(ownDatabase)
	names, err := own.ListCollectionNames(c.t.Context(), bson.M{})
	must(c.t, err)
	backup := map[string][]bson.D{}
	for _, name := range names {
		var documents []bson.D
		c.readAll(own.Collection(name), &documents)
		backup[name] = documents
	}
	return func() {
		for name, documents := range backup {
			must(c.t, own.Collection(name).Drop(c.t.Context()))
			if len(documents) > 0 {
				_, err := own.Collection(name).InsertMany(c.t.Context(), documents)
				must(c.t, err)
			}
		}
	}
}

func (c *cluster) whileStopped(work func()) {
	for _, i := range c.instances {
		i.Signal(syscall.SIGTERM)
	}
	for _, i := range c.instances {
		i.Wait()
	}
	work()
	for _, i := range c.instances {
		i.start()
	}
}

// stored counts documents, less the heartbeats that instances keep among the leases.
func (c *cluster) stored(collection string) int {
	count, err := c.client.Database(ownDatabase).Collection(collection).CountDocuments(c.t.Context(), bson.M{"_id": bson.M{"$type": "string"}})
	must(c.t, err)
	return int(count)
}
