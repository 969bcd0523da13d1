package plain_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// retrier sends commands under one session id, as a driver does when it tries again.
type retrier struct {
	gateway *upstream.Deployment
	rows    *mongo.Collection
	t       *testing.T
}

func newRetrier(t *testing.T, instance *gatewaytest.Instance, held *leasedv1.Lease) retrier {
	t.Helper()
	// The driver would choose the session itself.
	gateway, err := upstream.Open(t.Context(), instance.URI(held), "retrier")
	must(t, err)
	t.Cleanup(gateway.Close)
	return retrier{gateway: gateway, rows: instance.Direct().Collection("rows"), t: t}
}

// send returns the reply without its times.
func (r retrier) send(txnNumber int, text string, changes ...protocol.Change) bson.Raw {
	r.t.Helper()
	session := bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: make([]byte, 16)}}
	changes = append(changes, protocol.Set("lsid", session), protocol.Set("txnNumber", int64(txnNumber)))
	reply, err := r.gateway.Run(r.t.Context(), upstream.Route{}, protocol.NewCommand(r.rows.Database().Name(), commandOn(r.t, r.rows, text)).With(changes...))
	must(r.t, err)
	return protocol.Rewrite(reply.Document, protocol.Drop("operationTime"), protocol.Drop("$clusterTime"))
}

// incrementEach is a command with one statement for each of the numbered documents.
func incrementEach(count int) string {
	statements := make([]string, count)
	for id := range statements {
		statements[id] = fmt.Sprintf(`{"q": {"_id": %d}, "u": {"$inc": {"n": 1}}}`, id)
	}
	return `{"update": "@", "updates": [` + strings.Join(statements, ",") + `]}`
}

// hold changes a document in a transaction, which stays open until the returned function commits it.
func hold(t *testing.T, rows *mongo.Collection, id int) (commit func()) {
	t.Helper()
	session, err := rows.Database().Client().StartSession()
	must(t, err)
	t.Cleanup(func() { session.EndSession(context.Background()) })
	must(t, session.StartTransaction())
	must(t, errorOf(rows.UpdateByID(mongo.NewSessionContext(t.Context(), session), id, bson.M{"$set": bson.M{"held": true}})))
	return func() { must(t, session.CommitTransaction(t.Context())) }
}

func awaitMatch(t *testing.T, rows *mongo.Collection, filter bson.M) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint("a document to match ", filter), func() bool { return rows.FindOne(t.Context(), filter).Err() == nil })
}

// This runs alone, because its largest document keeps the tests' small MongoDB busy for seconds.
func TestARetryGetsItsFirstAnswerOnAnyInstanceAndAfterTheTenure(t *testing.T) {
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	first, second := newRetrier(t, instance, held), newRetrier(t, instance.Another(), held)
	rows := instance.Direct().Collection("rows")
	must(t, errorOf(rows.InsertMany(t.Context(), numbered(3))))
	// Its findAndModify has a reply that no one document can hold.
	must(t, errorOf(rows.InsertOne(t.Context(), bson.M{"_id": "large", "n": 0, "text": strings.Repeat("x", protocol.MaxDocumentBytes-64)})))

	commands := []string{
		incrementEach(3),
		`{"insert": "@", "ordered": false, "documents": [{"_id": 7}, {"_id": 1}, {"_id": 8}, {"_id": 2}]}`,
		`{"insert": "@", "documents": [{"_id": 9}, {"_id": 1}, {"_id": 10}]}`,
		`{"findAndModify": "@", "query": {"_id": "large"}, "update": {"$inc": {"n": 1}}, "new": true}`,
		`{"delete": "@", "deletes": [{"q": {"n": 1}, "limit": 1}]}`,
	}
	var answers []bson.Raw
	for number, text := range commands {
		answers = append(answers, first.send(number, text))
		if failure := protocol.Failure(answers[number]); failure != nil {
			t.Fatal(text, failure)
		}
	}
	retry := func() {
		for number, text := range commands {
			if again := second.send(number, text); string(again) != string(answers[number]) {
				t.Errorf("%s gave %.300s, and then %.300s", text, answers[number], again)
			}
		}
		wantCount(t, rows, bson.M{}, 6)
		wantCount(t, rows, bson.M{"n": 1}, 3)
	}
	retry()
	instance.Release(held)
	retry()
}

func TestRetriesResumeAfterThePartsThatCommitted(t *testing.T) {
	t.Parallel()
	const count = 1100
	instance := gatewaytest.Start(t)
	other, held := instance.Another(), instance.Acquire("job")
	rows := instance.Direct().Collection("rows")
	must(t, errorOf(rows.InsertMany(t.Context(), numbered(count))))
	commit := hold(t, rows, count-1)

	interrupted := newRetrier(t, instance, held)
	testbed.Eventually(t, "the first part to commit", func() bool {
		reply := interrupted.send(1, incrementEach(count), protocol.Set("maxTimeMS", 500))
		if failure := protocol.Failure(reply); failure == nil || failure.Code.Name != "MaxTimeMSExpired" {
			t.Fatalf("a blocked write gave %s", reply)
		}
		return rows.FindOne(t.Context(), bson.M{"n": 1}).Err() == nil
	})
	var copies sync.WaitGroup
	for _, r := range []retrier{interrupted, newRetrier(t, other, held), newRetrier(t, other, held)} {
		copies.Go(func() {
			reply := r.send(1, incrementEach(count))
			if modified, _ := reply.Lookup("nModified").AsInt64OK(); modified != count {
				t.Errorf("a copy got %s", reply)
			}
		})
	}
	commit()
	copies.Wait()
	wantCount(t, rows, bson.M{"n": 1}, count)
}

