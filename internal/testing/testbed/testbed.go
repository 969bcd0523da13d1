// Package testbed gives this repository's tests a real MongoDB, real processes and a
// network that can be broken. A test fails, and is not skipped, when it cannot have them.
//
// A package that uses it calls Main from its TestMain.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

// patience bounds every wait. It is long because only a failing test spends it.
const patience = time.Minute

// shared is what the tests of one binary have in common. Main sets it.
var shared *resources

type resources struct {
	root, binaries string
	databases      atomic.Int64
	builds         sync.Map // package -> func() (string, error)

	startMongo sync.Once
	set        *localmongo.ReplicaSet
	client     *mongo.Client
	mongoErr   error
}

// Main runs the tests, stops and removes what they shared, and exits.
func Main(m *testing.M) {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (int, error) {
	root, err := os.Getwd()
	if err != nil {
		return 0, err
	}
	for ; filepath.Dir(root) != root; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "buf.yaml")); err == nil {
			break
		}
	}
	shared = &resources{root: root}
	if shared.binaries, err = os.MkdirTemp("", "leased-testbed-"); err != nil {
		return 0, err
	}
	code := m.Run()
	if shared.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = shared.client.Disconnect(ctx)
	}
	if shared.set != nil {
		err = shared.set.Stop()
	}
	return code, errors.Join(err, os.RemoveAll(shared.binaries))
}

func need(t testing.TB) *resources {
	t.Helper()
	if shared == nil {
		t.Fatal("this package's TestMain must call testbed.Main")
	}
	return shared
}

// Mongo returns the URI of a one-member replica set that the tests of this binary
// share. Its fail points, such as failCommand, can be set.
func Mongo(t testing.TB) string {
	t.Helper()
	r := need(t)
	r.startMongo.Do(func() {
		r.set, r.mongoErr = localmongo.Start(context.Background(), localmongo.Options{
			Args: []string{"--setParameter=enableTestCommands=1"}, Progress: os.Stderr,
		})
		if r.mongoErr == nil {
			r.client, r.mongoErr = mongo.Connect(options.Client().ApplyURI(r.set.URI()))
		}
	})
	if r.mongoErr != nil {
		t.Fatalf("start MongoDB: %v", r.mongoErr)
	}
	return r.set.URI()
}

// Client returns a shared client of Mongo's replica set. Do not disconnect it.
func Client(t testing.TB) *mongo.Client {
	t.Helper()
	Mongo(t)
	return shared.client
}

// Database returns a database name that no other test of this binary has.
func Database(t testing.TB) string {
	t.Helper()
	return fmt.Sprintf("test_%d", need(t).databases.Add(1))
}

// Build compiles a program of this repository, such as "cmd/leased", once for each
// test binary, and returns its path. All of them land in one directory.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	r := need(t)
	build, _ := r.builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return r.build(pkg) }))
	path, err := build.(func() (string, error))()
	if err != nil {
		t.Fatalf("build %s: %v", pkg, err)
	}
	return path
}

func (r *resources) build(pkg string) (string, error) {
	path := filepath.Join(r.binaries, filepath.Base(pkg))
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// Leaving out the debug information halves the time that linking takes.
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./"+pkg)
	command.Dir = r.root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	// `go test` reuses a result until something that the test binary itself opened
	// has changed. Listing the sources makes it notice changes to the program.
	return path, filepath.WalkDir(r.root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules") {
			return filepath.SkipDir
		}
		return nil
	})
}

// Eventually waits until condition holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain for: %s", patience, what)
		}
		time.Sleep(pause)
	}
}
