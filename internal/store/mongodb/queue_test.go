package mongodb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// queueRig saves revisions of one lease, and remembers them.
type queueRig struct {
	*testing.T
	store  *Store
	state  lease.State
	saved  []lease.State
	times  []store.Time
	joined int
}

func newQueueRig(t *testing.T, uri, database string) *queueRig {
	r := &queueRig{T: t, state: lease.Unused("job", 0)}
	recorder, err := telemetry.New(metricnoop.NewMeterProvider(), tracenoop.NewTracerProvider(), slog.New(slog.DiscardHandler))
	r.must(err)
	r.store, err = Open(t.Context(), Config{URI: uri, Database: database, Telemetry: recorder})
	r.must(err)
	t.Cleanup(r.store.Close)
	return r
}

func (r *queueRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *queueRig) transact(body func(store.Transaction) error) (store.Time, error) {
	var attempt store.Transaction
	err := r.store.Transact(r.Context(), 20*time.Second, func(t store.Transaction) error {
		attempt = t
		return body(t)
	})
	if err != nil {
		return 0, err
	}
	return attempt.Committed().Time, nil
}

func (r *queueRig) save(before lease.State, queue []lease.Waiter) (lease.State, store.Time, error) {
	change := &lease.Change{Before: before, State: before, Revised: true}
	change.State.Revision++
	change.State.Queue = append([]lease.Waiter(nil), queue...)
	at, err := r.transact(func(t store.Transaction) error { return t.Save([]*lease.Change{change}) })
	return change.State, at, err
}

func (r *queueRig) revise(queue []lease.Waiter) {
	r.Helper()
	state, at, err := r.save(r.state, queue)
	r.must(err)
	if !slices.EqualFunc(state.Queue, queue, func(got, want lease.Waiter) bool {
		want.Rank = got.Rank
		return reflect.DeepEqual(got, want)
	}) {
		r.Fatal("Save changed more of the queue than its ranks")
	}
	r.state = state
	r.saved = append(r.saved, state)
	r.times = append(r.times, at)
}

func (r *queueRig) newcomers(count int) (waiters []lease.Waiter) {
	for range count {
		r.joined++
		waiters = append(waiters, lease.Waiter{
			Key: fmt.Sprintf("request-%018d", r.joined), Digest: make([]byte, 32), Holder: "holder",
			Instance: r.store.Instance(), Since: time.UnixMilli(int64(r.joined)).UTC(),
		})
	}
	return waiters
}

// shaken is the queue after a few of the things that rules do to one.
func (r *queueRig) shaken(random *rand.Rand) []lease.Waiter {
	queue := slices.Clone(r.state.Queue)
	for range 1 + random.IntN(3) {
		kind := random.IntN(20)
		if kind < 6 || len(queue) == 0 {
			queue = append(queue, r.newcomers(1+random.IntN(50))...)
			continue
		}
		place := random.IntN(len(queue))
		switch waiter := queue[place]; {
		case kind < 10:
			queue = queue[min(place, 20):]
		case kind < 12:
			queue = slices.Delete(queue, place, place+1)
		case kind < 14:
			queue = slices.Insert(slices.Delete(queue, place, place+1), 0, waiter)
		case kind < 16:
			queue = slices.DeleteFunc(queue, func(lease.Waiter) bool { return random.IntN(2) == 0 })
		case kind < 19:
			// Reflection changes any field, so that one which samePlace forgets fails the test.
			fields := reflect.ValueOf(&queue[place]).Elem()
			fill(random, fields.Field(random.IntN(fields.NumField())))
			queue[place].Rank = waiter.Rank
		default:
			queue = nil
		}
	}
	return queue
}

func (r *queueRig) wantState(source string, got lease.State, revision int) {
	r.Helper()
	if want := r.saved[revision]; !reflect.DeepEqual(got, want) {
		r.Fatalf("%s gave revision %d as\n%+v\nwant\n%+v", source, revision, got, want)
	}
}

func (r *queueRig) checkRead() {
	r.Helper()
	var states map[string]lease.State
	_, err := r.transact(func(t store.Transaction) (err error) {
		states, err = t.ReadLeases([]string{r.state.Name})
		return err
	})
	r.must(err)
	r.wantState("a read", states[r.state.Name], len(r.saved)-1)
}

func (r *queueRig) checkSnapshot(revision int) {
	r.Helper()
	listed := false
	for state, err := range r.store.Leases(r.Context(), r.times[revision], store.Scan{ActiveOnly: true}) {
		r.must(err)
		r.wantState("a snapshot", state, revision)
		listed = true
	}
	if listed == r.saved[revision].Idle() {
		r.Fatalf("revision %d has %d places, and whether it is active is %v", revision, len(r.saved[revision].Queue), listed)
	}
}

// follow returns the revisions from one to the last.
func (r *queueRig) follow(first int) (states []lease.State, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), 30*time.Second)
	defer cancel()
	err = r.store.Follow(ctx, r.times[first], func(notice *store.Notice) bool {
		if notice.Kind == store.Revised {
			states = append(states, notice.State)
		}
		return first+len(states) < len(r.saved)
	})
	return states, err
}

func (r *queueRig) checkStream(first int) {
	r.Helper()
	states, err := r.follow(first)
	r.must(err)
	for i, state := range states {
		r.wantState(fmt.Sprint("a stream from revision ", first), state, first+i)
	}
}

func (r *queueRig) storedPages() int {
	r.Helper()
	count, err := r.store.own.Collection(pagesCollection).CountDocuments(r.Context(), bson.M{})
	r.must(err)
	return int(count)
}

