package scenario_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/fencing"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

func awaitWaiters(t *testing.T, service *leasedtest.Server, count int) {
	t.Helper()
	connection, err := grpc.NewClient(service.Endpoints()[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer connection.Close()
	testbed.Eventually(t, fmt.Sprint(count, " waiters"), func() bool {
		response, err := leasedv1.NewLeaseServiceClient(connection).Get(t.Context(), &leasedv1.GetRequest{Name: "job"})
		return err == nil && len(response.GetState().GetWaiters()) == count
	})
}

func TestSeatsGoToWaitersInOrderAndNoMoreThanThereAre(t *testing.T) {
	t.Parallel()
	service := startService(t)
	c := service.Client()
	kept, passed := acquire(t, c, client.Seats(2)), acquire(t, c, client.Seats(2))
	_, err := c.Acquire(t.Context(), "job", client.Seats(2))
	wantError(t, err, client.ErrHeld)
	for _, seats := range []int{0, 3} {
		_, err = c.Acquire(t.Context(), "job", client.Seats(seats), client.Wait(patience))
		wantError(t, err, client.ErrSeatsDiffer)
	}

	var served atomic.Int32
	var waiters errgroup.Group
	for place := range 4 {
		waiters.Go(func() error {
			return c.Lead(t.Context(), "job", func(_ context.Context, lease *client.Lease) error {
				if turn := int(served.Add(1)) - 1; turn != place || lease.Seat() != passed.Seat() {
					return fmt.Errorf("waiter %d had turn %d on seat %d, while seat %d was held", place, turn, lease.Seat(), kept.Seat())
				}
				return nil
			}, client.Seats(2))
		})
		awaitWaiters(t, service, place+1)
	}
	must(t, passed.Release(t.Context()))
	must(t, waiters.Wait())
}

func TestEachSeatIsFencedByItself(t *testing.T) {
	t.Parallel()
	service, database := startService(t), testbed.Database(t)
	advance := func(lease *client.Lease) error {
		return testbed.Client(t).UseSession(t.Context(), func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				return nil, fencing.Advance(ctx, testbed.Client(t).Database(database).Collection("fences"), lease.Name(), lease.Generation())
			})
			return err
		})
	}
	kept, ended := acquire(t, service.Client(), client.Seats(2)), acquire(t, service.Client(), client.Seats(2))
	service.EndTenure(ended.Name())
	successor := acquire(t, service.Client(), client.Seats(2))
	must(t, advance(successor))
	must(t, advance(kept))
	wantError(t, advance(ended), fencing.ErrStale)

	insert := client.Insert(database, "exports", bson.M{})
	_, err := ended.Write(t.Context(), insert)
	wantError(t, err, client.ErrLost)
	_, err = kept.Write(t.Context(), insert)
	must(t, err)
}

func TestOppositeOrdersDoNotDeadlock(t *testing.T) {
	t.Parallel()
	service := startService(t)
	var working atomic.Bool
	var workers errgroup.Group
	// Any two of these share a lease.
	for _, order := range [][]string{{"a", "b"}, {"b", "a"}, {"c", "b", "a"}, {"b", "c"}} {
		c := connect(t, service.Endpoints())
		workers.Go(func() error {
			for range 5 {
				err := c.Lead(t.Context(), order[0], func(ctx context.Context, lease *client.Lease) error {
					if working.Swap(true) {
						return fmt.Errorf("%v works beside another", order)
					}
					defer working.Store(false)
					return lease.SetValue(ctx, "working")
				}, client.Also(order[1:]...), client.Wait(patience))
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, workers.Wait())
}

func TestAWaitThatRunsOutReleasesTheLeasesAlreadyTaken(t *testing.T) {
	t.Parallel()
	c := startService(t).Client()
	acquire(t, c)
	_, err := c.Acquire(t.Context(), "accounts", client.Also("job"), client.TTL(time.Hour), client.Wait(300*time.Millisecond))
	wantError(t, err, client.ErrHeld)
	_, err = c.Acquire(t.Context(), "accounts", client.Wait(patience))
	must(t, err)
}

func TestNoWriteCommitsOnceOneOfTheLeasesIsRevoked(t *testing.T) {
	t.Parallel()
	service := startService(t)
	for _, revoked := range []string{"job", "ledger"} {
		database := testbed.Database(t)
		// No renewal is due for minutes, so only the fence stops the writes.
		lease := acquire(t, service.Client(), client.Also("ledger"), client.TTL(time.Hour))
		uri, err := lease.FencedURI(t.Context(), database)
		must(t, err)
		entries := gatewaytest.Connect(t, uri).Database(database).Collection("entries")
		insert := client.Insert(database, "entries", bson.M{})
		tenures := append(lease.Also(), client.Tenure{Name: lease.Name(), Generation: lease.Generation()})
		writes := []func() error{
			func() error { _, err := entries.InsertOne(t.Context(), bson.M{}); return err },
			func() error { _, err := service.Client().JointWrite(t.Context(), tenures, insert); return err },
			func() error { _, err := lease.Write(t.Context(), insert); return err },
		}
		for _, write := range writes {
			must(t, write())
		}
		service.EndTenure(revoked)
		for index, write := range writes {
			if write() == nil {
				t.Errorf("write %d succeeded after %s was revoked", index, revoked)
			}
		}
		wantError(t, context.Cause(lease.Context()), client.ErrLost)
		stored, err := testbed.Client(t).Database(database).Collection("entries").CountDocuments(t.Context(), bson.M{})
		if err != nil || stored != int64(len(writes)) {
			t.Errorf("%d entries are stored (%v), want %d", stored, err, len(writes))
		}
		must(t, lease.Release(t.Context()))
	}
}