func TestTheEndOfTheTenureStopsACommandBetweenItsParts(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	rows, fenced := instance.Direct().Collection("rows"), instance.Fenced(held).Collection("rows")
	must(t, errorOf(rows.InsertMany(t.Context(), numbered(severalParts))))
	commit := hold(t, rows, 1500)

	ended := make(chan error, 1)
	go func() { ended <- errorOf(fenced.UpdateMany(t.Context(), bson.M{}, increment)) }()
	awaitMatch(t, rows, bson.M{"n": 1})
	instance.Release(held)
	changed, err := rows.CountDocuments(t.Context(), bson.M{"n": 1})
	must(t, err)
	commit()
	wantFailure(t, <-ended, protocol.StaleGeneration.Number, "committed before the end remain")
	wantCount(t, rows, bson.M{"n": 0}, severalParts-int(changed))
}

func TestAWriteWaitsForAUsersTransactionWhileOthersGoOn(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	rows := instance.Fenced(instance.Acquire("job")).Collection("rows")
	must(t, errorOf(rows.InsertMany(t.Context(), numbered(2))))
	commit := hold(t, rows, 0)

	waited := make(chan error, 1)
	go func() { waited <- errorOf(rows.UpdateByID(t.Context(), 0, increment)) }()
	// It goes on waiting after the engine has given its first step up.
	receipts := instance.Direct().Client().Database(instance.Config.Database).Collection("receipts")
	awaitMatch(t, receipts, bson.M{"rejection.reason": "WRITE_TIMEOUT"})
	must(t, errorOf(rows.UpdateByID(t.Context(), 1, increment)))
	commit()
	must(t, <-waited)
	wantCount(t, rows, bson.M{"n": 1}, 2)
	wantCount(t, rows, bson.M{"held": true}, 1)
}

// checkRaces has callers on two instances create one collection, and then share one document and one queue.
func checkRaces(t *testing.T, instance *gatewaytest.Instance) {
	const callers = 12
	held := instance.Acquire("racer")
	sides := []*mongo.Database{instance.Fenced(held), instance.Another().Fenced(held)}
	together := func(call func(rows *mongo.Collection, caller int) error) {
		var calls errgroup.Group
		for caller := range callers {
			calls.Go(func() error { return call(sides[caller%2].Collection("raced"), caller) })
		}
		must(t, calls.Wait())
	}
	together(func(rows *mongo.Collection, _ int) error {
		return errorOf(rows.UpdateByID(t.Context(), "counter", increment, options.UpdateOne().SetUpsert(true)))
	})
	together(func(rows *mongo.Collection, caller int) error {
		return errorOf(rows.InsertOne(t.Context(), bson.M{"_id": caller, "n": 0}))
	})
	together(func(rows *mongo.Collection, _ int) error {
		return rows.FindOneAndUpdate(t.Context(), bson.M{"n": 0}, increment).Err()
	})
	rows := instance.Direct().Collection("raced")
	wantCount(t, rows, bson.M{"n": callers}, 1)
	wantCount(t, rows, bson.M{"n": 1}, callers)
}

func TestRacesNeverReachTheCaller(t *testing.T) {
	t.Parallel()
	checkRaces(t, gatewaytest.Start(t))
}

func TestAnUnacknowledgedWriteIsFenced(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	// With one connection, the ping is answered only after the write.
	fenced := instance.Fenced(held, options.Client().SetMaxPoolSize(1).SetWriteConcern(writeconcern.Unacknowledged()))
	write := func() {
		must(t, errorOf(fenced.Collection("rows").InsertOne(t.Context(), bson.M{})))
		must(t, fenced.Client().Ping(t.Context(), nil))
		wantCount(t, instance.Direct().Collection("rows"), bson.M{}, 1)
	}
	write()
	instance.Release(held)
	write()
}

func TestTheOperationTimeIsTheCommits(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	rows := instance.Direct().Collection("rows")
	must(t, errorOf(rows.InsertOne(t.Context(), bson.M{})))
	changes, err := rows.Watch(t.Context(), bson.A{})
	must(t, err)
	defer func() { must(t, changes.Close(t.Context())) }()

	reply := send(t.Context(), t, instance.Fenced(instance.Acquire("job")).Collection("rows"), `{"insert": "@", "documents": [{}]}`)
	if !changes.Next(t.Context()) {
		t.Fatal(changes.Err())
	}
	if committed := changes.Current.Lookup("clusterTime"); !committed.Equal(reply.Lookup("operationTime")) || reply.Lookup("$clusterTime", "signature").IsZero() {
		t.Errorf("a write that committed at %s gave %s", committed, reply)
	}
}

func TestTheGatewayFindsOutAnUnknownCommitByItself(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	rows := instance.Fenced(instance.Acquire("job"), options.Client().SetRetryWrites(false)).Collection("rows")
	must(t, errorOf(rows.InsertMany(t.Context(), numbered(1))))
	direct := instance.Direct()
	// Commits take effect, and report that they may not have.
	failCommits := func(mode string) {
		must(t, direct.Client().Database("admin").RunCommand(t.Context(), bson.D{
			{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: mode},
			{Key: "data", Value: bson.M{
				"failCommands": bson.A{"commitTransaction"}, "appName": "leased/" + instance.Config.Database,
				"writeConcernError": bson.M{"code": 64, "errmsg": "no majority"},
			}},
		}).Err())
	}
	failCommits("alwaysOn")
	answered := make(chan error, 1)
	go func() { answered <- rows.FindOneAndUpdate(t.Context(), bson.M{"n": 0}, increment).Err() }()
	awaitMatch(t, direct.Collection("rows"), bson.M{"n": 1})
	failCommits("off")
	must(t, <-answered)
	wantCount(t, direct.Collection("rows"), bson.M{"n": 1}, 1)
}
