package wire

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"
)

// DefaultEndpoint is where the service listens unless told otherwise.
const DefaultEndpoint = "127.0.0.1:7420"

const (
	// MaxRequestBytes lies well above MaxWriteBytes, so that an oversized write
	// gets the API's error, which names the limit, and not the transport's.
	MaxRequestBytes = 4 * MaxWriteBytes
	// maxResponseBytes leaves room for a result whose ids grew as Extended JSON.
	maxResponseBytes = 64 << 20
	// Fixed flow-control windows turn off gRPC's bandwidth probe, which adds a
	// ping and its answer to most small calls.
	responseWindow   = 1 << 20
	connectionWindow = 16 << 20
	// RequestWindow is how much of a request arrives before the service asks for the
	// rest, which costs a larger request one round trip. It is the least that gRPC allows.
	RequestWindow = 64 << 10
)

// DialOptions are the settings of every Go connection to the service. Transport
// credentials are the caller's to add.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		// gRPC's own reconnect backoff grows to two minutes, far past a TTL.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 2 * time.Second,
		}),
		// 10 s is the shortest interval that grpc-go's client accepts.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second, PermitWithoutStream: true}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)),
		grpc.WithStaticStreamWindowSize(responseWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
	}
}

// ServerOptions are the service's side of DialOptions.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		// Clients may ping every 5 s; the margin absorbs their timers' jitter.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 4 * time.Second, PermitWithoutStream: true}),
		// Finds waiters and watchers whose host has vanished.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.StaticStreamWindowSize(RequestWindow),
		grpc.StaticConnWindowSize(connectionWindow),
	}
}
