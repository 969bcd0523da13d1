package server

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxStreams bounds one connection. It leaves room for a client that renews
	// 10,000 leases at once while it has 2,000 watches open.
	maxStreams = 16384
	// streamWorkers keep their grown stacks from call to call. A call waits in its
	// worker for a whole commit, so the number follows callers and not cores.
	// When all are busy, gRPC starts a goroutine as usual.
	streamWorkers  = 512
	maxHeaderBytes = 64 << 10
	// handshakeTimeout also bounds how long a silent connection delays the drain.
	handshakeTimeout = 5 * time.Second
)

func apiServices() []grpc.ServiceDesc {
	return []grpc.ServiceDesc{leasedv1.LeaseService_ServiceDesc, leasedv1.AdminService_ServiceDesc}
}

func (i *instance) newGRPCServer() *grpc.Server {
	unary, stream := i.interceptors()
	options := append(wire.ServerOptions(),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(exactCodec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.InTapHandle(i.identify),
		grpc.ChainUnaryInterceptor(unary...),
		grpc.ChainStreamInterceptor(stream...),
	)
	if secured := i.gate.TLS("h2"); secured != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secured)))
	}
	if tracing := i.tracing(); tracing != nil {
		options = append(options, grpc.StatsHandler(tracing))
	}

	grpcServer := grpc.NewServer(options...)
	for _, service := range apiServices() {
		grpcServer.RegisterService(i.admitted(service), i.service)
	}
	healthv1.RegisterHealthServer(grpcServer, i.readiness)
	reflection.Register(grpcServer)
	return grpcServer
}

// interceptors are what every call passes, over gRPC or HTTP, from the outermost in.
func (i *instance) interceptors() ([]grpc.UnaryServerInterceptor, []grpc.StreamServerInterceptor) {
	logger := i.config.Logger
	onPanic := recovery.WithRecoveryHandlerContext(func(ctx context.Context, cause any) error {
		method, _ := grpc.Method(ctx)
		logger.ErrorContext(ctx, "call panicked", "method", method, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "internal error; the service's log has the cause")
	})
	logUnary, logStream := debugLogging(logger)
	unary := []grpc.UnaryServerInterceptor{logUnary, i.observer.unary, recovery.UnaryServerInterceptor(onPanic), authorizeUnary, adviseUnary}
	stream := []grpc.StreamServerInterceptor{logStream, i.observer.stream, recovery.StreamServerInterceptor(onPanic), authorizeStream}
	return unary, stream
}

// tracing gives each call a span. It is nil if the instance records none.
func (i *instance) tracing() stats.Handler {
	if !i.config.traces() {
		return nil
	}
	return otelgrpc.NewServerHandler(
		otelgrpc.WithTracerProvider(i.config.TracerProvider),
		// The observer measures calls, by the API's outcomes and for far less CPU.
		otelgrpc.WithMeterProvider(metricnoop.NewMeterProvider()),
		otelgrpc.WithPropagators(propagation.TraceContext{}),
		otelgrpc.WithFilter(filters.Not(filters.HealthCheck())),
	)
}

// exactCodec gives each reply a buffer of its own size. gRPC queues 64 KB of replies for
// a caller that does not read, and its pooled buffers would make that 256 KB for
// replies of 4 KB, and 2 MB for replies of 33 KB.
type exactCodec struct{ encoding.CodecV2 }

func (exactCodec) Marshal(reply any) (mem.BufferSlice, error) {
	encoded, err := proto.Marshal(reply.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
}

// debugLogging logs the end of every call at debug level. The middleware builds
// its fields whatever the level, so it is bypassed while that level is off.
func debugLogging(logger *slog.Logger) (grpc.UnaryServerInterceptor, grpc.StreamServerInterceptor) {
	sink := logging.LoggerFunc(func(ctx context.Context, _ logging.Level, message string, fields ...any) {
		logger.DebugContext(ctx, message, fields...)
	})
	onFinish := logging.WithLogOnEvents(logging.FinishCall)
	logUnary, logStream := logging.UnaryServerInterceptor(sink, onFinish), logging.StreamServerInterceptor(sink, onFinish)

	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if !logger.Enabled(ctx, slog.LevelDebug) {
			return next(ctx, request)
		}
		return logUnary(ctx, request, info, next)
	}
	stream := func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if !logger.Enabled(stream.Context(), slog.LevelDebug) {
			return next(server, stream)
		}
		return logStream(server, stream, info, next)
	}
	return unary, stream
}
