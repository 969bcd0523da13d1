// Package writer commits fenced writes, many to a transaction.
//
// Each transaction locks its tenures' fences, runs the operations and inserts a
// receipt for each request. A write that fails, conflicts or is slow leaves the
// group, so that it fails alone. A refusal is committed as a receipt before it
// is returned: that makes it final, and proves that it came from a real primary.
//
// Writes that are in progress together may apply in any order, and see each other
// only as far as MongoDB's snapshot isolation makes them.
package writer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/operation"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxLoad bounds the writes in progress by their bytes, each counted with
	// writeOverhead more. That admits about 8,000 small ones or 32 of the largest.
	maxLoad       = 128 << 20
	writeOverhead = 16 << 10
	busyPause     = 250 * time.Millisecond

	// A write past either of these would take much of a group's time, and runs apart.
	heavyOperations = 64
	heavyBytes      = 256 << 10

	// drainPause is how often a held-back write looks whether its tenure has ended.
	drainPause = 10 * time.Millisecond
	// maxFenceMisses ends the loop in which a lease and its fence disagree, as
	// they can only if somebody has edited the service's collections.
	maxFenceMisses = 3
)

// Request is one vetted FencedWrite.
type Request struct {
	Name       string
	Generation int64
	// RequestID may be empty. Digest is needed only with one.
	RequestID   string
	Digest      []byte
	Operations  []operation.Operation
	CompleteJob bool
}

// Writer serves one instance's fenced writes.
type Writer struct {
	store     *store.Store
	leases    *coordinator.Coordinator
	telemetry *telemetry.Recorder

	load       *semaphore.Weighted
	main, side *lane
	apart      apart
	contention contention
	sweeps     rate.Sometimes
}

// write is a Request in progress. Whoever is running it owns its fields.
type write struct {
	Request
	ctx   context.Context
	bytes int
	job   *lease.Job
	// company, if set, is the largest group that it may join, having been in a slow one.
	company int
	// slow says that it has run out of time even alone, though not yet of its full time.
	slow bool
	// done takes the verdict of a lane.
	done chan verdict

	// refusal, once set, is committed in place of the operations. If it came from
	// running them, it holds only under the primary that elections counted.
	refusal   *wire.Error
	elections int64
	// cause is MongoDB's own text for the refusal, for the log.
	cause error

	response *leasedv1.FencedWriteResponse
	err      error
	// transaction gave the answer. Its caller traces it, which spares the lane that time.
	transaction *telemetry.Transaction
}

// verdict says what becomes of a write after a transaction.
type verdict int

const (
	undecided verdict = iota
	// answered has set the response or the error.
	answered
	again
	conflicted
	runApart
	fenceMissing
)

// New makes a writer. It answers nothing until Run.
func New(source *store.Store, leases *coordinator.Coordinator, recorder *telemetry.Recorder) *Writer {
	return &Writer{
		store: source, leases: leases, telemetry: recorder, load: semaphore.NewWeighted(maxLoad),
		main: newLane("writes", mainSlot), side: newLane("writes-side", sideSlot),
		apart:  newApart(),
		sweeps: rate.Sometimes{Interval: store.OrphanAge / 4},
	}
}

// Run works until ctx ends. Calls must have returned by then.
func (w *Writer) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { w.runLane(ctx, w.main) })
	running.Go(func() { w.runLane(ctx, w.side) })
	running.Wait()
}

// Write applies a request or returns its earlier answer. Its errors are
// *wire.Error, or the context's.
func (w *Writer) Write(ctx context.Context, request Request) (*leasedv1.FencedWriteResponse, error) {
	current := &write{Request: request, ctx: ctx, done: make(chan verdict, 1)}
	for i := range request.Operations {
		current.bytes += len(request.Operations[i].Filter) + len(request.Operations[i].Document)
	}
	load := int64(current.bytes + writeOverhead)
	if !w.load.TryAcquire(load) {
		return nil, wire.Busy("writes in progress", busyPause)
	}
	defer w.load.Release(load)

	var blocked blockage
	for last, misses := again, 0; ; {
		err := w.prepare(current, last == fenceMissing)
		if err == nil {
			last, err = w.dispatch(current, last)
		}
		switch {
		case err != nil:
		case last == answered:
			if current.transaction != nil {
				w.telemetry.Trace(ctx, *current.transaction)
			}
			return current.response, current.err
		case last == conflicted:
			err = w.outwait(current, &blocked)
		case last == fenceMissing:
			if misses++; misses > maxFenceMisses {
				err = w.telemetry.StoreFailed(errors.New("a current tenure has no fence: revoke the lease " + request.Name))
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// prepare waits while the tenure is being ended, and makes sure that it has a
// fence or else a refusal.
func (w *Writer) prepare(current *write, distrustMirror bool) error {
	if current.refusal != nil {
		return nil
	}
	fence := w.leases.Fence(current.Name, current.Generation)
	for ; fence.Draining; fence = w.leases.Fence(current.Name, current.Generation) {
		if err := pause(current.ctx, drainPause); err != nil {
			return err
		}
	}
	if !fence.Open || distrustMirror {
		outcome, err := w.leases.Do(current.ctx, current.Name, lease.OpenFence{Generation: current.Generation})
		if err != nil {
			return err
		}
		if outcome.Refusal != nil {
			if current.refusal, current.elections = stale(outcome.Refusal), anyPrimary; current.RequestID == "" {
				return current.refusal
			}
			return nil
		}
		fence.Tenure = outcome.Tenure
	}
	if current.CompleteJob {
		if fence.Tenure.JobKey == "" {
			return wire.NoJob()
		}
		job := fence.Tenure.Job(time.Now())
		current.job = &job
	}
	return nil
}

func (w *Writer) dispatch(current *write, last verdict) (verdict, error) {
	heavy := current.refusal == nil && (len(current.Operations) > heavyOperations || current.bytes > heavyBytes)
	switch {
	case heavy || last == runApart || current.slow && current.refusal == nil:
		return w.runApart(current)
	case last == conflicted || current.company > 0 || w.contention.has(current.Name):
		w.side.add(current)
	default:
		w.main.add(current)
	}
	select {
	case next := <-current.done:
		return next, nil
	case <-current.ctx.Done():
		return undecided, current.ctx.Err()
	}
}

// blockage is one write's run of conflicts.
type blockage struct {
	since  time.Time
	pauses backoff.BackOff
}

// outwait pauses after a conflict, and gives up once the write's time is spent.
func (w *Writer) outwait(current *write, blocked *blockage) error {
	if blocked.pauses == nil {
		blocked.since, blocked.pauses = time.Now(), store.ConflictPauses()
	}
	switch waited := time.Since(blocked.since); {
	case waited > wire.MaxWriteTime+store.AttemptTimeout:
		return wire.Unavailable("another copy of this request is holding it up")
	case waited > wire.MaxWriteTime && current.refusal == nil:
		current.refusal, current.elections = timedOut("other transactions held its documents"), anyPrimary
	}
	return pause(current.ctx, blocked.pauses.NextBackOff())
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
