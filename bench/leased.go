package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// buildLeased builds in the root module, so that the program gets its own
// dependencies' versions and not those that etcd asks for.
func buildLeased(ctx context.Context, dir string) (string, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/leasedhq/leased").Output()
	if err != nil {
		return "", fmt.Errorf("finding the checkout: %w; run `go run -C bench .` in it, or give --leased", err)
	}
	path := filepath.Join(dir, "leased")
	build := exec.CommandContext(ctx, "go", "build", "-C", strings.TrimSpace(string(root)), "-o", path, "./cmd/leased")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building leased: %w\n%s", err, output)
	}
	return path, nil
}

// serviceOptions say how a service departs from one instance with default settings.
type serviceOptions struct {
	instances              int
	arguments, environment []string
	client                 []client.Option
}

// A service is leased's instances on a replica set of their own.
type service struct {
	mongo     *replicaSet
	ids       []int
	endpoints []string
	// pages are the URLs of the status pages.
	pages []string
	// client knows every instance. stub talks to the first, for what the client
	// has no call for: a single renewal, a holder that dies, and history.
	client *client.Client
	stub   leasedv1.LeaseServiceClient
}

func (l *lab) startLeased(ctx context.Context, options serviceOptions) (started *service, err error) {
	started = &service{}
	if started.mongo, err = l.startMongo(ctx); err != nil {
		return nil, err
	}
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "LEASED_") || strings.HasPrefix(variable, "OTEL_")
	})
	for range max(options.instances, 1) {
		addresses, err := l.addresses(2)
		if err != nil {
			return nil, err
		}
		command := exec.Command(l.settings.leased, "serve", "--mongo-uri", started.mongo.uri,
			"--listen", addresses[0], "--http-listen", addresses[1], "--allow-write", "*="+dataDatabase+".*")
		command.Args = append(command.Args, options.arguments...)
		command.Env = slices.Concat(inherited, options.environment)
		id, err := l.startServer(ctx, command, "http://"+addresses[1]+"/readyz")
		if err != nil {
			return nil, err
		}
		started.ids = append(started.ids, id)
		started.endpoints = append(started.endpoints, addresses[0])
		started.pages = append(started.pages, "http://"+addresses[1]+"/")
	}

	if started.stub, err = l.newStub(started.endpoints[0]); err != nil {
		return nil, err
	}
	started.client, err = l.newClient(started.endpoints, options.client...)
	return started, err
}

func (l *lab) newStub(endpoint string, options ...grpc.DialOption) (leasedv1.LeaseServiceClient, error) {
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))
	connection, err := grpc.NewClient(endpoint, append(wire.DialOptions(), options...)...)
	if err != nil {
		return nil, err
	}
	l.onClose(func() { _ = connection.Close() })
	return leasedv1.NewLeaseServiceClient(connection), nil
}

func (l *lab) newClient(endpoints []string, options ...client.Option) (*client.Client, error) {
	made, err := client.New(endpoints, options...)
	if err == nil {
		l.onClose(func() { _ = made.Close() })
	}
	return made, err
}

func (s *service) servers() processes { return processes{"leased": s.ids, "mongod": s.mongo.ids} }

// acquireAll takes the leases PREFIX/0 to PREFIX/count-1.
func acquireAll(ctx context.Context, through *client.Client, prefix string, count int, options ...client.LeaseOption) ([]*client.Lease, error) {
	leases := make([]*client.Lease, count)
	return leases, inParallel(count, func(index int) (err error) {
		leases[index], err = through.Acquire(ctx, numbered(prefix, index), options...)
		return err
	})
}

func numbered(prefix string, index int) string { return fmt.Sprintf("%s/%d", prefix, index) }
