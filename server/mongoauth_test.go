package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

// documentedBlock is the first code block of docs/security.md that has a word.
func documentedBlock(t *testing.T, word string) []byte {
	t.Helper()
	page, err := os.ReadFile("../docs/security.md")
	mustSucceed(t, err)
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllSubmatch(page, -1) {
		if bytes.Contains(block[1], []byte(word)) {
			return block[1]
		}
	}
	t.Fatalf("no block has %q", word)
	return nil
}

func TestTheDocumentedAuthFileLoads(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "auth.yaml")
	mustSucceed(t, os.WriteFile(path, documentedBlock(t, "principals"), 0o600))
	_, err := access.Open(access.Files{Auth: path})
	mustSucceed(t, err)
}

func connectTo(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	mustSucceed(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client
}

// startLockedMongo starts a MongoDB that asks for logins. It returns the URI of
// a user that has only what the documented commands with these words grant.
func startLockedMongo(t *testing.T, password string, words ...string) string {
	t.Helper()
	keyFile := filepath.Join(t.TempDir(), "key")
	mustSucceed(t, os.WriteFile(keyFile, []byte(rand.Text()), 0o600))
	set, err := localmongo.Start(t.Context(), localmongo.Options{Args: []string{"--keyFile", keyFile}})
	mustSucceed(t, err)
	t.Cleanup(func() { mustSucceed(t, set.Stop()) })

	uriOf := func(user string) string { return strings.Replace(set.URI(), "://", "://"+user+":"+password+"@", 1) }
	createUser := func(name, role string) bson.D {
		return bson.D{{Key: "createUser", Value: name}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{role}}}
	}
	mustSucceed(t, connectTo(t, set.URI()).Database("admin").RunCommand(t.Context(), createUser("root", "root")).Err())
	root := connectTo(t, uriOf("root")).Database("admin")
	for _, word := range words {
		var command bson.D
		mustSucceed(t, bson.UnmarshalExtJSON(documentedBlock(t, word), false, &command))
		mustSucceed(t, root.RunCommand(t.Context(), command).Err())
	}
	mustSucceed(t, root.RunCommand(t.Context(), createUser("leased", "leased")).Err())
	return uriOf("leased")
}

func TestTheDocumentedActionsAreEnoughForTheGateway(t *testing.T) {
	t.Parallel()
	uri := startLockedMongo(t, rand.Text(), "createRole", "collStats")
	running := launch(t, Config{MongoURI: uri, Database: "leased", AllowWrite: []string{"*=bank.payments"}, GatewayListen: anyPort})
	api, ctx := running.dial(t, nil), account{}.context(t)
	succeed := func(_ any, err error) {
		t.Helper()
		mustSucceed(t, err)
	}
	granted, err := api.Acquire(ctx, &leasedv1.AcquireRequest{Name: "job", Ttl: seconds(600)})
	mustSucceed(t, err)
	fenced, err := api.FencedURI(ctx, &leasedv1.FencedURIRequest{Name: "job", Generation: granted.GetLease().GetGeneration()})
	mustSucceed(t, err)
	bank := connectTo(t, fenced.GetUri()).Database("bank")
	payments := bank.Collection("payments")

	mustSucceed(t, bank.CreateCollection(ctx, "payments"))
	succeed(payments.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"account": 1}}))
	succeed(payments.Indexes().ListSpecifications(ctx))
	succeed(bank.ListCollectionSpecifications(ctx, bson.M{}))
	mustSucceed(t, bank.RunCommand(ctx, bson.M{"collStats": "payments"}).Err())
	changes, err := payments.Watch(ctx, mongo.Pipeline{})
	mustSucceed(t, err)
	session, err := bank.Client().StartSession()
	mustSucceed(t, err)
	defer session.EndSession(ctx)
	succeed(session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return payments.InsertOne(ctx, bson.M{"_id": 1}) }))
	if !changes.Next(ctx) {
		t.Errorf("no change event: %v", changes.Err())
	}
	mustSucceed(t, changes.Close(ctx))
	mustSucceed(t, payments.FindOne(ctx, bson.M{"_id": 1}).Err())

	// The tenure's end kills a transaction that is in its way.
	mustSucceed(t, session.StartTransaction())
	succeed(payments.InsertOne(mongo.NewSessionContext(ctx, session), bson.M{"_id": 2}))
	succeed(api.Revoke(ctx, &leasedv1.RevokeRequest{Name: "job", Force: true}))
	if err := session.CommitTransaction(ctx); err == nil {
		t.Error("a transaction committed after its tenure")
	}
}

