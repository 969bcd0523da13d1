package gateway_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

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

func hasCode(err error, code protocol.Code) bool {
	failure, ok := errors.AsType[mongo.CommandError](err)
	return ok && failure.Code == code.Number && failure.Name == code.Name
}

// wantFailure expects an error at the top level of a reply, whose message has all the words.
func wantFailure(t *testing.T, err error, code protocol.Code, words ...string) {
	t.Helper()
	if !hasCode(err, code) {
		t.Fatalf("got %v, want %s", err, code.Name)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

// parse reads a document in Extended JSON.
func parse(t *testing.T, text string) bson.Raw {
	t.Helper()
	var document bson.Raw
	must(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
	return document
}

// fill inserts documents whose ids count from zero.
func fill(t *testing.T, collection *mongo.Collection, count int) {
	t.Helper()
	documents := make([]bson.M, count)
	for id := range documents {
		documents[id] = bson.M{"_id": id, "n": 0}
	}
	must(t, errorOf(collection.InsertMany(t.Context(), documents)))
}

func count(t *testing.T, collection *mongo.Collection, filter bson.M) int64 {
	t.Helper()
	found, err := collection.CountDocuments(t.Context(), filter)
	must(t, err)
	return found
}

// begin returns a context in a new transaction. The driver retries none of its statements.
func begin(t *testing.T, client *mongo.Client) (context.Context, *mongo.Session) {
	t.Helper()
	session, err := client.StartSession()
	must(t, err)
	t.Cleanup(func() { session.EndSession(context.Background()) })
	must(t, session.StartTransaction())
	return mongo.NewSessionContext(t.Context(), session), session
}

func increment(ctx context.Context, collection *mongo.Collection, id int) error {
	return errorOf(collection.UpdateByID(ctx, id, bson.M{"$inc": bson.M{"n": 1}}))
}
