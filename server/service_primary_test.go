package server

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// behindProxy starts an instance whose MongoDB is its own, so that the test may hold elections.
func behindProxy(t *testing.T) (n *node, proxy *testbed.Proxy, member string) {
	t.Helper()
	set, err := localmongo.Start(t.Context(), localmongo.Options{})
	mustSucceed(t, err)
	t.Cleanup(func() { mustSucceed(t, set.Stop()) })
	client, err := mongo.Connect(options.Client().ApplyURI(set.URI()))
	mustSucceed(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })

	s := &site{t: t, ctx: t.Context(), own: client.Database("own"), data: client.Database("data")}
	member = set.Members()[0].Address()
	proxy = testbed.StartProxy(t, member)
	running := launch(t, Config{MongoURI: "mongodb://" + proxy.Address() + "/?directConnection=true", Database: "own", AllowWrite: []string{"*=*.*"}})
	return &node{running.dial(t, nil), s, running}, proxy, member
}

func (s *site) abortedTransactions() int64 {
	s.t.Helper()
	status, err := s.own.RunCommand(s.ctx, bson.M{"serverStatus": 1}).Raw()
	mustSucceed(s.t, err)
	return status.Lookup("transactions", "totalAborted").AsInt64()
}

// reelect deposes the only member and has it win a new term.
func (s *site) reelect(member string) {
	s.t.Helper()
	client, err := mongo.Connect(options.Client().SetHosts([]string{member}).SetDirect(true))
	mustSucceed(s.t, err)
	defer func() { _ = client.Disconnect(s.ctx) }()
	admin := client.Database("admin")
	mustSucceed(s.t, admin.RunCommand(s.ctx, bson.D{{Key: "replSetStepDown", Value: 60}, {Key: "force", Value: true}}).Err())
	mustSucceed(s.t, admin.RunCommand(s.ctx, bson.M{"replSetFreeze": 0}).Err())
	testbed.Eventually(s.t, "the new primary to commit", func() bool {
		_, err := client.Database(s.data.Name()).Collection("probe").InsertOne(s.ctx, bson.M{})
		return err == nil
	})
}

func TestARefusalFromADeposedPrimaryIsNotRecorded(t *testing.T) {
	t.Parallel()
	n, proxy, member := behindProxy(t)
	held := n.hold("job")
	n.mustWrite(held, n.insert("items", `{"_id": 1}`))

	// Another transaction holds the receipt, so that the refusal cannot be recorded yet.
	inside, end := n.begin()
	defer end()
	_, err := n.own.Collection("receipts").InsertOne(inside, bson.M{"_id": "job\x1fid", "format": 2})
	mustSucceed(t, err)
	aborted := n.abortedTransactions()
	insert := n.insert("items", `{"_id": 1, "new": true}`)
	answer := make(chan error, 1)
	go func() { answer <- errorOf(n.write(held, "id", insert)) }()
	// One transaction meets the duplicate, and those after it the receipt.
	testbed.Eventually(t, "the refusal to be held up", func() bool { return n.abortedTransactions() > aborted+2 })

	// The duplicate goes, as in a rollback. The election also ends the other transaction.
	proxy.HoldRequests()
	_, err = n.data.Collection("items").DeleteOne(n.ctx, bson.M{"_id": 1})
	mustSucceed(t, err)
	n.reelect(member)
	proxy.Heal()

	err = <-answer
	testbed.Eventually(t, "a definite answer", func() bool {
		if wire.ReasonOf(err) == wire.StoreUnavailable {
			_, err = n.write(held, "id", insert)
		}
		return wire.ReasonOf(err) != wire.StoreUnavailable
	})
	mustSucceed(t, err)
	wantEqual(t, "the data", n.contents("items"), `{"_id":1,"new":true}`)
}