func TestTheDocumentedMongoDBRoleIsEnough(t *testing.T) {
	t.Parallel()
	password := rand.Text()
	uri := startLockedMongo(t, password, "createRole")
	running := launch(t, Config{MongoURI: uri, Database: "leased", AllowWrite: []string{"*=bank.*"}, GatewayListen: anyPort})
	api, ctx := running.dial(t, nil), account{}.context(t)
	succeed := func(_ any, err error) {
		t.Helper()
		mustSucceed(t, err)
	}

	watch, err := api.Watch(ctx, &leasedv1.WatchRequest{Name: "job"})
	mustSucceed(t, err)
	succeed(watch.Recv())
	granted, err := api.Acquire(ctx, &leasedv1.AcquireRequest{Name: "job", JobKey: "monday", RequestId: "acquire"})
	mustSucceed(t, err)
	write := &leasedv1.FencedWriteRequest{}
	mustSucceed(t, protojson.Unmarshal([]byte(`{"name": "job", "request_id": "write", "complete_job": true, "operations": [
		{"database": "bank", "collection": "payments", "insert": {"document": {"json": "{\"_id\": 1}"}}},
		{"database": "bank", "collection": "payments", "expect_matched": 1, "update": {"filter": {"json": "{}"}, "update": {"json": "{\"$set\": {\"a\": 1}}"}}},
		{"database": "bank", "collection": "payments", "replace": {"filter": {"json": "{\"_id\": 2}"}, "replacement": {"json": "{}"}, "upsert": true}},
		{"database": "bank", "collection": "payments", "expect_matched": 2, "delete": {"filter": {"json": "{}"}, "many": true}}]}`), write))
	write.Generation = granted.GetLease().GetGeneration()
	succeed(api.FencedWrite(ctx, write))
	succeed(api.FencedWrite(ctx, write))
	_, refusal := api.FencedWrite(ctx, insertInto("job", write.Generation, "bank", "accounts"))
	wantRefusal(t, "a collection that the policy allows and the role does not", refusal, wire.WriteRejected)
	succeed(api.Renew(ctx, &leasedv1.RenewRequest{Name: "job", Generation: write.Generation}))
	succeed(api.Check(ctx, &leasedv1.CheckRequest{Name: "job", Generation: write.Generation}))

	// The holder freezes in a transaction of its own, through the gateway.
	fenced, err := api.FencedURI(ctx, &leasedv1.FencedURIRequest{Name: "job", Generation: write.Generation})
	mustSucceed(t, err)
	holder := connectTo(t, fenced.GetUri())
	frozen, err := holder.StartSession()
	mustSucceed(t, err)
	mustSucceed(t, frozen.StartTransaction())
	succeed(holder.Database("bank").Collection("payments").InsertOne(mongo.NewSessionContext(ctx, frozen), bson.M{}))

	// Another instance, as it were, dies in a transaction that holds the fence.
	dead := connectTo(t, uri+"&appName=leased/leased")
	session, err := dead.StartSession()
	mustSucceed(t, err)
	mustSucceed(t, session.StartTransaction())
	parts := bson.M{"_id": bson.Regex{Pattern: "\x1f[0-9]$"}}
	held, err := dead.Database("leased").Collection("fences").UpdateMany(mongo.NewSessionContext(ctx, session), parts, bson.M{"$inc": bson.M{"locks": 1}})
	if err != nil || held.ModifiedCount == 0 {
		t.Fatalf("no fence is held: %v, %v", held, err)
	}
	for began := time.Now(); ; {
		_, err := api.Revoke(ctx, &leasedv1.RevokeRequest{Name: "job", Force: true})
		if wire.ReasonOf(err) != wire.StoreUnavailable || time.Since(began) > 30*time.Second {
			mustSucceed(t, err)
			break
		}
	}
	if err := session.CommitTransaction(ctx); err == nil {
		t.Error("the abandoned transaction was not ended")
	}
	if err := frozen.CommitTransaction(ctx); err == nil || !strings.Contains(err.Error(), "StaleGeneration") {
		t.Errorf("the holder's commit gave %v", err)
	}

	for event := (*leasedv1.WatchResponse)(nil); event.GetState().GetPrevious() == nil; {
		event, err = watch.Recv()
		mustSucceed(t, err)
	}
	succeed(api.List(ctx, &leasedv1.ListRequest{}))
	succeed(api.History(ctx, &leasedv1.HistoryRequest{Name: "job"}))
	succeed(api.Disable(ctx, &leasedv1.DisableRequest{Name: "job"}))
	succeed(api.Enable(ctx, &leasedv1.EnableRequest{Name: "job"}))
	succeed(api.ForgetJob(ctx, &leasedv1.ForgetJobRequest{Name: "job", JobKey: "monday"}))
	succeed(api.Purge(ctx, &leasedv1.PurgeRequest{Idle: durationpb.New(0)}))

	_, seen := running.fetch(t, "/lease?name=job", visit{})
	seen += refusal.Error() + running.log.String()
	for _, config := range []Config{
		{MongoURI: strings.Replace(uri, password, password+"wrong", 1)},
		{MongoURI: strings.Replace(uri, password, password+"%zz", 1)},
		{MongoURI: strings.Replace(uri, password, password+"/@", 1)},
		{MongoURI: uri, Database: "forbidden"},
	} {
		config.Listen, config.HTTPListen = anyPort, anyPort
		err := Run(ctx, config)
		if err == nil {
			t.Fatal("started with a login that cannot work")
		}
		seen += err.Error()
	}
	if strings.Contains(seen, password) {
		t.Errorf("MongoDB's password appears in:\n%s", seen)
	}
}
