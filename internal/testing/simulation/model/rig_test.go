package model

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// rig is two instances' stores on one database, and ways to break it.
type rig struct {
	*testing.T
	store.Store
	other store.Store

	pause func(time.Duration)
	// beside starts work beside the test.
	beside func(work func())
	// loseReplies lets the first store's commits apply, and loses their replies.
	loseReplies func()
	// makeGap breaks the change streams that start before now.
	makeGap func()
	// depose ends the primary's term, and awaitPrimary waits for the next.
	depose, awaitPrimary func()
}

// onBoth runs one test on the model and on MongoDB. Such tests share a server's
// fail points and its primary, so they do not run in parallel.
func onBoth(t *testing.T, test func(*rig)) {
	t.Run("model", func(t *testing.T) {
		clock := &scheduler.Scheduler{}
		clock.Run(func(process *scheduler.Process) {
			d := New(clock, rand.New(rand.NewPCG(1, 1)))
			first, other := d.Connect(process, "first"), d.Connect(process, "other")
			test(&rig{
				T: t, Store: first, other: other, pause: process.Pause, beside: process.Go,
				loseReplies: func() { first.Trouble = LostReplies }, makeGap: d.ForgetLog, depose: d.Elect, awaitPrimary: first.FindPrimary,
			})
		})
	})
	t.Run("MongoDB", func(t *testing.T) { test(realRig(t)) })
}

func realRig(t *testing.T) *rig {
	var running sync.WaitGroup
	client, database := testbed.Client(t), testbed.Database(t)
	r := &rig{T: t, pause: time.Sleep, beside: running.Go}
	recorder, err := telemetry.New(metricnoop.NewMeterProvider(), tracenoop.NewTracerProvider(), slog.New(slog.DiscardHandler))
	r.must(err)
	open := func() store.Store {
		opened, err := mongodb.Open(t.Context(), mongodb.Config{
			URI: testbed.Mongo(t), Database: database, HistoryRetention: time.Hour, JobRetention: time.Hour, Telemetry: recorder,
		})
		r.must(err)
		running.Go(func() { opened.Run(t.Context()) })
		t.Cleanup(func() {
			running.Wait()
			opened.Close()
		})
		return opened
	}
	r.Store = open()
	r.other = open()
	r.must(client.Database(DataDatabase).Collection(data).Drop(t.Context()))
	r.must(client.Database(DataDatabase).CreateCollection(t.Context(), data))

	administer := func(command bson.D) { r.must(client.Database("admin").RunCommand(context.Background(), command).Err()) }
	failCommits := func(mode string) {
		administer(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: mode}, {Key: "data", Value: bson.M{
			"failCommands": bson.A{"commitTransaction"}, "writeConcernError": bson.M{"code": 100, "errmsg": "no majority"},
		}}})
	}
	r.loseReplies = func() {
		failCommits("alwaysOn")
		t.Cleanup(func() { failCommits("off") })
	}
	r.makeGap = func() { r.must(client.Database(database).Collection("leases").Drop(t.Context())) }
	r.depose = func() { administer(bson.D{{Key: "replSetStepDown", Value: 1}, {Key: "force", Value: true}}) }
	r.awaitPrimary = func() {
		testbed.Eventually(t, "a primary", func() bool {
			_, err := r.Now(t.Context())
			return err == nil
		})
	}
	return r
}

// data is the callers' collection.
const data = "data"

// limit is long because only a failing test spends it.
const limit = 20 * time.Second

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantFailure(err error, want store.Failure) {
	r.Helper()
	if err == nil || store.Classify(err) != want {
		r.Fatalf("got %v, which is failure %d; want failure %d", err, store.Classify(err), want)
	}
}

func (r *rig) transact(body func(store.Transaction) error) error {
	return r.Transact(r.Context(), limit, body)
}

func (r *rig) now() store.Time {
	r.Helper()
	at, err := r.Now(r.Context())
	r.must(err)
	return at
}

func (r *rig) readIn(t store.Transaction, name string) lease.State {
	r.Helper()
	states, err := t.ReadLeases([]string{name})
	r.must(err)
	return states[name]
}

func (r *rig) read(name string) (state lease.State) {
	r.Helper()
	r.must(r.transact(func(t store.Transaction) error {
		state = r.readIn(t, name)
		return nil
	}))
	return state
}

func changeOf(state lease.State, commands ...lease.Command) *lease.Change {
	change := lease.Begin(state, lease.Setting{Now: time.Unix(1000, 0)})
	for _, command := range commands {
		change.Apply(command)
	}
	return change
}

func (r *rig) save(changes ...*lease.Change) error {
	return r.transact(func(t store.Transaction) error { return t.Save(changes) })
}

// apply commits commands, and returns the new state.
func (r *rig) apply(name string, commands ...lease.Command) lease.State {
	r.Helper()
	change := changeOf(r.read(name), commands...)
	r.must(r.save(change))
	return change.State
}

// settle commits a command with the facts that it needs, and returns its outcome.
func (r *rig) settle(name string, command lease.Command) (outcome lease.Outcome) {
	r.Helper()
	r.must(r.transact(func(t store.Transaction) error {
		state := r.readIn(t, name)
		facts := map[string]lease.Facts{}
		for {
			change := lease.Begin(state, lease.Setting{Now: time.Unix(1000, 0), Facts: facts[name]})
			outcome = change.Apply(command)
			if !change.Needs.Any() {
				return t.Save([]*lease.Change{change})
			}
			r.must(t.ReadFacts(map[string]lease.Needs{name: change.Needs}, facts))
		}
	}))
	return outcome
}

func acquire(requestID string) lease.Acquire {
	return lease.Acquire{Key: requestID, Digest: []byte("digest"), Holder: requestID, TTL: time.Minute}
}

// hold grants generation 1, with its fence.
func (r *rig) hold(name string) lease.State {
	r.Helper()
	return r.apply(name, acquire("holder"), lease.OpenFence{Generation: 1})
}

func writeOf(name string, statements ...store.Statement) []store.Write {
	return []store.Write{{Name: name, Generation: 1, Statements: statements}}
}

func (r *rig) write(writes []store.Write, part int) (results [][]store.Result, err error) {
	err = r.transact(func(t store.Transaction) error {
		results, err = t.Apply(writes, part)
		return err
	})
	return results, err
}

// await is testbed.Eventually on the rig's clock.
func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	const interval = 10 * time.Millisecond
	for waited := time.Duration(0); !condition(); waited += interval {
		if waited > limit {
			r.Fatalf("waited in vain for %s", what)
		}
		r.pause(interval)
	}
}
