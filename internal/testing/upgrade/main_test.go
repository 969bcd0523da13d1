//go:build integration && linux

package upgrade

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is one service on a MongoDB, and the two versions of leased.
type site struct {
	t                 *testing.T
	uri               string
	own, data         *mongo.Database
	released, current string
}

func newSite(t *testing.T, uri string) *site {
	t.Helper()
	client := connect(t, uri)
	return &site{
		t: t, uri: uri, own: client.Database(testbed.Database(t)), data: client.Database(testbed.Database(t)),
		released: testbed.BuildReleased(t, "leased"), current: testbed.Build(t, "cmd/leased"),
	}
}

func connect(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client
}

func (s *site) command(program, name string, args ...string) *exec.Cmd {
	return exec.Command(program, append([]string{name, "--mongo-uri", s.uri, "--database", s.own.Name()}, args...)...)
}

// serve gives this version a gateway, by a variable that the released one ignores.
func (s *site) serve(program string) *node {
	s.t.Helper()
	command := s.command(program, "serve", "--allow-write", "*=*.*")
	command.Env = append(command.Environ(), "LEASED_GATEWAY_LISTEN=127.0.0.1:0")
	return s.dial(testbed.StartInstance(s.t, command))
}

func (s *site) dial(instance *testbed.Instance) *node {
	s.t.Helper()
	connection, err := grpc.NewClient(instance.Address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	must(s.t, err)
	s.t.Cleanup(func() { _ = connection.Close() })
	return &node{s, instance, leasedv1.NewLeaseServiceClient(connection), leasedv1.NewAdminServiceClient(connection)}
}

func (s *site) expect(command *exec.Cmd, status int, phrase string) {
	s.t.Helper()
	process := testbed.StartProcess(s.t, command)
	if got := process.Wait(); got != status || !strings.Contains(process.Output(), phrase) {
		s.t.Fatalf("%s exited %d, want %d and %q", command, got, status, phrase)
	}
}

func (s *site) expectReleasedRefusesToStart() {
	s.t.Helper()
	s.expect(s.command(s.released, "serve", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"), 1, "format version 2")
}

// count is how many of a lease's increments have been applied.
func (s *site) count(name string) int {
	var counter struct{ N int }
	_ = s.data.Collection("counters").FindOne(s.t.Context(), bson.M{"_id": name}).Decode(&counter) // It is zero before the first.
	return counter.N
}

// node is an instance, and a connection to it.
type node struct {
	*site
	*testbed.Instance
	leasedv1.LeaseServiceClient
	leasedv1.AdminServiceClient
}

func (n *node) acquire(ctx context.Context, name, requestID string) (*leasedv1.Lease, error) {
	granted, err := n.Acquire(ctx, &leasedv1.AcquireRequest{Name: name, Holder: "test", RequestId: requestID, Ttl: &durationpb.Duration{Seconds: 600}})
	return granted.GetLease(), err
}

func (n *node) hold(name string) *leasedv1.Lease {
	n.t.Helper()
	held, err := n.acquire(n.t.Context(), name, "")
	must(n.t, err)
	return held
}

func (n *node) renew(ctx context.Context, held *leasedv1.Lease) error {
	_, err := n.Renew(ctx, &leasedv1.RenewRequest{Name: held.GetName(), Generation: held.GetGeneration()})
	return err
}

func (n *node) release(ctx context.Context, held *leasedv1.Lease) error {
	_, err := n.Release(ctx, &leasedv1.ReleaseRequest{Name: held.GetName(), Generation: held.GetGeneration()})
	return err
}

func (n *node) increment(ctx context.Context, held *leasedv1.Lease, requestID string) error {
	_, err := n.FencedWrite(ctx, n.incrementRequest(held, requestID))
	return err
}

func (n *node) incrementRequest(held *leasedv1.Lease, requestID string) *leasedv1.FencedWriteRequest {
	document := func(text string) *leasedv1.Document {
		return &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: text}}
	}
	update := &leasedv1.Update{Filter: document(`{"_id": "` + held.GetName() + `"}`), Update: document(`{"$inc": {"n": 1}}`), Upsert: true}
	return &leasedv1.FencedWriteRequest{
		Name: held.GetName(), Generation: held.GetGeneration(), RequestId: requestID,
		Operations: []*leasedv1.Operation{{Database: n.data.Name(), Collection: "counters", Kind: &leasedv1.Operation_Update{Update: update}}},
	}
}

func (n *node) purge(ctx context.Context, prefix string) error {
	_, err := n.Purge(ctx, &leasedv1.PurgeRequest{Prefix: prefix, Idle: durationpb.New(0)})
	return err
}

func (n *node) state(name string) *leasedv1.LeaseState {
	n.t.Helper()
	got, err := n.Get(n.t.Context(), &leasedv1.GetRequest{Name: name})
	must(n.t, err)
	return got.GetState()
}
