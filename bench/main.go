// Bench measures leased beside direct MongoDB and etcd, on real servers that it
// starts on loopback. docs/performance.md describes the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == etcdMemberCommand {
		exit(serveEtcdMember(os.Args[2:]), 1)
	}
	settings, err := parseSettings(os.Args[1:], os.Stderr)
	if err != nil {
		exit(err, 2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, settings, os.Stdout)
	stop()
	exit(err, 1)
}

func exit(err error, failure int) {
	if err == nil || errors.Is(err, flag.ErrHelp) {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(failure)
}

func run(ctx context.Context, settings settings, output io.Writer) (err error) {
	if settings.report != "" {
		// Finds a wrong path now, and not after the run.
		if _, _, err := readPage(settings.report); err != nil {
			return err
		}
	}
	if settings.mongod, err = localmongo.Find(ctx, os.Stderr); err != nil {
		return err
	}
	var results []result
	if settings.from != "" {
		results, err = readResults(settings.from)
	} else {
		results, err = measureAll(ctx, settings, output)
	}
	if !settings.json && len(results) > 0 {
		err = errors.Join(err, writeTables(output, results))
	}
	if err == nil && settings.report != "" {
		err = writeReport(settings.report, results, describeMachine(ctx, settings))
	}
	if err == nil && settings.check {
		err = checkFloors(results)
	}
	return err
}

// measureAll goes on after a workload fails, so that one failure does not cost
// the figures of a long run.
func measureAll(ctx context.Context, settings settings, output io.Writer) (all []result, failures error) {
	dir, err := os.MkdirTemp("", "leased-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if settings.leased == "" {
		if settings.leased, err = buildLeased(ctx, dir); err != nil {
			return nil, err
		}
	}
	encoder := json.NewEncoder(output)
	for _, turn := range settings.plan() {
		started := time.Now()
		results, err := turn.measure(ctx, settings, dir)
		if ctx.Err() != nil {
			return all, context.Cause(ctx)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "%v: failed\n", turn)
			failures = errors.Join(failures, fmt.Errorf("%v: %w", turn, err))
			continue
		}
		fmt.Fprintf(os.Stderr, "%v: measured and verified in %.0f s\n", turn, time.Since(started).Seconds())
		all = append(all, results...)
		for _, result := range results {
			if settings.json {
				failures = errors.Join(failures, encoder.Encode(result))
			}
		}
	}
	return all, failures
}
