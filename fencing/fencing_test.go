package fencing_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/fencing"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFences(t *testing.T) *mongo.Collection {
	t.Helper()
	return testbed.Client(t).Database(testbed.Database(t)).Collection("fences")
}

// begin returns the context of a new transaction, and a function that commits it.
func begin(t *testing.T) (context.Context, func() error) {
	t.Helper()
	session, err := testbed.Client(t).StartSession()
	must(t, err)
	t.Cleanup(func() { session.EndSession(context.Background()) })
	must(t, session.StartTransaction())
	return mongo.NewSessionContext(t.Context(), session), func() error { return session.CommitTransaction(t.Context()) }
}

func advance(t *testing.T, fences *mongo.Collection, name string, generation int64) error {
	t.Helper()
	ctx, commit := begin(t)
	if err := fencing.Advance(ctx, fences, name, generation); err != nil {
		return err
	}
	return commit()
}

func TestAdvanceRefusesOnlyLowerGenerations(t *testing.T) {
	fences := newFences(t)
	const high = 1<<53 + 1
	for _, generation := range []int64{5, 5, high} {
		must(t, advance(t, fences, "job", generation))
	}
	must(t, advance(t, fences, "other", 1))
	if err := advance(t, fences, "job", high-1); !errors.Is(err, fencing.ErrStale) {
		t.Fatalf("got %v, want ErrStale", err)
	}
	var fence fencing.Fence
	must(t, fences.FindOne(t.Context(), bson.M{"_id": "job"}).Decode(&fence))
	if want := (fencing.Fence{ID: "job", Generation: high, Writes: 3}); fence != want {
		t.Fatalf("got %+v, want %+v", fence, want)
	}
}

func TestStaleTransactionCannotCommitEvenIfTheErrorIsIgnored(t *testing.T) {
	fences := newFences(t)
	must(t, advance(t, fences, "job", 2))
	ctx, commit := begin(t)
	_, err := fences.Database().Collection("payments").InsertOne(ctx, bson.M{"amount": 1})
	must(t, err)
	_ = fencing.Advance(ctx, fences, "job", 1)
	if commit() == nil {
		t.Fatal("the stale transaction committed")
	}
}

func TestPassingTheFenceAgainStillBlocksASuccessor(t *testing.T) {
	fences := newFences(t)
	must(t, advance(t, fences, "job", 1))
	ctx, commit := begin(t)
	must(t, fencing.Advance(ctx, fences, "job", 1))
	conflict, ok := errors.AsType[mongo.ServerError](advance(t, fences, "job", 2))
	if !ok || !conflict.HasErrorLabel("TransientTransactionError") {
		t.Fatalf("got %v, want a conflict that WithTransaction retries", conflict)
	}
	must(t, commit())
}

func TestAdvanceRefusesToRunOutsideATransaction(t *testing.T) {
	fences := newFences(t)
	finished, commit := begin(t)
	must(t, commit())
	for _, ctx := range []context.Context{t.Context(), finished} {
		if err := fencing.Advance(ctx, fences, "job", 1); err == nil || !strings.Contains(err.Error(), "transaction") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
	if advance(t, fences, "", 1) == nil || advance(t, fences, "job", 0) == nil {
		t.Error("an empty name or generation was accepted")
	}
	if err := fences.FindOne(t.Context(), bson.D{}).Err(); !errors.Is(err, mongo.ErrNoDocuments) {
		t.Errorf("looking for a fence: %v", err)
	}
}

func TestAnotherUniqueIndexIsNotTakenForAHigherFence(t *testing.T) {
	fences := newFences(t)
	_, err := fences.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"email": 1}, Options: options.Index().SetUnique(true)})
	must(t, err)
	must(t, advance(t, fences, "first", 1))
	if err := advance(t, fences, "second", 1); !mongo.IsDuplicateKeyError(err) || errors.Is(err, fencing.ErrStale) {
		t.Fatalf("got %v, want MongoDB's own error", err)
	}
}

func TestGuardChangesExactlyItsFenceAndCreatesNone(t *testing.T) {
	fences := newFences(t)
	_, err := fences.InsertOne(t.Context(), fencing.Fence{ID: "job", Generation: 7})
	must(t, err)
	for fence, want := range map[fencing.Fence]int64{
		{ID: "job", Generation: 7}: 1, {ID: "job", Generation: 6}: 0, {ID: "job", Generation: 8}: 0, {ID: "other", Generation: 7}: 0,
	} {
		filter, update := fencing.Guard(fence.ID, fence.Generation)
		result, err := fences.UpdateOne(t.Context(), filter, update)
		must(t, err)
		if result.MatchedCount != want || result.ModifiedCount != want || result.UpsertedCount != 0 {
			t.Errorf("%+v: got %+v, want %d changed", fence, result, want)
		}
	}
}
