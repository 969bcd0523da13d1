// Package gatewaytest runs instances with a gateway inside a test, and connects the real driver to them.
//
// A package that uses it calls testbed.Main from its TestMain.
package gatewaytest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/server"
)

// Instance is one leased with a gateway.
type Instance struct {
	Config server.Config
	// Gateway is the address of its gateway, and the only host in its URIs.
	Gateway string
	// Data is a database of the test's own, and the default of every URI.
	Data   string
	Leases leasedv1.LeaseServiceClient
	Admin  leasedv1.AdminServiceClient
	// Stop drains the instance and waits for it.
	Stop func()

	t testing.TB
}

// Start runs an instance on the shared MongoDB. Every lease may write all of Data, unless a change says otherwise.
func Start(t testing.TB, changes ...func(config *server.Config, data string)) *Instance {
	t.Helper()
	data := testbed.Database(t)
	config := server.Config{
		Database: testbed.Database(t), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", AllowWrite: []string{"*=" + data + ".*"},
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, change := range changes {
		change(&config, data)
	}
	if config.MongoURI == "" {
		config.MongoURI = testbed.Mongo(t)
	}
	return start(t, config, data)
}

// Another runs a second instance of the same service.
func (i *Instance) Another() *Instance {
	i.t.Helper()
	return start(i.t, i.Config, i.Data)
}

func start(t testing.TB, config server.Config, data string) *Instance {
	t.Helper()
	config.GatewayListen = testbed.FreeAddress(t)
	config.GatewayAdvertise = []string{config.GatewayListen}
	ready, ended := make(chan string, 1), make(chan error, 1)
	config.OnReady = func(address, _ string) { ready <- address }
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(ended)
		ended <- server.Run(ctx, config)
	}()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the instance failed: %v", err)
		}
	})
	t.Cleanup(stop)

	var address string
	select {
	case address = <-ready:
	case err := <-ended:
		t.Fatalf("start the instance: %v", err)
	}
	transport := insecure.NewCredentials()
	if config.TLSCert != "" {
		var err error
		if transport, err = credentials.NewClientTLSFromFile(config.TLSCert, ""); err != nil {
			t.Fatal(err)
		}
	}
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	return &Instance{
		Config: config, Gateway: config.GatewayListen, Data: data, Stop: stop, t: t,
		Leases: leasedv1.NewLeaseServiceClient(connection), Admin: leasedv1.NewAdminServiceClient(connection),
	}
}

// Acquire takes a free lease for an hour.
func (i *Instance) Acquire(name string) *leasedv1.Lease {
	i.t.Helper()
	response, err := i.Leases.Acquire(i.t.Context(), &leasedv1.AcquireRequest{Name: name, Ttl: durationpb.New(time.Hour)})
	if err != nil {
		i.t.Fatalf("acquire %s: %v", name, err)
	}
	return response.GetLease()
}

// Release ends a tenure.
func (i *Instance) Release(held *leasedv1.Lease) {
	i.t.Helper()
	if _, err := i.Leases.Release(i.t.Context(), &leasedv1.ReleaseRequest{Name: held.GetName(), Generation: held.GetGeneration()}); err != nil {
		i.t.Fatalf("release %s: %v", held.GetName(), err)
	}
}

// URI fetches a tenure's connection string.
func (i *Instance) URI(held *leasedv1.Lease) string {
	i.t.Helper()
	response, err := i.Leases.FencedURI(i.t.Context(), &leasedv1.FencedURIRequest{Name: held.GetName(), Generation: held.GetGeneration(), Database: i.Data})
	if err != nil {
		i.t.Fatalf("fetch the URI of %s: %v", held.GetName(), err)
	}
	return response.GetUri()
}

// Fenced returns Data through this instance's gateway, under a tenure.
func (i *Instance) Fenced(held *leasedv1.Lease, settings ...*options.ClientOptions) *mongo.Database {
	i.t.Helper()
	return Connect(i.t, i.URI(held), settings...).Database(i.Data)
}

// Direct returns Data without the gateway.
func (i *Instance) Direct() *mongo.Database {
	i.t.Helper()
	return Connect(i.t, i.Config.MongoURI).Database(i.Data)
}

// Connect returns a driver that is disconnected when the test ends.
func Connect(t testing.TB, uri string, settings ...*options.ClientOptions) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(append([]*options.ClientOptions{options.Client().ApplyURI(uri)}, settings...)...)
	if err != nil {
		t.Fatalf("connect: %v", err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client
}
