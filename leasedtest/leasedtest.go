// Package leasedtest gives a Go test a real leased instance on a real MongoDB.
//
//	service := leasedtest.Start(t)
//	lease, err := service.Client().Acquire(t.Context(), "settlement")
//	...
//	service.EndTenure("settlement") // the lease's next write is refused
//
// It runs the mongod that LEASED_MONGOD names, else the one on PATH. If there is none
// it installs MongoDB in the user's cache directory, once.
package leasedtest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/wire"
	"github.com/leasedhq/leased/server"
)

// patience is long because only a failing test spends it.
const patience = time.Minute

// Option changes how Start sets a Server up.
type Option func(*server.Config)

// AllowWrite replaces the default write policy, which allows everything, with rules
// such as "settlement/*=bank.payments".
func AllowWrite(rules ...string) Option {
	return func(config *server.Config) { config.AllowWrite = rules }
}

// OnMongo uses a replica set that is already running, which saves each test the start
// of its own. The Server keeps its leases in a new database there, whose name begins
// with leasedtest_, and does not drop it.
func OnMongo(uri string) Option {
	return func(config *server.Config) { config.MongoURI = uri }
}

// Server is an instance that lasts as long as one test.
type Server struct {
	t        testing.TB
	address  string
	mongoURI string
	client   *client.Client
	admin    leasedv1.AdminServiceClient
}

// Start runs an instance in this process, on loopback, with a gateway and a MongoDB of its own.
// It logs to the test's output, and everything is stopped and removed when the test ends.
// Start fails the test if it cannot do so.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	config := server.Config{
		Database: "leasedtest_" + rand.Text(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", GatewayListen: "127.0.0.1:0",
		AllowWrite: []string{"*=*.*"}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	for _, option := range options {
		option(&config)
	}
	if config.MongoURI == "" {
		config.MongoURI = startMongo(t)
	}
	s := &Server{t: t, mongoURI: config.MongoURI, address: startInstance(t, config)}

	connection, err := grpc.NewClient(s.address, append(wire.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatalf("leasedtest: %v", err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	s.admin = leasedv1.NewAdminServiceClient(connection)
	if s.client, err = client.New(s.Endpoints()); err != nil {
		t.Fatalf("leasedtest: %v", err)
	}
	t.Cleanup(func() { _ = s.client.Close() })
	return s
}

func startMongo(t testing.TB) string {
	t.Helper()
	set, err := localmongo.Start(t.Context(), localmongo.Options{Progress: os.Stderr})
	if err != nil {
		t.Fatalf("leasedtest: %v", err)
	}
	t.Cleanup(func() {
		if err := set.Stop(); err != nil {
			t.Errorf("leasedtest: %v", err)
		}
	})
	return set.URI()
}

func startInstance(t testing.TB, config server.Config) string {
	t.Helper()
	ready, ended := make(chan string, 1), make(chan error, 1)
	config.OnReady = func(address, _ string) { ready <- address }
	// The test's context ends before its clean-ups, which may still release leases.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer close(ended)
		ended <- server.Run(ctx, config)
	}()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Errorf("leasedtest: %v", err)
		}
	})
	var address string
	select {
	case address = <-ready:
	case err := <-ended:
		t.Fatalf("leasedtest: %v", err)
	case <-time.After(patience):
		t.Fatalf("leasedtest: the instance was not ready within %s", patience)
	}
	return address
}

// Endpoints is what client.New and leasectl take.
func (s *Server) Endpoints() []string { return []string{s.address} }

// MongoURI reaches the MongoDB that fenced writes go to, to prepare and inspect data.
func (s *Server) MongoURI() string { return s.mongoURI }

// Client returns a client that is closed when the test ends.
func (s *Server) Client() *client.Client { return s.client }

// EndTenure takes a lease from its holder, as an expiry during a long pause would,
// and lets the next waiter have it at once. From its return on, the holder's writes
// are refused. The holder finds out at its next write or renewal, with the reason
// "revoked". The test is marked as failed if nobody holds the lease.
//
// A seat goes by its own name, which is the handle's. To end a handle of several leases,
// name any one of them.
//
// It may be called from any goroutine.
func (s *Server) EndTenure(name string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	response, err := s.admin.Revoke(ctx, &leasedv1.RevokeRequest{Name: name, Reason: "ended by the test", Force: true})
	if err != nil {
		s.t.Errorf("leasedtest: end the tenure of %q: %v", name, err)
	} else if response.GetRevoked() == nil {
		s.t.Errorf("leasedtest: nobody holds %q, so it has no tenure to end", name)
	}
}
