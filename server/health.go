package server

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// readinessInterval is how far health may trail the service. Asking costs no I/O.
const readinessInterval = 50 * time.Millisecond

// readiness is what gRPC health and /readyz report.
type readiness struct {
	*health.Server
	serving atomic.Bool
	// stopped is closed when the instance starts to drain.
	stopped chan struct{}
}

func newReadiness() *readiness {
	r := &readiness{Server: health.NewServer(), stopped: make(chan struct{})}
	r.set(false)
	return r
}

// follow reports ready's answers until ctx ends, and not serving from then on.
// It calls onFirst when the answer is first true.
func (r *readiness) follow(ctx context.Context, ready func() bool, onFirst func()) {
	defer close(r.stopped)
	defer r.set(false)
	ticker := time.NewTicker(readinessInterval)
	defer ticker.Stop()
	for {
		if now := ready(); now != r.serving.Load() {
			r.set(now)
			if onFirst != nil {
				onFirst()
				onFirst = nil
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (r *readiness) set(serving bool) {
	r.serving.Store(serving)
	status := healthv1.HealthCheckResponse_NOT_SERVING
	if serving {
		status = healthv1.HealthCheckResponse_SERVING
	}
	for _, name := range []string{"", leasedv1.LeaseService_ServiceDesc.ServiceName, leasedv1.AdminService_ServiceDesc.ServiceName} {
		r.SetServingStatus(name, status)
	}
}

// Watch ends at the drain, which would otherwise wait for every load balancer
// that follows the instance's health.
func (r *readiness) Watch(request *healthv1.HealthCheckRequest, stream grpc.ServerStreamingServer[healthv1.HealthCheckResponse]) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- r.Server.Watch(request, healthStream{stream, ctx}) }()
	select {
	case err := <-ended:
		return err
	case <-r.stopped:
		cancel()
		<-ended
		return stream.Send(&healthv1.HealthCheckResponse{Status: healthv1.HealthCheckResponse_NOT_SERVING})
	}
}

type healthStream struct {
	grpc.ServerStreamingServer[healthv1.HealthCheckResponse]
	ctx context.Context
}

func (s healthStream) Context() context.Context { return s.ctx }

// ServeHTTP answers /readyz.
func (r *readiness) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	if !r.serving.Load() {
		http.Error(writer, "not ready: the instance is draining, or cannot write to MongoDB and read its changes", http.StatusServiceUnavailable)
		return
	}
	answerOK(writer, request)
}

func answerOK(writer http.ResponseWriter, _ *http.Request) {
	writer.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = writer.Write([]byte("ok\n"))
}
