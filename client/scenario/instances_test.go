//go:build unix && integration

package scenario_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// pair is two instance processes of one service, each behind a proxy.
type pair struct {
	// instances and proxies are by the proxy's address.
	instances map[string]*testbed.Instance
	proxies   map[string]*testbed.Proxy
	// direct goes around the proxies.
	direct *client.Client
}

func startPair(t *testing.T) *pair {
	t.Helper()
	p := &pair{instances: map[string]*testbed.Instance{}, proxies: map[string]*testbed.Proxy{}}
	database := testbed.Database(t)
	var addresses []string
	for range 2 {
		instance := testbed.StartLeased(t, testbed.Mongo(t), "--database", database, "--allow-write", "*=*.*")
		proxy := testbed.StartProxy(t, instance.Address)
		p.instances[proxy.Address()], p.proxies[proxy.Address()] = instance, proxy
		addresses = append(addresses, instance.Address)
	}
	p.direct = connect(t, addresses)
	return p
}

// connect returns a client that calls fault, with the address that it has chosen,
// just before it first sends method.
func (p *pair) connect(t *testing.T, method string, fault func(address string)) *client.Client {
	t.Helper()
	var once sync.Once
	intercept := func(ctx context.Context, called string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if called == method {
			once.Do(func() { fault(connection.Target()) })
		}
		return invoke(ctx, called, request, reply, connection, options...)
	}
	c := connect(t, slices.Collect(maps.Keys(p.proxies)), client.DialOptions(grpc.WithChainUnaryInterceptor(intercept)))
	// The fault must find the connection open, or no request would get through.
	_, err := c.Leader(t.Context(), "job")
	must(t, err)
	return c
}

func (p *pair) dropReplies(address string) { p.proxies[address].DropReplies() }

// awaitGrant returns the generation of the lease's first holder.
func (p *pair) awaitGrant(ctx context.Context) int64 {
	for leader, err := range p.direct.Follow(ctx, "job") {
		if err != nil || leader.Generation != 0 {
			return leader.Generation
		}
	}
	return 0
}

func TestAcquireWhoseReplyIsDroppedGetsTheSameTenureElsewhere(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	c := p.connect(t, leasedv1.LeaseService_Acquire_FullMethodName, p.dropReplies)
	granted := make(chan int64, 1)
	go func() { granted <- p.awaitGrant(t.Context()) }()
	if got, first := acquire(t, c).Generation(), <-granted; got != first {
		t.Fatalf("got generation %d, but %d was granted first", got, first)
	}
}

func TestCancelledAcquireWhoseReplyIsDroppedIsHandedBack(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	c := p.connect(t, leasedv1.LeaseService_Acquire_FullMethodName, p.dropReplies)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		p.awaitGrant(ctx)
		cancel()
	}()
	_, err := c.Acquire(ctx, "job", client.TTL(time.Hour))
	wantError(t, err, context.Canceled)
	acquire(t, p.direct, client.Wait(patience))
}

func TestWriteWhoseReplyIsDroppedAppliesOnce(t *testing.T) {
	t.Parallel()
	p, database := startPair(t), testbed.Database(t)
	lease := acquire(t, p.connect(t, leasedv1.LeaseService_FencedWrite_FullMethodName, p.dropReplies))
	_, err := lease.Write(t.Context(), client.Insert(database, "payments", bson.M{"amount": 1}))
	must(t, err)
	if count, err := testbed.Client(t).Database(database).Collection("payments").CountDocuments(t.Context(), bson.D{}); count != 1 {
		t.Fatalf("%d payments, with the error %v", count, err)
	}
}

func TestHolderAndWaiterOutliveTheirFrozenInstance(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	var chosen string
	c := p.connect(t, leasedv1.LeaseService_Acquire_FullMethodName, func(address string) { chosen = address })
	holder := acquire(t, c)

	waiting, granted := make(chan client.Status, 8), make(chan error, 1)
	go func() {
		_, err := c.Acquire(t.Context(), "job", client.Wait(patience), client.OnStatus(func(status client.Status, _ error) {
			select {
			case waiting <- status:
			default:
			}
		}))
		granted <- err
	}()
	<-waiting
	p.instances[chosen].Freeze()
	_, err := holder.Write(t.Context(), client.Insert(testbed.Database(t), "payments", bson.M{"amount": 1}))
	must(t, err)
	must(t, holder.Release(t.Context()))
	must(t, <-granted)
}

func TestShardWorkerReportsAnOutageAndTakesUpItsShardsAfterIt(t *testing.T) {
	t.Parallel()
	proxy := testbed.StartProxy(t, startService(t).Endpoints()[0])
	c := connect(t, []string{proxy.Address()})
	var running, status atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- c.Shard(ctx, "group", 5, func(ctx context.Context, _ int, _ *client.Lease) error {
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
			return ctx.Err()
		}, client.TTL(shortTTL), client.OnStatus(func(now client.Status, _ error) { status.Store(int64(now)) }))
	}()
	await := func(shards int64, want client.Status) {
		t.Helper()
		testbed.Eventually(t, want.String(), func() bool { return running.Load() == shards && status.Load() == int64(want) })
	}
	await(5, client.Leading)
	proxy.Cut()
	await(0, client.Unreachable)
	proxy.Heal()
	await(5, client.Leading)
	cancel()
	wantError(t, <-ended, context.Canceled)
}
