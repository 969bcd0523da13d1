package client_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// The timing tests run on synctest's clock against instances that answer from a
// script, over real gRPC connections in memory.

var (
	addresses      = []string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"}
	errUnavailable = wire.Errorf(wire.StoreUnavailable, "MongoDB has no primary")
	errLeaseLost   = wire.Errorf(wire.LeaseLost, "the tenure was revoked").With("end_reason", "REVOKED")
	insert         = client.Insert("bank", "payments", map[string]int{"amount": 1})
)

// call is one request as an instance saw it.
type call[Request any] struct {
	ctx      context.Context
	request  Request
	instance string
	at       time.Duration
	// number counts the calls of this type, from 1.
	number int
}

// hang never answers.
func (c call[Request]) hang() error {
	<-c.ctx.Done()
	return c.ctx.Err()
}

// script grants every request, unless a handler of its type returns an error.
type script struct {
	started time.Time

	mutex      sync.Mutex
	calls      []call[any]
	handlers   []func(call[any]) error
	frozen     map[string]bool
	generation int64
	// asked is the generation that has a handover.
	asked int64
	// ended and unrenewed are the generations that a bundle's renewal reports so.
	ended, unrenewed int64
	// ttls has the TTL of each name's latest grant.
	ttls map[string]time.Duration
	// disabled is the operator's reason, while every lease is disabled.
	disabled string
	log      []string
	watch    func(call[*leasedv1.WatchRequest], func(*leasedv1.WatchResponse)) error
}

// scripted runs a test in a bubble, with a client of three instances.
func scripted(t *testing.T, test func(*testing.T, *script, *client.Client), options ...client.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &script{started: time.Now(), frozen: map[string]bool{}, ttls: map[string]time.Duration{}}
		listeners := map[string]*bufconn.Listener{}
		for _, address := range addresses {
			listener := bufconn.Listen(1 << 16)
			listeners[address] = listener
			server := grpc.NewServer(append(wire.ServerOptions(), grpc.WaitForHandlers(true), grpc.UnaryInterceptor(s.intercept(address)))...)
			leasedv1.RegisterLeaseServiceServer(server, watchServer{script: s, address: address})
			grpc_health_v1.RegisterHealthServer(server, grpc_health_v1.UnimplementedHealthServer{})
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
		}
		dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return listeners[address].DialContext(ctx)
		})
		c, err := client.New(addresses, append(options, client.DialOptions(dial), client.Logger(slog.New(slog.NewTextHandler(s, nil))))...)
		must(t, err)
		defer c.Close()
		test(t, s, c)
	})
}

func (s *script) now() time.Duration { return time.Since(s.started) }

func (s *script) freeze(instance string, frozen bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.frozen[instance] = frozen
}

func (s *script) disable(reason string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.disabled = reason
}

// Write takes one line of the client's log.
func (s *script) Write(line []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.log = append(s.log, string(line))
	return len(line), nil
}

// logged counts the lines of the client's log that contain text.
func (s *script) logged(text string) int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.log), func(line string) bool { return !strings.Contains(line, text) }))
}

func on[Request any](s *script, handler func(call[Request]) error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.handlers = append(s.handlers, func(seen call[any]) error {
		if request, ok := seen.request.(Request); ok {
			return handler(call[Request]{seen.ctx, request, seen.instance, seen.at, seen.number})
		}
		return nil
	})
}

func calls[Request any](s *script) (found []call[Request]) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, seen := range s.calls {
		if request, ok := seen.request.(Request); ok {
			found = append(found, call[Request]{seen.ctx, request, seen.instance, seen.at, seen.number})
		}
	}
	return found
}

func (s *script) record(ctx context.Context, instance string, request any) call[any] {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	seen := call[any]{ctx: ctx, request: request, instance: instance, at: s.now(), number: 1}
	for _, earlier := range s.calls {
		if reflect.TypeOf(earlier.request) == reflect.TypeOf(request) {
			seen.number++
		}
	}
	s.calls = append(s.calls, seen)
	return seen
}

