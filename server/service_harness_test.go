package server

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// site is a service's database and its users' database, for any number of instances.
type site struct {
	t         *testing.T
	ctx       context.Context
	own, data *mongo.Database
}

// node is one instance of a site, and a connection to it.
type node struct {
	stubs
	*site
	running *launched
}

func newSite(t *testing.T) *site {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	client := testbed.Client(t)
	return &site{t: t, ctx: ctx, own: client.Database(testbed.Database(t)), data: client.Database(testbed.Database(t))}
}

func (s *site) start() *node {
	s.t.Helper()
	running := launch(s.t, Config{Database: s.own.Name(), AllowWrite: []string{"*=*.*"}})
	s.t.Cleanup(func() {
		for line := range strings.Lines(running.log.String()) {
			if s.t.Failed() && strings.Contains(line, `"error":`) {
				s.t.Log(line)
			}
		}
	})
	return &node{running.dial(s.t, nil), s, running}
}

// alone is a parallel test's one instance.
func alone(t *testing.T) *node {
	t.Helper()
	t.Parallel()
	return newSite(t).start()
}

func seconds(count float64) *durationpb.Duration {
	return durationpb.New(time.Duration(count * float64(time.Second)))
}

func (n *node) grant(request *leasedv1.AcquireRequest) *leasedv1.Lease {
	n.t.Helper()
	granted, err := n.Acquire(n.ctx, request)
	mustSucceed(n.t, err)
	return granted.GetLease()
}

func (n *node) hold(name string) *leasedv1.Lease {
	n.t.Helper()
	return n.grant(&leasedv1.AcquireRequest{Name: name, Holder: "holder", Ttl: seconds(600)})
}

func (n *node) release(held *leasedv1.Lease) {
	n.t.Helper()
	_, err := n.Release(n.ctx, &leasedv1.ReleaseRequest{Name: held.GetName(), Generation: held.GetGeneration()})
	mustSucceed(n.t, err)
}

func (n *node) renew(held *leasedv1.Lease) error {
	_, err := n.Renew(n.ctx, &leasedv1.RenewRequest{Name: held.GetName(), Generation: held.GetGeneration()})
	return err
}

func (n *node) state(name string) *leasedv1.LeaseState {
	n.t.Helper()
	got, err := n.Get(n.ctx, &leasedv1.GetRequest{Name: name})
	mustSucceed(n.t, err)
	return got.GetState()
}

func (n *node) awaitQueue(name string, holders ...string) {
	n.t.Helper()
	testbed.Eventually(n.t, fmt.Sprint("the queue to be ", holders), func() bool {
		var queue []string
		for _, waiter := range n.state(name).GetWaiters() {
			queue = append(queue, waiter.GetHolder())
		}
		return fmt.Sprint(queue) == fmt.Sprint(holders)
	})
}

type acquired struct {
	lease *leasedv1.Lease
	err   error
	at    time.Time
}

// queue starts an Acquire that waits, for a minute unless the request says otherwise.
func (n *node) queue(ctx context.Context, request *leasedv1.AcquireRequest) <-chan acquired {
	if request.Wait == nil {
		request.Wait = seconds(60)
	}
	result := make(chan acquired, 1)
	go func() {
		granted, err := n.Acquire(ctx, request)
		result <- acquired{granted.GetLease(), err, time.Now()}
	}()
	return result
}

func (n *node) write(held *leasedv1.Lease, requestID string, operations ...*leasedv1.Operation) (*leasedv1.FencedWriteResponse, error) {
	return n.FencedWrite(n.ctx, &leasedv1.FencedWriteRequest{
		Name: held.GetName(), Generation: held.GetGeneration(), RequestId: requestID, Operations: operations,
	})
}

func (n *node) mustWrite(held *leasedv1.Lease, operations ...*leasedv1.Operation) {
	n.t.Helper()
	_, err := n.write(held, "", operations...)
	mustSucceed(n.t, err)
}

func jsonDocument(text string) *leasedv1.Document {
	return &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: text}}
}

func (s *site) insert(collection, document string) *leasedv1.Operation {
	return &leasedv1.Operation{
		Database: s.data.Name(), Collection: collection, Kind: &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: jsonDocument(document)}},
	}
}

