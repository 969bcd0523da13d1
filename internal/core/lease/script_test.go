package lease

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// world stores changes as the store does: it reads the facts that a change
// needs, and refuses a receipt that exists.
type world struct {
	state    State
	now      time.Time
	receipts map[string]*Receipt
	jobs     map[string]*Job
	history  map[int64]*Tenure
	// unseen is how much of the bounds' age the instance has missed, as after a restart.
	unseen time.Duration
	// bundles are those that last.
	bundles liveBundles
}

func newWorld() *world {
	return &world{
		state: Unused("job", 0), now: time.Unix(1000, 0),
		receipts: map[string]*Receipt{}, jobs: map[string]*Job{}, history: map[int64]*Tenure{},
		bundles: liveBundles{},
	}
}

func (w *world) commit(commands ...Command) (*Change, []Outcome) {
	setting := Setting{Now: w.now, Others: w.bundles, Facts: Facts{map[string]*Receipt{}, map[string]*Job{}, map[int64]*Tenure{}}}
	if tenure := w.state.Tenure; tenure.Bounds != nil {
		age := max(w.now.Sub(tenure.Bounds.SetAt)-w.unseen, 0)
		setting.Age = Age{Counted: age, Estimated: age}
		setting.Elapsed = max(w.now.Sub(tenure.RenewedAt)-w.unseen, 0)
	}
	for {
		change := Begin(w.state, setting)
		var outcomes []Outcome
		for _, command := range commands {
			outcomes = append(outcomes, change.Apply(command))
		}
		if change.Needs.Any() {
			w.read(change.Needs, setting.Facts)
		} else if w.save(change) {
			return change, outcomes
		} else {
			setting.ReadReceipts = true
		}
	}
}

func (w *world) read(needs Needs, facts Facts) {
	for _, id := range needs.Receipts {
		facts.Receipts[id] = w.receipts[id]
	}
	for _, key := range needs.Jobs {
		facts.Jobs[key] = w.jobs[key]
	}
	for _, generation := range needs.Past {
		facts.Past[generation] = w.history[generation]
	}
}

func (w *world) save(change *Change) bool {
	for _, id := range change.Unanswered {
		if w.receipts[id] != nil {
			return false
		}
	}
	for _, receipt := range change.Receipts {
		if w.receipts[receipt.RequestID] != nil {
			return false
		}
	}
	for _, receipt := range change.Receipts {
		w.receipts[receipt.RequestID] = &receipt
	}
	for _, key := range change.Forgotten {
		delete(w.jobs, key)
	}
	for _, job := range change.Jobs {
		w.jobs[job.Key] = &job
	}
	for _, tenure := range slices.Concat(change.Ended, change.Reported) {
		w.history[tenure.Generation] = &tenure
	}
	w.state = change.State
	return true
}

// try is an Acquire whose request id is its holder, through instance "one".
func try(holder string, options ...func(*Acquire)) Acquire {
	request := Acquire{Key: holder, Digest: []byte(holder), Holder: holder, Instance: "one", TTL: time.Minute}
	for _, option := range options {
		option(&request)
	}
	return request
}

func wait(a *Acquire)    { a.Wait = true }
func delayed(a *Acquire) { a.LockDelay = time.Second }
func noID(a *Acquire)    { a.Digest = nil }

func via(instance string) func(*Acquire) { return func(a *Acquire) { a.Instance = instance } }
func job(key string) func(*Acquire)      { return func(a *Acquire) { a.JobKey = key } }
func id(key string) func(*Acquire)       { return func(a *Acquire) { a.Key = key } }

// lapseNow is the Lapse of whatever countdown the lease has.
type lapseNow struct{}

func (lapseNow) apply(c *Change) Outcome { return Lapse{c.State.Countdown()}.apply(c) }

func describe(outcome Outcome, state State) string {
	answer := "ok"
	switch {
	case outcome.Refusal != nil:
		answer = strings.TrimSpace(string(outcome.Refusal.Cause) + " " + string(outcome.Refusal.EndReason))
	case outcome.Queued:
		answer = "queued"
	case outcome.Tenure.Generation != 0:
		answer = fmt.Sprint(outcome.Tenure.Holder, outcome.Tenure.Generation)
	}
	answer += "; " + string(state.Phase)
	for _, waiter := range state.Queue {
		if waiter.Present() {
			answer += " " + waiter.Holder
		} else {
			answer += " (" + waiter.Holder + ")"
		}
	}
	return answer
}

type step struct {
	command Command
	// want is the answer, the phase, and the queue with vacant places in brackets.
	want string
}

func play(t *testing.T, w *world, steps ...step) {
	t.Helper()
	for i, step := range steps {
		_, outcomes := w.commit(step.command)
		if got := describe(outcomes[0], w.state); got != step.want {
			t.Fatalf("step %d, %T: got %q, want %q", i, step.command, got, step.want)
		}
	}
}

// restore makes a step of Restore.
type restore struct{ floor int64 }

func (r restore) apply(c *Change) Outcome {
	c.Restore(r.floor)
	return Outcome{}
}
