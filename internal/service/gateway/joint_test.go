package gateway_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc/metadata"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
	"github.com/leasedhq/leased/server"
)

// jointRequest makes the first tenure the URI's own.
func jointRequest(held ...*leasedv1.Lease) *leasedv1.JointURIRequest {
	request := &leasedv1.JointURIRequest{Uri: &leasedv1.FencedURIRequest{Name: held[0].GetName(), Generation: held[0].GetGeneration()}}
	for _, other := range held[1:] {
		request.Also = append(request.Also, &leasedv1.TenureID{Name: other.GetName(), Generation: other.GetGeneration()})
	}
	return request
}

func jointURI(t *testing.T, instance *gatewaytest.Instance, held ...*leasedv1.Lease) string {
	t.Helper()
	response, err := instance.Leases.JointURI(t.Context(), jointRequest(held...))
	must(t, err)
	return response.GetUri()
}

func jointly(t *testing.T, instance *gatewaytest.Instance, held ...*leasedv1.Lease) *mongo.Database {
	t.Helper()
	return gatewaytest.Connect(t, jointURI(t, instance, held...)).Database(instance.Data)
}

func logInJointly(t *testing.T, instance *gatewaytest.Instance, held ...*leasedv1.Lease) *socket {
	t.Helper()
	through := dial(t, instance)
	if failure := through.logIn(password(t, jointURI(t, instance, held...))); failure != nil {
		t.Fatal(failure)
	}
	return through
}

func TestTheEndOfAnyTenureEndsAJointURI(t *testing.T) {
	t.Parallel()
	checkJointEnd(t, gatewaytest.Start(t))
}

func checkJointEnd(t *testing.T, first *gatewaytest.Instance) {
	second := first.Another()
	for ended := range 2 {
		collection := fmt.Sprint("joint", ended)
		fill(t, first.Direct().Collection(collection), 2)
		held := []*leasedv1.Lease{first.Acquire(collection + "/ledger"), first.Acquire(collection + "/accounts")}
		name, lasting := held[ended].GetName(), held[1-ended]
		leader := jointly(t, first, held...)
		rows := leader.Collection(collection)
		must(t, increment(t.Context(), rows, 0))
		ctx, session := begin(t, leader.Client())
		must(t, increment(ctx, rows, 1))
		must(t, session.CommitTransaction(ctx))
		frozen, frozenSession := begin(t, leader.Client())
		must(t, increment(frozen, rows, 0))

		prompt, cancel := context.WithTimeout(t.Context(), unaided)
		must(t, errorOf(second.Admin.Revoke(prompt, &leasedv1.RevokeRequest{Name: name, Force: true})))
		cancel()
		successor := second.Fenced(second.Acquire(name))
		ctx, session = begin(t, successor.Client())
		// A lock that was still held would fail this with a write conflict.
		must(t, errorOf(successor.Collection(collection).UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"n": 10}})))
		must(t, session.CommitTransaction(ctx))

		wantFailure(t, frozenSession.CommitTransaction(frozen), protocol.StaleGeneration, name)
		wantFailure(t, increment(t.Context(), rows, 0), protocol.StaleGeneration, name)
		again, _ := begin(t, leader.Client())
		wantFailure(t, increment(again, rows, 0), protocol.StaleGeneration, name)
		testbed.Eventually(t, "reads to fail", func() bool { return hasCode(rows.FindOne(t.Context(), bson.M{}).Err(), protocol.StaleGeneration) })
		_, err := first.Leases.JointURI(t.Context(), jointRequest(held...))
		if refusal := wire.FromError(err); refusal == nil || refusal.Reason != wire.LeaseLost || refusal.Details["name"] != name {
			t.Errorf("JointURI after the end of %s gave %v", name, err)
		}

		left := bson.M{"_id": bson.Regex{Pattern: "^" + lasting.GetName() + "\x1f.*\x1fs"}}
		testbed.Eventually(t, "the lasting tenure's session fences to go", func() bool { return count(t, fences(t, first), left) == 0 })
		if found := count(t, first.Fenced(lasting).Collection(collection), bson.M{"n": 11}); found != 2 {
			t.Errorf("%d of 2 rows have just the committed changes", found)
		}
	}
}

// Deleting a document behind the gateway's back stands for an end that it has not heard of.
func TestNoJointTransactionIsOpenWithoutEveryFence(t *testing.T) {
	t.Parallel()
	checkMissingJointFence(t, gatewaytest.Start(t))
}

