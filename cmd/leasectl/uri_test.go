//go:build unix

package main

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"google.golang.org/grpc"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
	"github.com/leasedhq/leased/server"
)

func TestWithoutAGatewayOnlyACommandThatNeedsNoURIStarts(t *testing.T) {
	t.Parallel()
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)), func(config *server.Config) { config.GatewayListen = "" })
	b := bed{t, service.Endpoints()[0], "plain"}
	b.ends(b.start("run", "--uri-env", "MONGODB_URI", "--job-key", "job", "--", "echo", "ran"), 125,
		`^leasectl: --uri-env: the command was not started.*NO_GATEWAY.*--gateway-listen\n$`)

	// The lease is free and the job open, and an outer run's URI is not passed on.
	run := exec.Command(testbed.Build(t, "cmd/leasectl"), "run", b.name, "--wait", "0", "--job-key", "job", "--", "sh", "-c", `echo "${LEASED_FENCED_URI-unset}"`)
	run.Env = append(os.Environ(), "LEASED_ENDPOINTS="+b.address, "LEASED_FENCED_URI=mongodb://outer")
	b.ends(testbed.StartProcess(t, run), 0, `^unset\n$`)
}

func TestAnInstanceThatDoesNotKnowTheCallIsToBeUpgraded(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	older := grpc.NewServer()
	go func() { _ = older.Serve(listener) }()
	t.Cleanup(older.Stop)
	b := bed{t, listener.Addr().String(), "older"}
	b.ends(b.start("uri", "--generation", "1"), 1, `NO_GATEWAY.*upgrade every instance`)
}
