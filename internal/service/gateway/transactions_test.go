package gateway_test

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// unaided is far below the minute after which MongoDB aborts a transaction by itself.
const unaided = 30 * time.Second

func fences(t *testing.T, instance *gatewaytest.Instance) *mongo.Collection {
	return instance.Direct().Client().Database(instance.Config.Database).Collection("fences")
}

var sessionFences = bson.M{"_id": bson.Regex{Pattern: "\x1fs"}}

func TestTransactionsCommitAndAbort(t *testing.T) {
	t.Parallel()
	checkTransactions(t, gatewaytest.Start(t))
}

func checkTransactions(t *testing.T, instance *gatewaytest.Instance) {
	const callers, rounds = 8, 5
	direct := instance.Direct().Collection("rows")
	fill(t, direct, callers)
	held := instance.Acquire("concurrent")
	strict := options.Client().SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true))
	fenced := instance.Fenced(held, strict)
	rows := fenced.Collection("rows")

	// Each caller has a row of its own, so only the gateway could make them conflict.
	var running sync.WaitGroup
	for id := range callers {
		running.Go(func() {
			settings := options.Transaction().SetWriteConcern(writeconcern.W1())
			if id%2 == 0 {
				settings.SetReadConcern(readconcern.Snapshot())
			}
			err := fenced.Client().UseSession(t.Context(), func(ctx context.Context) error {
				for range rounds {
					if err := readAndIncrement(ctx, settings, rows, id); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()

	ctx, session := begin(t, fenced.Client())
	must(t, errorOf(rows.DeleteMany(ctx, bson.M{})))
	must(t, session.AbortTransaction(ctx))
	if found := count(t, rows, bson.M{"n": rounds}); found != callers {
		t.Errorf("%d rows have all their increments, want %d", found, callers)
	}
	instance.Release(held)
	if left := count(t, fences(t, instance), bson.M{}); left != 0 {
		t.Errorf("%d fences outlasted the tenure", left)
	}
}

func readAndIncrement(ctx context.Context, settings *options.TransactionOptionsBuilder, rows *mongo.Collection, id int) error {
	session := mongo.SessionFromContext(ctx)
	if err := session.StartTransaction(settings); err != nil {
		return err
	}
	cursor, err := rows.Find(ctx, bson.M{}, options.Find().SetBatchSize(3))
	if err != nil {
		return err
	}
	if err := cursor.All(ctx, new([]bson.M)); err != nil {
		return err
	}
	if err := increment(ctx, rows, id); err != nil {
		return err
	}
	return session.CommitTransaction(ctx)
}

func TestAFrozenLeadersTransactionCommitsNothingAndBlocksNobody(t *testing.T) {
	t.Parallel()
	checkFrozenLeader(t, gatewaytest.Start(t))
}

func checkFrozenLeader(t *testing.T, first *gatewaytest.Instance) {
	second := first.Another()
	direct := first.Direct().Collection("bills")
	fill(t, direct, 4)
	held := first.Acquire("billing")
	leader := first.Fenced(held)
	frozen, frozenSession := begin(t, leader.Client())
	for id := range 3 {
		must(t, increment(frozen, leader.Collection("bills"), id))
	}
	talking, _ := begin(t, leader.Client())
	must(t, increment(talking, leader.Collection("bills"), 3))

	// The other instance, which has never heard of these transactions, ends the tenure.
	prompt, cancel := context.WithTimeout(t.Context(), unaided)
	defer cancel()
	must(t, errorOf(second.Admin.Revoke(prompt, &leasedv1.RevokeRequest{Name: "billing", Reason: "frozen", Force: true})))
	successor := second.Fenced(second.Acquire("billing"))
	ctx, session := begin(t, successor.Client())
	// A lock that was still held would fail this with a write conflict.
	must(t, errorOf(successor.Collection("bills").UpdateMany(ctx, bson.M{"n": 0}, bson.M{"$inc": bson.M{"n": 10}})))
	must(t, session.CommitTransaction(ctx))

	wantFailure(t, frozenSession.CommitTransaction(frozen), protocol.StaleGeneration, "revoked")
	wantFailure(t, increment(talking, leader.Collection("bills"), 3), protocol.StaleGeneration, "revoked")
	again, _ := begin(t, leader.Client())
	wantFailure(t, increment(again, leader.Collection("bills"), 0), protocol.StaleGeneration, "revoked")
	if billed := count(t, successor.Collection("bills"), bson.M{"n": 10}); billed != 4 {
		t.Errorf("%d of 4 bills have the successor's change alone", billed)
	}
}

func TestABusyHolderCannotHoldOffItsExpiry(t *testing.T) {
	t.Parallel()
	const callers = 4
	instance := gatewaytest.Start(t)
	direct := instance.Direct().Collection("rows")
	fill(t, direct, callers)
	response, err := instance.Leases.Acquire(t.Context(), &leasedv1.AcquireRequest{Name: "job", Ttl: durationpb.New(3 * time.Second)})
	must(t, err)
	fenced := instance.Fenced(response.GetLease())

	ctx, cancel := context.WithTimeout(t.Context(), unaided)
	defer cancel()
	committed := make([]int, callers)
	var running sync.WaitGroup
	for id := range callers {
		running.Go(func() {
			err := fenced.Client().UseSession(ctx, func(ctx context.Context) error {
				for ; ; committed[id]++ {
					_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
						defer time.Sleep(20 * time.Millisecond) // The fence stays locked nearly all the time.
						return nil, increment(ctx, fenced.Collection("rows"), id)
					})
					if err != nil {
						return err
					}
				}
			})
			if !hasCode(err, protocol.StaleGeneration) {
				t.Errorf("caller %d ended with %v", id, err)
			}
		})
	}
	running.Wait()
	for id, times := range committed {
		if count(t, direct, bson.M{"_id": id, "n": times}) != 1 {
			t.Errorf("row %d does not have the %d increments that were acknowledged", id, times)
		}
	}
}

func TestAnIdleTransactionOutlastsAnotherTenuresEnd(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	fill(t, instance.Direct().Collection("rows"), 2)
	// The one name begins with the other, as the keys of their fences do.
	staying, ending := instance.Fenced(instance.Acquire("job2")), instance.Acquire("job")
	ctx, session := begin(t, staying.Client())
	must(t, increment(ctx, staying.Collection("rows"), 0))
	doomed := instance.Fenced(ending)
	doomedContext, _ := begin(t, doomed.Client())
	must(t, increment(doomedContext, doomed.Collection("rows"), 1))
	instance.Release(ending)
	must(t, session.CommitTransaction(ctx))
}

// script sends the statements of one session as they are written.
type script struct {
	t    *testing.T
	lsid bson.M
}

func newScript(t *testing.T) script {
	id := make([]byte, 16)
	rand.Read(id)
	return script{t, bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id}}}
}

func (s script) statement(txnNumber int64, text string) bson.Raw {
	return protocol.Rewrite(parse(s.t, text), protocol.Set("lsid", s.lsid), protocol.Set("txnNumber", txnNumber), protocol.Set("autocommit", false))
}

// send returns the code of the reply, or the zero Code.
func (s script) send(through *socket, database string, txnNumber int64, text string) protocol.Code {
	s.t.Helper()
	if failure := protocol.Failure(through.run(database, s.statement(txnNumber, text))); failure != nil {
		return failure.Code
	}
	return protocol.Code{}
}

func (s script) want(code protocol.Code, through *socket, database string, txnNumber int64, text string) {
	s.t.Helper()
	if got := s.send(through, database, txnNumber, text); got != code {
		s.t.Fatalf("%s gave %v, want %v", text, got, code)
	}
}

const (
	firstInsert = `{"insert": "rows", "documents": [{}], "startTransaction": true}`
	laterInsert = `{"insert": "rows", "documents": [{}]}`
	commit      = `{"commitTransaction": 1}`
)

var succeeds protocol.Code

func TestACommitSentAgainGetsItsAnswerOnAnyInstanceAndAfterTheEnd(t *testing.T) {
	t.Parallel()
	first := gatewaytest.Start(t)
	second := first.Another()
	held := first.Acquire("job")
	one, other, session := logIn(t, first, held), logIn(t, second, held), newScript(t)
	session.want(succeeds, one, first.Data, 1, firstInsert)
	session.want(succeeds, one, "admin", 1, commit)
	session.want(succeeds, other, "admin", 1, commit)
	first.Release(held)
	session.want(succeeds, other, "admin", 1, commit)
	session.want(protocol.StaleGeneration, other, first.Data, 2, firstInsert)
	if found := count(t, first.Direct().Collection("rows"), bson.M{}); found != 1 {
		t.Errorf("found %d rows, want 1", found)
	}
}

func TestSessionsBelongToTheirTenure(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	owner, stranger, session := logIn(t, instance, instance.Acquire("job")), logIn(t, instance, instance.Acquire("other")), newScript(t)
	session.want(succeeds, owner, instance.Data, 1, firstInsert)
	session.want(protocol.NoSuchTransaction, stranger, instance.Data, 1, laterInsert)
	session.want(protocol.NoSuchTransaction, stranger, "admin", 1, `{"abortTransaction": 1}`)
	stranger.run("admin", protocol.Document(protocol.Set("endSessions", bson.A{session.lsid})))
	session.want(succeeds, owner, "admin", 1, commit)
}

// Deleting the fence behind the gateway's back stands for an end that it has not heard of.
func TestNoTransactionIsOpenWithoutItsFence(t *testing.T) {
	t.Parallel()
	checkMissingFence(t, gatewaytest.Start(t))
}

func checkMissingFence(t *testing.T, instance *gatewaytest.Instance) {
	through, session := logIn(t, instance, instance.Acquire("missing")), newScript(t)
	const insert = `{"insert": "missing", "documents": [{}]`
	must(t, instance.Direct().CreateCollection(t.Context(), "missing"))
	session.want(succeeds, through, instance.Data, 1, insert+`, "startTransaction": true}`)
	session.want(succeeds, through, "admin", 1, commit)
	must(t, errorOf(fences(t, instance).DeleteMany(t.Context(), sessionFences)))

	session.want(protocol.NoSuchTransaction, through, instance.Data, 2, insert+`, "startTransaction": true}`)
	// A program that ignores the error, and goes on.
	session.send(through, instance.Data, 2, insert+`}`)
	session.want(protocol.NoSuchTransaction, through, "admin", 2, commit)

	session.want(succeeds, through, instance.Data, 3, insert+`, "startTransaction": true}`)
	session.want(succeeds, through, "admin", 3, commit)
	if found := count(t, instance.Direct().Collection("missing"), bson.M{}); found != 2 {
		t.Errorf("found %d rows, want those of the two fenced transactions", found)
	}
}

// A transient error would have the driver run the transaction again for two minutes.
func TestATransactionThatCannotStartGetsMongoDBsError(t *testing.T) {
	t.Parallel()
	checkBadStart(t, gatewaytest.Start(t))
}

func checkBadStart(t *testing.T, instance *gatewaytest.Instance) {
	through := logIn(t, instance, instance.Acquire("early"))
	const future = `{"find": "rows", "startTransaction": true, "readConcern": {"afterClusterTime": {"$timestamp": {"t": 4000000000, "i": 1}}}}`
	failure := protocol.Failure(through.run(instance.Data, newScript(t).statement(1, future)))
	if failure == nil || failure.Code.Number != protocol.InvalidOptions.Number || len(failure.Labels) > 0 {
		t.Errorf("got %#v, want InvalidOptions with no label", failure)
	}
}

func TestATransactionMayGoOnThroughAnotherInstance(t *testing.T) {
	t.Parallel()
	first := gatewaytest.Start(t)
	held := first.Acquire("job")
	one, other, session := logIn(t, first, held), logIn(t, first.Another(), held), newScript(t)
	session.want(succeeds, one, first.Data, 1, firstInsert)
	session.want(succeeds, other, first.Data, 1, laterInsert)
	session.want(succeeds, one, first.Data, 1, laterInsert)
	session.want(succeeds, other, "admin", 1, commit)
	if found := count(t, first.Direct().Collection("rows"), bson.M{}); found != 3 {
		t.Errorf("found %d rows, want 3", found)
	}
}

func TestASessionKeepsOneFenceUntilItEnds(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	through, session := logIn(t, instance, instance.Acquire("job")), newScript(t)
	for number := range int64(3) {
		session.want(succeeds, through, instance.Data, number, firstInsert)
		session.want(succeeds, through, "admin", number, commit)
	}
	stored := fences(t, instance)
	if found := count(t, stored, sessionFences); found != 1 {
		t.Fatalf("the session has %d fences", found)
	}
	through.run("admin", protocol.Document(protocol.Set("endSessions", bson.A{session.lsid})))
	testbed.Eventually(t, "the fence to be deleted", func() bool { return count(t, stored, sessionFences) == 0 })
}
