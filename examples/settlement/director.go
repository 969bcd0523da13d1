//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/dev/tether"
)

// The faults come when this many payments are settled.
const (
	killAt   = paymentCount * 3 / 10
	freezeAt = paymentCount * 6 / 10
	wakeAt   = paymentCount * 8 / 10
)

// report is a line from a worker: it is about to write a batch, or was refused.
type report struct {
	Generation, Settled int64
	Refusal             string
}

// awaitCue runs in a worker between reading a batch and writing it, which is the
// worst moment for a pause. It lets the director put its faults exactly there.
func awaitCue(ctx context.Context, leases *client.Client, lease *client.Lease, settled int64, batch []client.Operation) error {
	reports := json.NewEncoder(os.Stdout)
	if err := reports.Encode(report{Generation: lease.Generation(), Settled: settled}); err != nil {
		return err
	}
	var cue [1]byte
	if _, err := os.Stdin.Read(cue[:]); err != nil || cue[0] == proceed {
		return err
	}
	// The handle knows that its deadline has passed, and would not send the batch.
	// Go around it, as if the batch had been on the wire when the pause began.
	_, err := leases.Write(context.WithoutCancel(ctx), lease.Name(), lease.Generation(), batch...)
	if !errors.Is(err, client.ErrLost) {
		return errors.Join(errors.New("the stale batch was not refused"), err)
	}
	return errors.Join(err, reports.Encode(report{Generation: lease.Generation(), Settled: settled, Refusal: err.Error()}))
}

// The cues.
const (
	proceed = 'p'
	insist  = 'i'
)

type worker struct {
	name    string
	process *tether.Child
	cues    io.Writer
}

func (w *worker) cue(cue byte) error {
	_, err := w.cues.Write([]byte{cue})
	return err
}

// event is a worker's report or, without one, its exit.
type event struct {
	worker *worker
	report *report
}

type director struct {
	started time.Time
	// generation is the highest that has been reported.
	generation       int64
	killed, frozen   *worker
	frozenGeneration int64
	woken, refused   bool
}

// direct runs three workers until the job is complete.
func direct(ctx context.Context, endpoint, uri string) error {
	ctx, cancel := context.WithCancel(ctx)
	var relays sync.WaitGroup
	defer relays.Wait()
	defer cancel()

	events := make(chan event)
	names := []string{"worker-1", "worker-2", "worker-3"}
	for _, name := range names {
		if err := startWorker(ctx, &relays, events, name, "-endpoint", endpoint, "-mongo-uri", uri); err != nil {
			return err
		}
	}
	d := director{started: time.Now()}
	for running := len(names); running > 0; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case event := <-events:
			if event.report != nil {
				if err := d.answer(event.worker, *event.report); err != nil {
					return err
				}
				continue
			}
			running--
			if err := event.worker.process.Wait(); err != nil && event.worker != d.killed {
				return fmt.Errorf("%s: %w", event.worker.name, err)
			}
		}
	}
	if !d.refused {
		return errors.New("the frozen leader was never refused")
	}
	d.say("the job is complete, and both living workers have exited")
	return nil
}

func (d *director) answer(w *worker, report report) error {
	if report.Refusal != "" {
		d.refused = true
		d.say("%s is REFUSED: %s", w.name, report.Refusal)
		return nil
	}
	if report.Generation > d.generation {
		d.generation = report.Generation
		d.say("%s leads with generation %d, from payment %d", w.name, report.Generation, report.Settled+1)
	} else if report.Settled%(paymentCount/10) == 0 {
		d.say("%6d of %d settled", report.Settled, paymentCount)
	}

	switch {
	case d.killed == nil && report.Settled >= killAt:
		d.killed = w
		d.say("KILLING %s in the middle of a batch", w.name)
		return errors.Join(w.cue(proceed), w.process.Kill())
	case d.frozen == nil && report.Settled >= freezeAt:
		d.frozen, d.frozenGeneration = w, report.Generation
		d.say("FREEZING %s with a batch in hand, for longer than its TTL of %v", w.name, ttl)
		return w.process.Signal(syscall.SIGSTOP)
	case d.frozen != nil && !d.woken && report.Settled >= wakeAt:
		d.woken = true
		d.say("WAKING %s, which sends its batch with generation %d", d.frozen.name, d.frozenGeneration)
		return errors.Join(d.frozen.cue(insist), d.frozen.process.Signal(syscall.SIGCONT), w.cue(proceed))
	default:
		return w.cue(proceed)
	}
}

func (d *director) say(format string, arguments ...any) {
	fmt.Printf("%5.1fs  %s\n", time.Since(d.started).Seconds(), fmt.Sprintf(format, arguments...))
}

// startWorker runs this program again as a worker, which is killed when ctx ends.
func startWorker(ctx context.Context, relays *sync.WaitGroup, events chan<- event, name string, arguments ...string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, program, append(arguments, "-worker", name)...)
	reports, output := io.Pipe()
	command.Stdout, command.Stderr = output, os.Stderr
	w := &worker{name: name}
	if w.cues, err = command.StdinPipe(); err != nil {
		return err
	}
	if w.process, err = tether.Start(command); err != nil {
		return err
	}
	relays.Go(func() { output.CloseWithError(w.process.Wait()) })
	relays.Go(func() {
		defer reports.Close()
		for decoder := json.NewDecoder(reports); ; {
			next := event{worker: w}
			if decoder.Decode(&next.report) != nil {
				next.report = nil
			}
			select {
			case events <- next:
			case <-ctx.Done():
			}
			if next.report == nil {
				return
			}
		}
	})
	return nil
}
