// Command simulate runs one seed of the simulation, or a campaign of them.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation"
)

// campaign runs seeds in turn until it has enough operations and faults.
type campaign struct {
	operations, faults, workers int
	// checker, if set, is the only one whose violations count.
	checker string

	mutex sync.Mutex
	// seed is the next to run.
	seed                    uint64
	runs, answered, unknown int
	injected, cases         map[string]int
}

func main() {
	c := campaign{injected: map[string]int{}, cases: map[string]int{}}
	flag.Uint64Var(&c.seed, "seed", 1, "the first seed")
	flag.IntVar(&c.operations, "operations", 1, "go on until this many operations have been answered")
	flag.IntVar(&c.faults, "faults", 0, "go on until there have been this many faults")
	flag.StringVar(&c.checker, "checker", "", "stop only for this checker, such as 'G7 prompt'")
	flag.IntVar(&c.workers, "workers", 1, "how many seeds to run at once")
	flag.Parse()
	if c.workers < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	// A run leaves little behind, so collecting it rarely costs a few hundred MB and saves much time.
	debug.SetGCPercent(400)

	start := time.Now()
	if err := c.run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Printf("%d seeds in %v: %d operations answered, %d with an unknown outcome, %d faults, no violation\n",
		c.runs, time.Since(start).Round(time.Second), c.answered, c.unknown, sum(c.injected))
	printCounts("faults", c.injected)
	printCounts("cases", c.cases)
}

func (c *campaign) run() error {
	evidence, err := os.MkdirTemp("", "leased-simulation-")
	if err != nil {
		return err
	}
	workers, ctx := errgroup.WithContext(context.Background())
	for range c.workers {
		workers.Go(func() error {
			for seed, wanted := c.nextSeed(); wanted && ctx.Err() == nil; seed, wanted = c.nextSeed() {
				if err := c.runSeed(seed, evidence); err != nil {
					return fmt.Errorf("%w\nThe evidence is in %s. To replay: go run ./internal/testing/simulation/simulate -seed %d", err, evidence, seed)
				}
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return os.RemoveAll(evidence)
}

func (c *campaign) nextSeed() (seed uint64, wanted bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	seed = c.seed
	c.seed++
	return seed, c.answered < c.operations || sum(c.injected) < c.faults
}

func (c *campaign) runSeed(seed uint64, evidence string) error {
	result := simulation.Run(seed)
	verdicts, err := result.Judge(evidence)
	if err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.runs++
	for i := range result.History.Calls {
		switch call := &result.History.Calls[i]; {
		case call.Kind == history.Read:
		case call.Outcome == history.Unknown:
			c.unknown++
		default:
			c.answered++
		}
	}
	for name, count := range result.Faults {
		c.injected[name] += count
	}
	var failures []error
	for _, verdict := range verdicts {
		c.cases[verdict.Checker] += verdict.Cases
		if len(verdict.Violations) > 0 && (c.checker == "" || c.checker == verdict.Checker) {
			failures = append(failures, fmt.Errorf("seed %d: %s (%d violations): %s", seed, verdict.Checker, len(verdict.Violations), verdict.Violations[0]))
		}
	}
	if len(failures) == 0 {
		return nil
	}
	encoded, err := json.Marshal(result.History)
	return errors.Join(append(failures, err, os.WriteFile(filepath.Join(evidence, fmt.Sprint("history-", seed, ".json")), encoded, 0o600))...)
}

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func printCounts(title string, counts map[string]int) {
	fmt.Println(title + ":")
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("  %-20s %10d\n", name, counts[name])
	}
}
