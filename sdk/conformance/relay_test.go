//go:build conformance

package conformance

import (
	"context"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// fault stands between a worker and the service, for one call. forward passes the
// call on; if the fault returns nil, the worker gets the service's answer.
type fault func(ctx context.Context, relay int, method string, forward func()) error

// relays are endpoints that pass calls on to the real service. Unlike a TCP proxy
// they can lose one chosen reply, whichever endpoint a client prefers.
type relays struct {
	leasedv1.UnimplementedLeaseServiceServer
	service   *service
	addresses []string
	fault     atomic.Pointer[fault]
	// validFor, if set, replaces the valid_for of each grant.
	validFor atomic.Pointer[durationpb.Duration]
}

func startRelays(t *testing.T, s *service, count int) *relays {
	t.Helper()
	r := &relays{service: s}
	r.heal()
	for index := range count {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
		server := grpc.NewServer(append(wire.ServerOptions(), grpc.UnaryInterceptor(r.intercept(index)))...)
		leasedv1.RegisterLeaseServiceServer(server, r)
		healthv1.RegisterHealthServer(server, health.NewServer())
		var serving sync.WaitGroup
		serving.Go(func() { _ = server.Serve(listener) })
		t.Cleanup(func() {
			server.Stop()
			serving.Wait()
		})
		r.addresses = append(r.addresses, listener.Addr().String())
	}
	return r
}

func (r *relays) inject(f fault) { r.fault.Store(&f) }

func (r *relays) heal() {
	r.inject(func(_ context.Context, _ int, _ string, forward func()) error {
		forward()
		return nil
	})
}

// hang is a fault's way to stay silent.
func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (r *relays) intercept(index int) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
		forward := func() { response, err = handler(ctx, request) }
		if injected := (*r.fault.Load())(ctx, index, path.Base(info.FullMethod), forward); injected != nil {
			return nil, injected
		}
		return response, err
	}
}

func (r *relays) Acquire(ctx context.Context, request *leasedv1.AcquireRequest) (*leasedv1.AcquireResponse, error) {
	response, err := r.service.leases.Acquire(ctx, request)
	if validFor := r.validFor.Load(); validFor != nil && err == nil {
		response.Lease.ValidFor = validFor
	}
	return response, err
}

func (r *relays) AcquireSeat(ctx context.Context, request *leasedv1.AcquireSeatRequest) (*leasedv1.AcquireSeatResponse, error) {
	return r.service.leases.AcquireSeat(ctx, request)
}

func (r *relays) Renew(ctx context.Context, request *leasedv1.RenewRequest) (*leasedv1.RenewResponse, error) {
	return r.service.leases.Renew(ctx, request)
}

func (r *relays) Release(ctx context.Context, request *leasedv1.ReleaseRequest) (*leasedv1.ReleaseResponse, error) {
	return r.service.leases.Release(ctx, request)
}

func (r *relays) FencedWrite(ctx context.Context, request *leasedv1.FencedWriteRequest) (*leasedv1.FencedWriteResponse, error) {
	return r.service.leases.FencedWrite(ctx, request)
}

func (r *relays) JointWrite(ctx context.Context, request *leasedv1.JointWriteRequest) (*leasedv1.JointWriteResponse, error) {
	return r.service.leases.JointWrite(ctx, request)
}

func (r *relays) Get(ctx context.Context, request *leasedv1.GetRequest) (*leasedv1.GetResponse, error) {
	return r.service.leases.Get(ctx, request)
}
