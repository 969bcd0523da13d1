package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store/mongodb"
)

const (
	// MaxConnections bounds the drivers' connections. More wait in the kernel's backlog.
	MaxConnections = 8192
	// acceptPause keeps a lack of file descriptors from spinning the listener.
	acceptPause     = 100 * time.Millisecond
	maxIdleSessions = 1024
)

// Config is what a gateway takes from its instance.
type Config struct {
	MongoURI, Database string
	WritePolicy        access.WritePolicy
	ReadPolicy         access.ReadPolicy
	Gate               *access.Gate

	Store  *mongodb.Store
	Leases *coordinator.Coordinator
	Writes Writes
	Budget *budget.Budget

	Telemetry *telemetry.Recorder
	Meters    metric.MeterProvider
	Tracers   trace.TracerProvider
}

// Gateway serves one listener.
type Gateway struct {
	config   Config
	upstream *upstream.Deployment
	observer *observer
	states   tenureStates
	// idleSessions are ids for the reads that plain writes make.
	idleSessions chan Session
	// unread counts the bytes of replies that drivers are slow to take.
	unread *semaphore.Weighted
	// connections numbers them.
	connections atomic.Int32
}

// Open connects to MongoDB.
func Open(ctx context.Context, config Config) (*Gateway, error) {
	observer, err := newObserver(config)
	if err != nil {
		return nil, fmt.Errorf("creating metrics: %w", err)
	}
	// The name differs from the service's own, whose idle transactions are killed as orphans.
	deployment, err := upstream.Open(ctx, config.MongoURI, "leased-gateway/"+config.Database)
	if err != nil {
		return nil, fmt.Errorf("connecting the gateway: %w", err)
	}
	return &Gateway{
		config: config, upstream: deployment, observer: observer, unread: semaphore.NewWeighted(maxUnreadBytes),
		states: tenureStates{byKey: map[string]*tenureState{}}, idleSessions: make(chan Session, maxIdleSessions),
	}, nil
}

// Close disconnects from MongoDB. Serve must have returned.
func (g *Gateway) Close() { g.upstream.Close() }

// Serve answers drivers until ctx ends. It then closes the listener and the idle
// connections, and gives the commands in progress until grace has passed.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener, grace time.Duration) {
	if secured := g.config.Gate.TLS(); secured != nil {
		listener = tls.NewListener(listener, secured)
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	working, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()

	var running sync.WaitGroup
	running.Go(func() { g.tidy(ctx) })
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			g.observer.warn("the gateway cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		running.Go(func() { g.newConnection(socket).serve(working, ctx) })
	}
	defer time.AfterFunc(grace, cutOff).Stop()
	running.Wait()

	for _, state := range g.states.all() {
		g.closeCursors(working, state.cursors.takeIdle(0))
	}
}
