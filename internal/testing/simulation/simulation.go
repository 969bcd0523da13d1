// Package simulation runs the real coordinator, writer, state machine and watch hub of
// several instances on a model of the store, with clients and faults, all from one seed.
// The same seed gives the same history, and package history judges it.
//
// It leaves out gRPC, the handlers, the client libraries and package mongodb, which the
// fault suite covers. docs/simulation.md says how to run it and how to extend it.
package simulation

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation/model"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

const (
	// warmUp lets the instances hear their first heartbeats.
	warmUp = 1200 * time.Millisecond
	// runTime is how long clients start new work.
	runTime = 75 * time.Second
	// settleTime bounds the wait for the last tenures to lapse and the last places to be given up.
	settleTime = 30 * time.Second
	// maxDrift keeps any two clocks within the 10% that G6 asks for.
	maxDrift = 0.047
)

// Result is one finished run.
type Result struct {
	History *history.History
	// Faults counts the faults by name.
	Faults map[string]int
	// Settled says whether every lease fell idle once the clients had gone.
	Settled history.Verdict
}

// world is one run.
type world struct {
	clock  *scheduler.Scheduler
	random *rand.Rand
	// outside is the process of the clients and the faults. Its clock is the true one.
	outside   *scheduler.Process
	database  *model.Database
	instances []*server

	Result
	// busy counts the clients and faults that have not finished.
	busy int
	// serial numbers requests and processes.
	serial int
}

// Run simulates one seed.
func Run(seed uint64) Result {
	w := &world{clock: &scheduler.Scheduler{}, random: rand.New(rand.NewPCG(seed, 0))}
	w.database = model.New(w.clock, w.random)
	w.Result = Result{History: &history.History{Calls: make([]history.Call, 0, 1<<15)}, Faults: map[string]int{}, Settled: history.Verdict{Checker: "settled"}}
	if w.chance(2) {
		w.History.Drift = maxDrift
	}
	defer func() {
		if cause := recover(); cause != nil {
			panic(fmt.Sprintf("seed %d: %v", seed, cause))
		}
	}()
	w.clock.Run(w.run)
	return w.Result
}

// Judge gives every checker's verdict. A lease that is not linearizable is drawn in the directory.
func (r Result) Judge(directory string) ([]history.Verdict, error) {
	linearizable, err := history.Linearize(r.History, directory)
	verdicts := slices.Concat(history.Judge(r.History), history.JudgeSeats(r.History), history.JudgeHandovers(r.History), history.JudgeBundles(r.History))
	return append(verdicts, history.JudgeJoint(r.History), history.JudgePauses(r.History), linearizable, r.Settled), err
}

func (w *world) run(outside *scheduler.Process) {
	w.outside = outside
	for i := range 2 + w.random.IntN(4) {
		w.instances = append(w.instances, &server{})
		w.boot(i)
	}
	w.watchCommits()
	outside.Pause(warmUp)

	w.startWatcher()
	w.startWatcher()
	w.startClients()
	w.start(w.injectFaults)
	for w.busy > 0 {
		outside.Pause(time.Second)
	}
	w.settle()
}

// start runs something that the end of the run waits for.
func (w *world) start(work func()) {
	w.busy++
	w.outside.Go(func() {
		work()
		w.busy--
	})
}

func (w *world) running() bool { return w.clock.Now() < runTime }

// settle waits for every lease to fall idle, and adds what was stored to the history.
func (w *world) settle() {
	auditor := w.database.Connect(w.outside, "auditor")
	deadline := w.clock.Now() + settleTime
	for len(activeLeases(auditor)) > 0 && w.clock.Now() < deadline {
		w.outside.Pause(time.Second)
	}
	w.Settled.Cases++
	for _, state := range activeLeases(auditor) {
		w.Settled.Violations = append(w.Settled.Violations,
			fmt.Sprintf("%q: still %s, with %d places, %v after the last call", state.Name, state.Phase, len(state.Queue), settleTime))
	}
	w.outside.Pause(watcherPatience + time.Second)

	at := must(auditor.Now(context.Background()))
	w.History.Tenures = map[string][]history.Tenure{}
	w.History.Ledgers = map[string]history.Ledger{}
	for _, name := range w.History.Names() {
		w.History.Ledgers[name] = history.Ledger{Order: w.database.List(ledgers, name), Rows: w.database.List(rows, name)}
		for _, past := range must(auditor.History(context.Background(), at, name, math.MaxInt64, math.MaxInt)) {
			tenure := history.Tenure{Generation: past.Generation, Request: past.Holder, Reason: endReason(past.EndReason)}
			w.History.Tenures[name] = append(w.History.Tenures[name], tenure)
		}
	}
}

func activeLeases(auditor store.Store) (active []lease.State) {
	at := must(auditor.Now(context.Background()))
	leasesAndBundles := []store.Selection{{Prefix: lease.BundleMark}, {}}
	for state, err := range store.LeasesIn(context.Background(), auditor, at, store.Scan{ActiveOnly: true}, leasesAndBundles) {
		active = append(active, must(state, err))
	}
	return active
}

func endReason(reason lease.EndReason) history.EndReason {
	if reason == "" {
		return ""
	}
	return history.EndReason("END_REASON_" + strings.ToUpper(string(reason)))
}

// must is for what no fault can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// chance is true once in so many times.
func (w *world) chance(in int) bool { return w.random.IntN(in) == 0 }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) anyInstance() int { return w.random.IntN(len(w.instances)) }
