//go:build conformance

package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// service is one test's deployment, shared by its languages. The test looks at it
// through bare stubs, on an instance that nothing disturbs.
type service struct {
	// database is the service's own, and data is the one that workers may write.
	database, data string
	address        string
	instance       *testbed.Instance
	leases         leasedv1.LeaseServiceClient
	admin          leasedv1.AdminServiceClient
}

func startService(t *testing.T) *service {
	t.Helper()
	testbed.Build(t, "cmd/leased")
	starting.Lock()
	defer starting.Unlock()
	return startServiceOn(t, testbed.Database(t))
}

func startServiceOn(t *testing.T, database string) *service {
	t.Helper()
	s := &service{database: database, data: dataDatabase(t)}
	s.instance = s.startInstance(t)
	s.address = s.instance.Address
	connection, err := grpc.NewClient(s.address, append(wire.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() { must(t, connection.Close()) })
	s.leases, s.admin = leasedv1.NewLeaseServiceClient(connection), leasedv1.NewAdminServiceClient(connection)
	return s
}

// dataDatabase has its counters already, or the workers' first writes would
// contend to create the collection.
func dataDatabase(t *testing.T) string {
	t.Helper()
	name := testbed.Database(t)
	must(t, testbed.Client(t).Database(name).CreateCollection(t.Context(), "counters"))
	return name
}

func (s *service) startInstance(t *testing.T, args ...string) *testbed.Instance {
	t.Helper()
	return testbed.StartLeased(t, testbed.Mongo(t), append(args, "--database", s.database, "--allow-write", "*="+s.data+".*")...)
}

// take waits for the lease as a rival of the worker, and returns the generation.
func (s *service) take(t *testing.T, name string) int64 {
	t.Helper()
	response, err := s.leases.Acquire(t.Context(), rivalRequest(name))
	must(t, err)
	return response.GetLease().GetGeneration()
}

func rivalRequest(name string) *leasedv1.AcquireRequest {
	return &leasedv1.AcquireRequest{Name: name, Holder: "rival", Ttl: durationpb.New(longTTL), Wait: durationpb.New(patience)}
}

// standBy puts a rival in the queue. The function that it returns waits for the
// grant, and says when that came.
func (s *service) standBy(t *testing.T, name string) (granted func() time.Time) {
	t.Helper()
	var at time.Time
	outcome := make(chan error, 1)
	go func(ctx context.Context) {
		_, err := s.leases.Acquire(ctx, rivalRequest(name))
		at = time.Now()
		outcome <- err
	}(t.Context())
	s.awaitWaiters(t, name, 1)
	return func() time.Time {
		t.Helper()
		must(t, <-outcome)
		return at
	}
}

func (s *service) awaitWaiters(t *testing.T, name string, count int) {
	t.Helper()
	testbed.Eventually(t, "the queue to reach its length", func() bool { return len(s.state(t, name).GetWaiters()) == count })
}

func (s *service) release(t *testing.T, name string, generation int64) {
	t.Helper()
	_, err := s.leases.Release(t.Context(), &leasedv1.ReleaseRequest{Name: name, Generation: generation})
	must(t, err)
}

func (s *service) revoke(t *testing.T, name string) {
	t.Helper()
	_, err := s.admin.Revoke(t.Context(), &leasedv1.RevokeRequest{Name: name})
	must(t, err)
}

func (s *service) state(t *testing.T, name string) *leasedv1.LeaseState {
	t.Helper()
	response, err := s.leases.Get(t.Context(), &leasedv1.GetRequest{Name: name})
	must(t, err)
	return response.GetState()
}

func (s *service) expectHeld(t *testing.T, name string, generation int64) {
	t.Helper()
	equal(t, "the current generation", s.state(t, name).GetLease().GetGeneration(), generation)
}

func (s *service) awaitReleased(t *testing.T, name string) {
	t.Helper()
	testbed.Eventually(t, "the release of "+name, func() bool {
		state := s.state(t, name)
		return state.GetLease() == nil && state.GetPrevious().GetEndReason() == leasedv1.EndReason_END_REASON_RELEASED
	})
}

func (s *service) expectNeverGranted(t *testing.T, name string) {
	t.Helper()
	s.expectHeld(t, name, 0)
	equal(t, "the past tenures of "+name, len(s.history(t, name)), 0)
}

// increment is the command that adds one to a lease's own counter.
func (s *service) increment(c *call) command {
	return command{Op: "increment", Database: s.data, Collection: "counters", Key: c.Name}
}

func (s *service) expectCount(t *testing.T, name string, want int) {
	t.Helper()
	var counter struct{ Count int }
	err := testbed.Client(t).Database(s.data).Collection("counters").FindOne(t.Context(), bson.M{"_id": name}).Decode(&counter)
	if !errors.Is(err, mongo.ErrNoDocuments) {
		must(t, err)
	}
	equal(t, "the increments that were applied", counter.Count, want)
}
