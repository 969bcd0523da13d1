//go:build faults

package faults

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

var (
	long         = flag.Bool("long", false, "run 30 minutes of random faults, and the scenarios at full size")
	duration     = flag.Duration("duration", 0, "how long the random faults last (default 30s, or 30m with -long)")
	seed         = flag.Uint64("seed", 0, "the seed of the faults and the workload (default: a new one)")
	keep         = flag.Bool("keep", false, "keep the logs and the history of tests that pass, too")
	mongoVersion = flag.String("mongodb", "", "a MongoDB version to install and use, such as 7.0.34 (default: the one that other tests use)")
)

func TestMain(m *testing.M) {
	if arguments := os.Getenv(setWorkerVariable); arguments != "" {
		runSetWorker(arguments)
	}
	testbed.Main(m)
}

// sized picks the figure for this run.
func sized[T any](short, full T) T {
	if *long {
		return full
	}
	return short
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pause waits, and reports whether the context is still live.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// each does some work for every number below a count, many at a time.
func each(t *testing.T, count int, work func(int) error) {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(128)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	must(t, group.Wait())
}

// execute runs a program to its successful end, and returns what it printed.
func execute(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, arguments...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, arguments[0], err, output)
	}
	return strings.TrimSpace(string(output))
}