func (s *site) update(collection string, update *leasedv1.Update) *leasedv1.Operation {
	return &leasedv1.Operation{Database: s.data.Name(), Collection: collection, Kind: &leasedv1.Operation_Update{Update: update}}
}

func (s *site) remove(collection, filter string) *leasedv1.Operation {
	return &leasedv1.Operation{
		Database: s.data.Name(), Collection: collection, Kind: &leasedv1.Operation_Delete{Delete: &leasedv1.Delete{Filter: jsonDocument(filter)}},
	}
}

func (s *site) increment(counter string) *leasedv1.Operation {
	return s.update("counters", &leasedv1.Update{
		Filter: jsonDocument(fmt.Sprintf(`{"_id": %q}`, counter)), Update: jsonDocument(`{"$inc": {"count": 1}}`), Upsert: true,
	})
}

// contents is a collection as relaxed Extended JSON, in _id order.
func (s *site) contents(collection string) string {
	s.t.Helper()
	cursor, err := s.data.Collection(collection).Aggregate(s.ctx, bson.A{bson.M{"$sort": bson.M{"_id": 1}}})
	mustSucceed(s.t, err)
	var documents []string
	for cursor.Next(s.ctx) {
		text, err := bson.MarshalExtJSON(cursor.Current, false, false)
		mustSucceed(s.t, err)
		documents = append(documents, string(text))
	}
	mustSucceed(s.t, cursor.Err())
	return strings.Join(documents, " ")
}

func (s *site) wantCount(counter string, count int) {
	s.t.Helper()
	var stored struct{ Count int }
	mustSucceed(s.t, s.data.Collection("counters").FindOne(s.ctx, bson.M{"_id": counter}).Decode(&stored))
	wantEqual(s.t, "the counter "+counter, stored.Count, count)
}

func (s *site) stored(collection string, filter bson.M) int {
	s.t.Helper()
	count, err := s.own.Collection(collection).CountDocuments(s.ctx, filter)
	mustSucceed(s.t, err)
	return int(count)
}

// begin opens another program's transaction, which end aborts.
func (s *site) begin() (inside context.Context, end func()) {
	s.t.Helper()
	session, err := s.own.Client().StartSession()
	mustSucceed(s.t, err)
	mustSucceed(s.t, session.StartTransaction())
	return mongo.NewSessionContext(s.ctx, session), func() { session.EndSession(s.ctx) }
}

// lock holds a document in such a transaction.
func (s *site) lock(collection *mongo.Collection, id string) (unlock func()) {
	s.t.Helper()
	inside, unlock := s.begin()
	locked, err := collection.UpdateByID(inside, id, bson.M{"$set": bson.M{"locked": true}})
	mustSucceed(s.t, err)
	wantEqual(s.t, "locked documents", locked.ModifiedCount, 1)
	return unlock
}

// failCommands makes MongoDB fail the site's commands until heal is called. There
// is one such failpoint, so the test must not be parallel.
func (s *site) failCommands(how bson.M, commands ...string) (heal func()) {
	s.t.Helper()
	return s.failCommandsIn("alwaysOn", how, commands...)
}

func (s *site) failCommandsIn(mode any, how bson.M, commands ...string) (heal func()) {
	s.t.Helper()
	how["failCommands"], how["appName"] = commands, "leased/"+s.own.Name()
	configure := func(mode any) {
		command := bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: mode}, {Key: "data", Value: how}}
		mustSucceed(s.t, s.own.Client().Database("admin").RunCommand(context.Background(), command).Err())
	}
	configure(mode)
	heal = func() { configure("off") }
	s.t.Cleanup(heal)
	return heal
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantDetails is wantRefusal that also checks keys and values of the ErrorInfo.
func wantDetails(t *testing.T, err error, reason wire.Reason, pairs ...any) {
	t.Helper()
	refusal := wire.FromError(err)
	if refusal == nil || refusal.Reason != reason {
		t.Fatalf("got %v, want %s", err, wire.ReasonName(reason))
	}
	for i := 0; i < len(pairs); i += 2 {
		wantEqual(t, fmt.Sprint(pairs[i], " of ", err), refusal.Details[fmt.Sprint(pairs[i])], fmt.Sprint(pairs[i+1]))
	}
}
