package endpoints

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// A frozen instance is noticed within two intervals and one timeout, which keeps
// the delay under the 3 s of G10. gRPC's keepalive would take 13 s.
const (
	monitorInterval = 500 * time.Millisecond
	probeTimeout    = 1500 * time.Millisecond
)

// Connection is the way to one instance.
type Connection struct {
	Leases leasedv1.LeaseServiceClient
	Admin  leasedv1.AdminServiceClient

	channel *grpc.ClientConn
}

// Probe returns nil if the instance answers and can reach MongoDB.
func (c *Connection) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := grpc_health_v1.NewHealthClient(c.channel).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err != nil {
		return err
	}
	if response.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("%s is not ready", c.channel.Target())
	}
	return nil
}

type instance struct {
	address string
	options []grpc.DialOption
	seed    uint64
	current atomic.Pointer[Connection]

	// failedAt is zero while the instance is trusted. It only orders instances,
	// so the wall clock will do.
	failedAt atomic.Int64
	// pending counts the calls that await an answer.
	pending atomic.Int64
	// Since the monitor last looked: a call was answered; a caller stopped waiting.
	answered, abandoned atomic.Bool
}

// connect replaces the connection, which fails every call on the old one.
func (i *instance) connect() error {
	channel, err := grpc.NewClient(i.address, i.options...)
	if err != nil {
		return fmt.Errorf("endpoint %q: %w", i.address, err)
	}
	old := i.current.Swap(&Connection{
		Leases:  leasedv1.NewLeaseServiceClient(channel),
		Admin:   leasedv1.NewAdminServiceClient(channel),
		channel: channel,
	})
	if old != nil {
		return old.channel.Close()
	}
	return nil
}

func (i *instance) markFailed() { i.failedAt.Store(time.Now().UnixNano()) }

func (i *instance) markAnswered() {
	// Reading first keeps busy callers from contending for the cache line.
	if !i.answered.Load() {
		i.answered.Store(true)
	}
	if i.failedAt.Load() != 0 {
		i.failedAt.Store(0)
	}
}

// monitor probes the instance while it is distrusted or its calls go unanswered.
// A waiter or a slow write cannot tell a frozen instance from a long wait by
// itself; one probe tells for all of them, and costs a busy connection nothing.
func (i *instance) monitor(ctx context.Context) {
	ticker := time.NewTicker(monitorInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		abandoned := i.abandoned.Swap(false)
		answered := i.answered.Swap(false)
		awaited := abandoned || i.pending.Load() > 0
		if !answered && (awaited || i.failedAt.Load() != 0) {
			i.probe(ctx)
		}
	}
}

func (i *instance) probe(ctx context.Context) {
	connection := i.current.Load()
	err := connection.Probe(ctx)
	switch {
	case err == nil:
		i.markAnswered()
	case status.Code(err) == codes.DeadlineExceeded && !i.answered.Load():
		i.markFailed()
		// A connection that is still being made has a timeout of its own.
		if connection.channel.GetState() == connectivity.Ready {
			// The same address and options have been accepted before.
			_ = i.connect()
		}
	}
}
