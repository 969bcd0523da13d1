//go:build unix

package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func dial(t *testing.T, address string) leasedv1.LeaseServiceClient {
	t.Helper()
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	return leasedv1.NewLeaseServiceClient(connection)
}

func acquire(t *testing.T, address string) int64 {
	t.Helper()
	granted, err := dial(t, address).Acquire(t.Context(), &leasedv1.AcquireRequest{Name: "job", Holder: "test", Ttl: durationpb.New(time.Hour)})
	if err != nil {
		t.Fatal(err)
	}
	return granted.GetLease().GetGeneration()
}

func renew(t *testing.T, address string, generation int64) error {
	t.Helper()
	_, err := dial(t, address).Renew(t.Context(), &leasedv1.RenewRequest{Name: "job", Generation: generation})
	return err
}

func leased(t *testing.T, args ...string) *testbed.Process {
	t.Helper()
	return testbed.StartProcess(t, exec.Command(testbed.Build(t, "cmd/leased"), args...))
}

func expectExit(t *testing.T, process *testbed.Process, status int, phrase string) {
	t.Helper()
	if got := process.Wait(); got != status || !strings.Contains(process.Output(), phrase) {
		t.Fatalf("exit status %d, want %d and %q in the output", got, status, phrase)
	}
}

func TestTERMDrainsPastAWatcherAndEndsNoTenure(t *testing.T) {
	t.Parallel()
	instance := testbed.StartLeased(t, testbed.Mongo(t), "--database", testbed.Database(t), "--log-format", "json")
	generation := acquire(t, instance.Address)
	watch, err := dial(t, instance.Address).Watch(t.Context(), &leasedv1.WatchRequest{Name: "job"})
	if err == nil {
		_, err = watch.Recv()
	}
	if err != nil {
		t.Fatal(err)
	}
	expectExit(t, leased(t, "serve", "--mongo-uri", testbed.Mongo(t), "--listen", instance.Address), 1, "already in use")

	instance.Signal(syscall.SIGTERM)
	expectExit(t, instance.Process, 0, `"msg":"draining"`)
	if strings.Contains(instance.Output(), "did not finish draining") {
		t.Error("the watcher held up the drain")
	}
	instance.Restart()
	if err := renew(t, instance.Address, generation); err != nil {
		t.Errorf("the tenure did not survive: %v", err)
	}
}

func TestAfterRestoreEndsTenuresAndRaisesGenerations(t *testing.T) {
	t.Parallel()
	const above = 1 << 60
	uri, database := testbed.Mongo(t), testbed.Database(t)
	instance := testbed.StartLeased(t, uri, "--database", database)
	before := acquire(t, instance.Address)
	instance.Kill()

	expectExit(t, leased(t, "after-restore", "--mongo-uri", uri, "--database", database, "--above", strconv.Itoa(above)), 0, "tenures ended: 1")
	instance.Restart()
	if renew(t, instance.Address, before) == nil {
		t.Error("the old tenure goes on")
	}
	if after := acquire(t, instance.Address); after <= above {
		t.Errorf("generation %d is not above %d", after, above)
	}
}

// startDev returns once `leased dev` has printed its two addresses.
func startDev(t *testing.T, dir string) (process *testbed.Process, address, mongoAddress string) {
	t.Helper()
	process = leased(t, "dev", "--data-dir", dir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
	welcome := regexp.MustCompile(`(?s)mongodb://(\S+?)/.*leasectl --endpoints (\S+) acquire`)
	var match []string
	testbed.Eventually(t, "the welcome", func() bool {
		if process.Exited() {
			t.Fatal("leased dev exited")
		}
		match = welcome.FindStringSubmatch(process.Output())
		return match != nil
	})
	return process, match[2], match[1]
}

func isFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func TestDevKeepsItsDataAndLeavesNoMongod(t *testing.T) {
	t.Parallel()
	testbed.Mongo(t) // Any installation happens here, where it has no time limit.
	dir := filepath.Join(t.TempDir(), "data dir")
	process, address, mongoAddress := startDev(t, dir)
	generation := acquire(t, address)
	expectExit(t, leased(t, "dev", "--data-dir", dir), 1, "in use by another process")

	process.Kill()
	testbed.Eventually(t, "mongod to die with leased", func() bool { return isFree(mongoAddress) })

	process, address, mongoAddress = startDev(t, dir)
	if err := renew(t, address, generation); err != nil {
		t.Errorf("the tenure did not survive: %v", err)
	}
	process.Signal(os.Interrupt)
	expectExit(t, process, 0, "draining")
	if !isFree(mongoAddress) {
		t.Error("mongod is still running")
	}
}

func TestDevStopsWhenItsMongodDies(t *testing.T) {
	t.Parallel()
	testbed.Mongo(t)
	dir := t.TempDir()
	process, _, _ := startDev(t, dir)
	text, _ := os.ReadFile(filepath.Join(dir, "member-0", "mongod.lock"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	if err != nil {
		t.Fatal(err)
	}
	expectExit(t, process, 1, "stopped (signal: killed)")
}