func (s *script) intercept(instance string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		seen := s.record(ctx, instance, request)
		s.mutex.Lock()
		frozen, handlers := s.frozen[instance], slices.Clone(s.handlers)
		s.mutex.Unlock()
		if frozen {
			return nil, seen.hang()
		}
		for _, handler := range handlers {
			if err := handler(seen); err != nil {
				return nil, err
			}
		}
		return s.grant(request), nil
	}
}

func (s *script) grant(request any) any {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	lease := func(name string, generation int64) *leasedv1.Lease {
		var handover *leasedv1.Handover
		if generation == s.asked {
			handover = &leasedv1.Handover{To: "another"}
		}
		return &leasedv1.Lease{
			Name: name, Generation: generation, Handover: handover,
			RenewAfter: durationpb.New(wire.RenewAfter(s.ttls[name])), ValidFor: durationpb.New(wire.ValidFor(s.ttls[name])),
		}
	}
	switch request := request.(type) {
	case *leasedv1.AcquireRequest:
		s.generation++
		s.ttls[request.GetName()] = request.GetTtl().AsDuration()
		return &leasedv1.AcquireResponse{Lease: lease(request.GetName(), s.generation)}
	case *leasedv1.AcquireSeatRequest:
		s.generation++
		name := wire.SeatName(request.GetAcquire().GetName(), int(request.GetSeats()))
		s.ttls[name] = request.GetAcquire().GetTtl().AsDuration()
		last := lease(name, s.generation)
		last.Seat = request.GetSeats()
		return &leasedv1.AcquireSeatResponse{Lease: last}
	case *leasedv1.JointWriteRequest:
		return &leasedv1.JointWriteResponse{Results: []*leasedv1.OperationResult{{Inserted: 1}}}
	case *leasedv1.RenewRequest:
		return &leasedv1.RenewResponse{Lease: lease(request.GetName(), request.GetGeneration())}
	case *leasedv1.RenewBundleRequest:
		return s.bundleResponseLocked(request)
	case *leasedv1.GetRequest:
		return &leasedv1.GetResponse{State: &leasedv1.LeaseState{Disabled: s.disabled != "", DisabledReason: s.disabled}}
	case *leasedv1.ReleaseRequest:
		return &leasedv1.ReleaseResponse{}
	case *leasedv1.FencedWriteRequest:
		return &leasedv1.FencedWriteResponse{Results: []*leasedv1.OperationResult{{Inserted: 1}}}
	default:
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}
	}
}

type watchServer struct {
	leasedv1.UnimplementedLeaseServiceServer
	script  *script
	address string
}

func (w watchServer) Watch(request *leasedv1.WatchRequest, stream grpc.ServerStreamingServer[leasedv1.WatchResponse]) error {
	seen := w.script.record(stream.Context(), w.address, request)
	return w.script.watch(call[*leasedv1.WatchRequest]{seen.ctx, request, seen.instance, seen.at, seen.number},
		func(event *leasedv1.WatchResponse) { _ = stream.Send(event) })
}

type (
	acquireCall = call[*leasedv1.AcquireRequest]
	renewCall   = call[*leasedv1.RenewRequest]
	releaseCall = call[*leasedv1.ReleaseRequest]
	writeCall   = call[*leasedv1.FencedWriteRequest]
	watchCall   = call[*leasedv1.WatchRequest]
)

func (s *script) acquires() []acquireCall { return calls[*leasedv1.AcquireRequest](s) }
func (s *script) renewals() []renewCall   { return calls[*leasedv1.RenewRequest](s) }
func (s *script) releases() []releaseCall { return calls[*leasedv1.ReleaseRequest](s) }
func (s *script) writes() []writeCall     { return calls[*leasedv1.FencedWriteRequest](s) }

func acquire(t *testing.T, c *client.Client, name string, options ...client.LeaseOption) *client.Lease {
	t.Helper()
	lease, err := c.Acquire(t.Context(), name, options...)
	must(t, err)
	return lease
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
