package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// defaultRetryFor outlasts the 21 s for which a frozen MongoDB primary stops writes.
const defaultRetryFor = 30 * time.Second

// Client talks to the instances of one service. It is safe for concurrent use,
// and one is enough for a process.
type Client struct {
	pool   *endpoints.Pool
	holder string
	// nonce tells this client from another process that has the same RequestID.
	nonce     string
	retryFor  time.Duration
	telemetry telemetry
	logger    *slog.Logger

	// open ends as Close begins.
	open context.Context
	shut context.CancelFunc

	mutex  sync.Mutex
	closed bool
	// bundles has every lease that is held, by its TTL.
	bundles map[time.Duration][]*bundle
	// releasing has the leases whose release goes on in the background.
	releasing map[*Lease]struct{}
	// background counts renewals, hand-backs and late releases; enter adds to it.
	background sync.WaitGroup
}

// Option configures a [Client].
type Option func(*clientSettings)

type clientSettings struct {
	connection endpoints.Config
	retryFor   time.Duration
	providers  providers
	logger     *slog.Logger
}

// TLS encrypts the connections. An empty config trusts the system's authorities;
// one with a certificate gives mutual TLS.
func TLS(config *tls.Config) Option {
	return func(s *clientSettings) { s.connection.TLS = config }
}

// Credential sends a bearer credential with every call. It needs [TLS], unless
// every endpoint is on loopback.
func Credential(credential string) Option {
	return func(s *clientSettings) { s.connection.Credential = credential }
}

// RetryFor is how long a call goes on trying a service that does not answer: 30 s
// by default, which outlasts a MongoDB election, and at most 5 minutes. It does
// not limit renewals, watches or the [Wait] of an Acquire.
func RetryFor(duration time.Duration) Option {
	return func(s *clientSettings) { s.retryFor = duration }
}

// Logger receives, as warnings, what [Client.Lead] and [Client.Shard] cannot
// return: why a lease is not granted, a loss, and each error that they drop. The
// default is [slog.Default].
func Logger(logger *slog.Logger) Option {
	return func(s *clientSettings) { s.logger = logger }
}

// DialOptions adds gRPC options, such as a dialer or interceptors, to the client's own.
func DialOptions(options ...grpc.DialOption) Option {
	return func(s *clientSettings) { s.connection.DialOptions = append(s.connection.DialOptions, options...) }
}

// New makes a client for the instances at addresses, each HOST:PORT. It connects
// on first use, so the service need not be up yet.
func New(addresses []string, options ...Option) (*Client, error) {
	settings := clientSettings{retryFor: defaultRetryFor}
	for _, option := range options {
		option(&settings)
	}
	if err := wire.CheckRange("RetryFor", settings.retryFor, time.Millisecond, endpoints.MaxRetryFor); err != nil {
		return nil, translate(err)
	}
	pool, err := endpoints.Dial(addresses, settings.connection)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	c := &Client{
		pool:      pool,
		holder:    defaultHolder(),
		nonce:     rand.Text(),
		retryFor:  settings.retryFor,
		logger:    cmp.Or(settings.logger, slog.Default()),
		bundles:   map[time.Duration][]*bundle{},
		releasing: map[*Lease]struct{}{},
	}
	if err := c.telemetry.start(settings.providers); err != nil {
		pool.Close()
		return nil, err
	}
	c.open, c.shut = context.WithCancel(context.Background())
	return c, nil
}

func defaultHolder() string {
	host, err := os.Hostname()
	if err != nil {
		// The service falls back on the caller's address.
		return ""
	}
	return fmt.Sprintf("%s:%d", host, os.Getpid())
}

// Close ends every call, and the context of every lease, with [ErrClosed]. It
// releases nothing, because work may still be going on: a lease that was not
// released lapses after its TTL. If a cancelled Acquire is still being handed
// back, Close waits up to 3 s for that.
func (c *Client) Close() error {
	c.mutex.Lock()
	repeated := c.closed
	c.closed = true
	held := c.heldLocked()
	c.mutex.Unlock()
	if repeated {
		return nil
	}
	for _, lease := range held {
		lease.end(ErrClosed)
	}
	c.shut()
	c.background.Wait()
	c.pool.Close()
	return c.telemetry.stop()
}

// enter reports whether background work may start. If so, it must call background.Done.
func (c *Client) enter() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.closed {
		c.background.Add(1)
	}
	return !c.closed
}

// remember reports whether Close is still to come, and so will end the lease.
func (c *Client) remember(lease *Lease) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.bundleLocked(lease)
	return !c.closed
}

func (c *Client) forget(lease *Lease) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	lease.bundle.removeLocked(lease)
}

// call describes a request that does not wait.
func (c *Client) call(name string) endpoints.Call {
	return endpoints.Call{Key: name, Timeout: endpoints.AttemptTimeout, RetryFor: c.retryFor}
}

// Check reports whether the tenure was current at some moment during the call.
// It lets a resource other than MongoDB vet a generation that it was given.
func (c *Client) Check(ctx context.Context, name string, generation int64) (current bool, err error) {
	if err := checkTenure(name, generation); err != nil {
		return false, err
	}
	ctx, span := c.telemetry.trace(ctx, "leased.Check", name)
	defer func() { span.end(err) }()
	request := &leasedv1.CheckRequest{Name: name, Generation: generation}
	err = c.pool.Do(ctx, c.call(name), func(ctx context.Context, connection *endpoints.Connection) error {
		response, err := connection.Leases.Check(ctx, request)
		current = response.GetCurrent()
		return err
	})
	return current, translate(err)
}

func checkTenure(name string, generation int64) error {
	if err := wire.CheckName(name); err != nil {
		return translate(err)
	}
	return translate(wire.CheckGeneration(generation))
}