func checkMissingJointFence(t *testing.T, instance *gatewaytest.Instance) {
	through, session := logInJointly(t, instance, instance.Acquire("kept"), instance.Acquire("lacking")), newScript(t)
	const insert = `{"insert": "lacking", "documents": [{}]`
	must(t, instance.Direct().CreateCollection(t.Context(), "lacking"))
	session.want(succeeds, through, instance.Data, 1, insert+`, "startTransaction": true}`)
	session.want(succeeds, through, "admin", 1, commit)
	must(t, errorOf(fences(t, instance).DeleteMany(t.Context(), bson.M{"_id": bson.Regex{Pattern: "^lacking\x1f.*\x1fs"}})))

	session.want(protocol.NoSuchTransaction, through, instance.Data, 2, insert+`, "startTransaction": true}`)
	// A program that ignores the error, and goes on.
	session.send(through, instance.Data, 2, insert+`}`)
	session.want(protocol.NoSuchTransaction, through, "admin", 2, commit)
	if found := count(t, instance.Direct().Collection("lacking"), bson.M{}); found != 1 {
		t.Errorf("found %d rows, want that of the fenced transaction", found)
	}
}

func TestAJointRetryGetsItsFirstAnswerOnAnyInstanceAndAfterAnEnd(t *testing.T) {
	t.Parallel()
	first := gatewaytest.Start(t)
	main, a, b := first.Acquire("main"), first.Acquire("a"), first.Acquire("b")
	one, other := logInJointly(t, first, main, a, b), logInJointly(t, first.Another(), main, b, a)
	session := newScript(t)
	retryable := protocol.Rewrite(parse(t, laterInsert), protocol.Set("lsid", newScript(t).lsid), protocol.Set("txnNumber", int64(1)))
	insert := func(through *socket) {
		t.Helper()
		if reply := through.run(first.Data, retryable); protocol.Failure(reply) != nil || reply.Lookup("n").AsInt64() != 1 {
			t.Fatal(reply)
		}
	}
	insert(one)
	session.want(succeeds, one, first.Data, 1, firstInsert)
	// The session belongs to all three tenures, and not to the first alone.
	session.want(protocol.NoSuchTransaction, logIn(t, first, main), first.Data, 1, laterInsert)
	session.want(succeeds, one, "admin", 1, commit)
	first.Release(b)
	insert(other)
	session.want(succeeds, other, "admin", 1, commit)
	if found := count(t, first.Direct().Collection("rows"), bson.M{}); found != 2 {
		t.Errorf("found %d rows, want 2", found)
	}
}

func TestTheMostAndLongestNamesFitInAURI(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	var held []*leasedv1.Lease
	for i := range wire.MaxJointLeases {
		held = append(held, instance.Acquire(fmt.Sprintf("%0*d", wire.MaxLabelBytes, i)))
	}
	fenced := jointly(t, instance, held...)
	rows := fenced.Collection("rows")
	// Both of these run in parts.
	const size = 2500
	fill(t, rows, size)
	must(t, errorOf(rows.UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})))
	ctx, session := begin(t, fenced.Client())
	must(t, increment(ctx, rows, 0))
	must(t, session.CommitTransaction(ctx))
	if found := count(t, rows, bson.M{"n": 1}); found != size-1 {
		t.Errorf("%d rows have one increment, want %d", found, size-1)
	}
}

func TestAJointURIHasAnyLeasesPolicyWhileItHasEveryPermission(t *testing.T) {
	t.Parallel()
	credential, hash := access.NewCredential()
	path := filepath.Join(t.TempDir(), "auth.yaml")
	allow := func(leases string) {
		text := fmt.Sprintf("principals: [{name: worker, credentials: [%q], allow: [{leases: [%s], permissions: [hold, write]}]}]", hash, leases)
		must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	allow("a, b")
	instance := gatewaytest.Start(t, func(config *server.Config, data string) {
		config.AuthFile = path
		config.AllowWrite = []string{"a=" + data + ".a", "b=" + data + ".b", "c=" + data + ".c"}
		config.AllowRead = []string{"b=" + data + ".rates"}
	})
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+credential)
	var held []*leasedv1.Lease
	for _, name := range []string{"a", "b"} {
		response, err := instance.Leases.Acquire(ctx, &leasedv1.AcquireRequest{Name: name})
		must(t, err)
		held = append(held, response.GetLease())
	}
	response, err := instance.Leases.JointURI(ctx, jointRequest(held...))
	must(t, err)
	fenced := gatewaytest.Connect(t, response.GetUri()).Database(instance.Data)
	insert := func(collection string) error {
		return errorOf(fenced.Collection(collection).InsertOne(t.Context(), bson.M{}))
	}
	read := func(collection string) error {
		return errorOf(fenced.Collection(collection).CountDocuments(t.Context(), bson.M{}))
	}

	must(t, insert("a"))
	must(t, insert("b"))
	must(t, read("rates"))
	wantFailure(t, insert("rates"), protocol.Unauthorized, "--allow-write")
	wantFailure(t, read("c"), protocol.Unauthorized, "--allow-read")
	allow("a")
	testbed.Eventually(t, "the open connection to be refused", func() bool { return hasCode(read("a"), protocol.Unauthorized) })
}
