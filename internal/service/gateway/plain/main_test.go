package plain_test

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// errorOf drops a call's result.
func errorOf[Result any](_ Result, err error) error { return err }

// wantFailure expects an error at the top level of a reply, whose message has all the words.
func wantFailure(t *testing.T, err error, code int32, words ...string) {
	t.Helper()
	if failure, _ := errors.AsType[mongo.CommandError](err); failure.Code != code {
		t.Fatalf("got %v, want error %d", err, code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func wantCount(t *testing.T, collection *mongo.Collection, filter bson.M, want int) {
	t.Helper()
	found, err := collection.CountDocuments(t.Context(), filter)
	must(t, err)
	if found != int64(want) {
		t.Fatalf("%d documents match %v, want %d", found, filter, want)
	}
}

// numbered makes documents whose ids count from zero.
func numbered(count int) []bson.M {
	documents := make([]bson.M, count)
	for id := range documents {
		documents[id] = bson.M{"_id": id, "n": 0}
	}
	return documents
}

var increment = bson.M{"$inc": bson.M{"n": 1}}

func TestEveryWriteIsRefusedAtTheTopLevelAfterTheTenure(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	ctx, rows := t.Context(), instance.Fenced(held).Collection("rows")
	merge := bson.A{bson.M{"$project": bson.M{"n": bson.M{"$add": bson.A{"$n", 1}}}}, bson.M{"$merge": "rows"}}
	bulk := []mongo.ClientBulkWrite{{Database: instance.Data, Collection: "rows", Model: mongo.NewClientUpdateOneModel().SetFilter(bson.M{"_id": 0}).SetUpdate(increment)}}
	writes := []func() error{
		func() error { return errorOf(rows.InsertMany(ctx, numbered(3))) },
		func() error { return errorOf(rows.UpdateByID(ctx, 0, increment)) },
		func() error { return errorOf(rows.UpdateMany(ctx, bson.M{}, increment)) },
		func() error { return rows.FindOneAndUpdate(ctx, bson.M{"_id": 0}, increment).Err() },
		func() error { return errorOf(rows.Database().Client().BulkWrite(ctx, bulk)) },
		func() error { return errorOf(rows.Aggregate(ctx, merge)) },
		func() error { return errorOf(rows.DeleteOne(ctx, bson.M{"n": 2})) },
	}
	for _, write := range writes {
		must(t, write())
	}
	instance.Release(held)
	for i, write := range writes {
		err := write()
		if failed, ok := errors.AsType[mongo.ClientBulkWriteException](err); ok && failed.WriteError != nil {
			err = mongo.CommandError{Code: int32(failed.WriteError.Code), Message: failed.WriteError.Message}
		}
		t.Log("write", i)
		wantFailure(t, err, protocol.StaleGeneration.Number, `"job"`, "released", "nothing of this command")
	}
	direct := instance.Direct().Collection("rows")
	wantCount(t, direct, bson.M{}, 2)
	wantCount(t, direct, bson.M{"$or": bson.A{bson.M{"_id": 0, "n": 5}, bson.M{"n": 2}}}, 2)
}