func (r *queueRig) checkRandomChanges(seed uint64) {
	const revisions = 80
	random := rand.New(rand.NewPCG(seed, 0))
	mostPages := 0
	for range revisions {
		r.revise(r.shaken(random))
		r.checkRead()
		stored, used := r.storedPages(), len(pagesOf(r.state.Queue))
		if stored != used {
			r.Fatalf("%d pages are stored, and the queue uses %d", stored, used)
		}
		mostPages = max(mostPages, stored)
	}
	if mostPages < 3 {
		r.Fatalf("the queue never had more than %d pages", mostPages)
	}
	for revision := range revisions {
		r.checkSnapshot(revision)
	}
	for first := 0; first < revisions; first += 13 {
		r.checkStream(first)
	}
}

func TestEveryReaderGivesTheQueueThatWasSaved(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			newQueueRig(t, testbed.Mongo(t), testbed.Database(t)).checkRandomChanges(seed)
		})
	}
}

func TestAStaleChangeLeavesThePagesAlone(t *testing.T) {
	r := newQueueRig(t, testbed.Mongo(t), testbed.Database(t))
	r.revise(r.newcomers(100))
	stale := r.state
	r.revise(slices.Concat(stale.Queue, r.newcomers(pageSize)))
	for _, queue := range [][]lease.Waiter{nil, slices.Concat(stale.Queue, r.newcomers(pageSize))} {
		if _, _, err := r.save(stale, queue); store.Classify(err) != store.Stale {
			t.Errorf("a stale change to %d places gave %v", len(queue), err)
		}
		r.checkRead()
	}
}

func TestAStreamHasAGapWhereItCannotReadThePages(t *testing.T) {
	r := newQueueRig(t, testbed.Mongo(t), testbed.Database(t))
	r.revise(r.newcomers(100))
	r.revise(r.state.Queue[1:])
	const snapshotTooOld = 239
	r.must(testbed.Client(t).Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: bson.M{"times": 1}},
		{Key: "data", Value: bson.M{
			"failCommands": bson.A{"find"}, "namespace": r.store.own.Name() + "." + pagesCollection, "errorCode": snapshotTooOld,
		}},
	}).Err())
	// One that saw the pages being made reads none.
	r.checkStream(0)
	if states, err := r.follow(1); !errors.Is(err, store.ErrGap) || len(states) > 0 {
		t.Fatalf("got %d states and %v, want a gap", len(states), err)
	}
}

func TestAfterRestoreMendsPagesThatDoNotMatchTheirLease(t *testing.T) {
	r := newQueueRig(t, testbed.Mongo(t), testbed.Database(t))
	r.revise(r.newcomers(100))
	r.revise(r.state.Queue[1:])
	pages := r.store.own.Collection(pagesCollection)
	_, err := pages.DeleteOne(t.Context(), bson.M{"_id": pageKey(r.state.Name, 2)})
	r.must(err)
	_, err = pages.InsertOne(t.Context(), bson.M{"_id": pageKey(r.state.Name, 99)})
	r.must(err)
	read := func(t store.Transaction) error {
		_, err := t.ReadLeases([]string{r.state.Name})
		return err
	}
	if _, err := r.transact(read); !errors.Is(err, errMissingPage) {
		t.Fatalf("a read without a page gave %v", err)
	}

	_, err = AfterRestore(t.Context(), testbed.Mongo(t), r.store.own.Name(), 0)
	r.must(err)
	_, err = r.transact(read)
	r.must(err)
	if left := r.storedPages(); left != 0 {
		t.Fatalf("%d pages are left", left)
	}
}

func TestFormat1KeepsALongQueueInTheLease(t *testing.T) {
	database := testbed.Client(t).Database(testbed.Database(t))
	if _, err := database.Collection(metaCollection).InsertOne(t.Context(), bson.M{"_id": metaID, formatField: store.Format1}); err != nil {
		t.Fatal(err)
	}
	r := newQueueRig(t, testbed.Mongo(t), database.Name())
	r.revise(r.newcomers(100))
	r.revise(r.state.Queue[1:])
	whole, err := database.Collection(leasesCollection).CountDocuments(t.Context(), bson.M{"queue": bson.M{"$size": 99}, "queue.rank": bson.M{"$exists": false}})
	r.must(err)
	if whole != 1 || r.storedPages() != 0 {
		t.Fatalf("%d leases hold their whole queue, and there are %d pages", whole, r.storedPages())
	}
}

func TestALongQueueAddsLittleToTheOplog(t *testing.T) {
	bytesWith := func(waiters int) (bytes int) {
		r := newQueueRig(t, testbed.Mongo(t), testbed.Database(t))
		r.revise(r.newcomers(waiters))
		for range 2 * pageSize {
			r.revise(slices.Concat(r.state.Queue[1:], r.newcomers(1)))
		}
		filter := bson.M{"ts": bson.M{"$gt": timestamp(r.times[0])}, "o.applyOps.ns": r.store.own.Name() + "." + leasesCollection}
		cursor, err := testbed.Client(t).Database("local").Collection("oplog.rs").Find(t.Context(), filter)
		r.must(err)
		var entries []bson.Raw
		r.must(cursor.All(t.Context(), &entries))
		if len(entries) != 2*pageSize {
			t.Fatalf("found %d of %d commits in the oplog", len(entries), 2*pageSize)
		}
		for _, entry := range entries {
			bytes += len(entry)
		}
		return bytes
	}
	if short, long := bytesWith(10), bytesWith(lease.MaxWaiters); long > 2*short {
		t.Fatalf("the same hand-offs wrote %d bytes with 10 waiters, and %d with a full queue", short, long)
	}
}
