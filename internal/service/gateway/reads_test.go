package gateway_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/server"
)

func narrowPolicy(config *server.Config, data string) {
	config.AllowWrite = []string{"job=" + data + ".rows"}
	config.AllowRead = []string{"job=" + data + ".rates*", "other=" + data + ".secrets"}
}

func TestReadsGiveMongoDBsAnswers(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	direct, fenced := instance.Direct(), instance.Fenced(instance.Acquire("job"))
	fill(t, direct.Collection("rows"), 5)
	for _, text := range []string{
		`{"find": "rows", "filter": {"_id": {"$gt": 1}}, "sort": {"_id": -1}}`,
		`{"find": "rows", "readConcern": {"level": "available"}}`,
		`{"find": "rows", "readConcern": {"level": "linearizable"}}`,
		`{"find": "rows", "filter": {"$nonsense": 1}}`,
		`{"count": "rows"}`,
		`{"distinct": "rows", "key": "n"}`,
		`{"aggregate": "rows", "pipeline": [{"$lookup": {"from": "rows", "as": "all", "pipeline": [{"$count": "n"}]}}], "cursor": {}}`,
		`{"aggregate": "rows", "pipeline": [{"$collStats": {"count": {}}}, {"$project": {"count": 1}}], "cursor": {}}`,
		`{"aggregate": 1, "pipeline": [{"$documents": [{"a": 1}]}], "cursor": {}}`,
		`{"listIndexes": "rows"}`,
		`{"listCollections": 1}`,
		`{"buildinfo": 1}`,
		`{"ping": 1}`,
	} {
		answer := func(database *mongo.Database) string {
			reply, err := database.RunCommand(t.Context(), parse(t, text)).Raw()
			return fmt.Sprint(protocol.Rewrite(reply, protocol.Drop("$clusterTime"), protocol.Drop("operationTime")), err)
		}
		if got, want := answer(fenced), answer(direct); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
	must(t, fenced.RunCommand(t.Context(), parse(t, `{"explain": {"delete": "rows", "deletes": [{"q": {}, "limit": 0}]}}`)).Err())
	for _, text := range []string{
		`{"aggregate": "rows", "pipeline": [], "explain": true}`, `{"aggregate": "rows", "pipeline": [{"$indexStats": {}}], "cursor": {}}`,
		`{"collStats": "rows"}`, `{"dbStats": 1}`, `{"connectionStatus": 1}`,
	} {
		must(t, fenced.RunCommand(t.Context(), parse(t, text)).Err())
	}
	snapshot := fenced.Collection("rows", options.Collection().SetReadConcern(readconcern.Snapshot()))
	if found := count(t, snapshot, bson.M{}); found != 5 {
		t.Errorf("found %d rows after an explained delete, want 5", found)
	}
}

func TestReadsWaitForATimeAfterEarlierTenures(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	direct := instance.Direct()
	last, err := direct.RunCommand(t.Context(), parse(t, `{"insert": "rows", "documents": [{}]}`)).Raw()
	must(t, err)
	must(t, direct.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
	must(t, instance.Fenced(instance.Acquire("job")).Collection("rows").FindOne(t.Context(), bson.M{}).Err())

	seen, err := direct.Collection("system.profile").FindOne(t.Context(), bson.M{"command.find": "rows"}).Raw()
	must(t, err)
	var written, waited bson.Timestamp
	written.T, written.I = last.Lookup("operationTime").Timestamp()
	waited.T, waited.I, _ = seen.Lookup("command", "readConcern", "afterClusterTime").TimestampOK()
	if !waited.After(written) {
		t.Errorf("the read waited for %v, which is not after the write at %v", waited, written)
	}
}

func TestCursorsBelongToTheirTenure(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	fill(t, instance.Direct().Collection("rows"), 10)
	owner, stranger := instance.Fenced(instance.Acquire("job")), instance.Fenced(instance.Acquire("other"))
	cursor, err := owner.Collection("rows").Find(t.Context(), bson.M{}, options.Find().SetBatchSize(2))
	must(t, err)

	more := bson.D{{Key: "getMore", Value: cursor.ID()}, {Key: "collection", Value: "rows"}}
	wantFailure(t, stranger.RunCommand(t.Context(), more).Err(), protocol.CursorNotFound)
	kill := bson.D{{Key: "killCursors", Value: "rows"}, {Key: "cursors", Value: bson.A{cursor.ID()}}}
	must(t, stranger.RunCommand(t.Context(), kill).Err())

	var rows []bson.M
	must(t, cursor.All(t.Context(), &rows))
	if len(rows) != 10 {
		t.Errorf("the owner read %d rows, want 10", len(rows))
	}
}

// openCursors counts those that MongoDB has on a database.
func openCursors(t *testing.T, database string) int {
	t.Helper()
	return len(currentOps(t, bson.M{"type": "idleCursor", "ns": database + ".rows"}))
}

func currentOps(t *testing.T, filter bson.M) []bson.Raw {
	t.Helper()
	cursor, err := testbed.Client(t).Database("admin").Aggregate(t.Context(), bson.A{
		bson.M{"$currentOp": bson.M{"idleCursors": true, "idleConnections": true}}, bson.M{"$match": filter},
	})
	must(t, err)
	var found []bson.Raw
	must(t, cursor.All(t.Context(), &found))
	return found
}

func TestCursorsAreClosedByTheirOwnerAndByTheEnd(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	fill(t, instance.Direct().Collection("rows"), 10)
	held := instance.Acquire("job")
	rows := instance.Fenced(held).Collection("rows")
	closed, err := rows.Find(t.Context(), bson.M{}, options.Find().SetBatchSize(0))
	must(t, err)
	left, err := rows.Find(t.Context(), bson.M{}, options.Find().SetBatchSize(0))
	must(t, err)
	must(t, closed.Close(t.Context()))
	if open := openCursors(t, instance.Data); open != 1 {
		t.Fatalf("MongoDB has %d cursors, want 1", open)
	}
	instance.Release(held)
	testbed.Eventually(t, "the cursor to be closed", func() bool { return openCursors(t, instance.Data) == 0 })
	left.Next(t.Context())
	wantFailure(t, left.Err(), protocol.StaleGeneration)
}

func TestListingsShowOnlyWhatTheLeaseMayRead(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t, narrowPolicy)
	for _, name := range []string{"rows", "rates", "rates_old", "secrets", "more_secrets"} {
		fill(t, instance.Direct().Collection(name), 1)
	}
	fenced := instance.Fenced(instance.Acquire("job"))
	// These do not all fit in the first batch.
	wordy := options.CreateCollection().SetValidator(bson.M{"a": strings.Repeat("x", protocol.MaxDocumentBytes/3)})
	for _, name := range []string{"large1", "large2", "large3"} {
		must(t, instance.Direct().CreateCollection(t.Context(), name, wordy))
	}
	specifications, err := fenced.ListCollectionSpecifications(t.Context(), bson.M{})
	must(t, err)
	var names []string
	for _, specification := range specifications {
		names = append(names, specification.Name)
	}
	slices.Sort(names)
	if !slices.Equal(names, []string{"rates", "rates_old", "rows"}) {
		t.Errorf("listed %v", names)
	}
	// An open cursor would tell that something hidden matches.
	guess, err := fenced.RunCommand(t.Context(), parse(t, `{"listCollections": 1, "filter": {"name": {"$regex": "^sec"}}, "cursor": {"batchSize": 0}}`)).Raw()
	must(t, err)
	if guess.Lookup("cursor", "id").Int64() != 0 {
		t.Errorf("a guess at a hidden name gave %s", guess)
	}
	listed, err := fenced.Client().ListDatabases(t.Context(), bson.M{})
	must(t, err)
	if len(listed.Databases) != 1 || listed.Databases[0].Name != instance.Data || listed.TotalSize != listed.Databases[0].SizeOnDisk {
		t.Errorf("listed %+v, want only %s", listed, instance.Data)
	}

	must(t, fenced.Collection("rates").FindOne(t.Context(), bson.M{}).Err())
	wantFailure(t, fenced.Collection("secrets").FindOne(t.Context(), bson.M{}).Err(), protocol.Unauthorized, "--allow-read")
	wantFailure(t, errorOf(fenced.Collection("rates").InsertOne(t.Context(), bson.M{})), protocol.Unauthorized, "--allow-write")
	wantFailure(t, fenced.Collection("rows").Drop(t.Context()), protocol.CommandNotSupported, `"drop"`, "deleteMany")
}

func TestAChangeStreamFollowsACollectionUntilTheEnd(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	fenced := instance.Fenced(held)
	stream, err := fenced.Collection("rows").Watch(t.Context(), bson.A{}, options.ChangeStream().SetFullDocument(options.UpdateLookup))
	must(t, err)
	fill(t, instance.Direct().Collection("rows"), 1)
	if !stream.Next(t.Context()) || stream.Current.Lookup("operationType").StringValue() != "insert" {
		t.Fatalf("got %v, %v; want the insert", stream.Current, stream.Err())
	}
	wantFailure(t, errorOf(fenced.Watch(t.Context(), bson.A{})), protocol.CommandNotSupported, "name a collection")

	instance.Release(held)
	stream.Next(t.Context())
	wantFailure(t, stream.Err(), protocol.StaleGeneration)
}

func TestAfterTheEndALoginSucceedsAndAllElseIsStale(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	uri := instance.URI(held)
	early := gatewaytest.Connect(t, uri).Database(instance.Data)
	must(t, early.CreateCollection(t.Context(), "rows"))
	index := mongo.IndexModel{Keys: bson.M{"n": 1}}
	must(t, errorOf(early.Collection("rows").Indexes().CreateOne(t.Context(), index)))
	instance.Release(held)
	instance.Acquire("job")

	sent := 0
	counting := options.Client().SetMonitor(&event.CommandMonitor{Started: func(context.Context, *event.CommandStartedEvent) { sent++ }})
	late := gatewaytest.Connect(t, uri, counting).Database(instance.Data)
	err := late.Collection("rows").FindOne(t.Context(), bson.M{}).Err()
	wantFailure(t, err, protocol.StaleGeneration, `"job"`, fmt.Sprint("generation ", held.GetGeneration()), "released")
	if sent != 1 {
		t.Errorf("the driver sent the read %d times", sent)
	}
	must(t, late.Client().Ping(t.Context(), nil))
	wantFailure(t, early.CreateCollection(t.Context(), "more"), protocol.StaleGeneration)
	wantFailure(t, errorOf(early.Collection("rows").Indexes().CreateOne(t.Context(), index)), protocol.StaleGeneration)
}
