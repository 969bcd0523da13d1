package instance

import (
	"math/rand/v2"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// A write weighs one for each statement or for each weightBytes, and at least
	// minWriteWeight for its receipt. So a group has at most 512 statements, 2 MiB or
	// 128 writes. More would save little, and answering these while the rest commit
	// keeps callers and MongoDB busy at the same time.
	writeCapacity  = 512
	minWriteWeight = 4
	weightBytes    = 4 << 10
	// largeWeight is past where a write would take much of a group's time.
	largeWeight = writeCapacity / 4

	// maxBacklog keeps a lease in trouble from filling the instance's memory for writes,
	// which has room for about four times as many.
	maxBacklog = 1024

	// drainPause is how often a held-back write looks whether its tenure has ended.
	drainPause = 10 * time.Millisecond
)

// DetailBlocked marks the timeout of a write that was not slow itself, but waited for other transactions.
const DetailBlocked = "blocked"

// Each place is one part of the fence, so an instance's transactions never meet there.
func newWriteEngine(random *rand.Rand) *batch.Engine[*Write] {
	return batch.New[*Write](batch.Config{Places: store.FenceParts, Capacity: writeCapacity, Random: random})
}

// Write is the input of one fenced write. It gets one Answer unless it is abandoned.
type Write struct {
	// The machine sets Job, if CompleteJob asks for it.
	store.Write
	CompleteJob bool
	// Documents is about how many the statements change, if that is more than one each.
	Documents int
	// RequestID may be empty. Digest is needed only with one.
	RequestID string
	Digest    []byte
	Judge     Judge
	// Caller comes back in the Answer.
	Caller any

	// Refusal, once the machine has set it, is committed in place of the statements.
	// That makes it final, and proves that it came from a real primary.
	Refusal *lease.Refusal
	// RefusedUnder is the store's count of elections, if the refusal rests on what
	// an aborted transaction read. It holds only under that primary.
	RefusedUnder int64
	cause        error

	progress
}

// progress is what has happened to a write so far.
type progress struct {
	// deadline is when it stops waiting for its turn. timer runs until then while it is in the engine.
	deadline time.Time
	timer    timer
	// failed says that it was in a transaction that did not commit.
	failed bool
	// blocked says that it has conflicted alone, and slow that it has run out of time alone.
	blocked, slow bool
	fenceMisses   int
	running       bool
	abandoned     bool
}

// Judge turns what a write's statements did into its answer. It is called during
// the transaction, and not by the machine.
type Judge interface {
	// Answer takes the results of every statement. A refusal undoes them all.
	Answer(results []store.Result) (response []byte, refusal *lease.Refusal)
	// Refuse takes MongoDB's rejection of the write, and the results of the statements before it.
	Refuse(results []store.Result, rejection *store.Error) *lease.Refusal
}

// copies holds the writes in progress by request id. Only the first copy runs. Two in
// one transaction would collide on their receipt, and the later finds it anyway.
type copies map[store.RequestKey][]*Write

// Key names the write's receipt.
func (w *Write) Key() store.RequestKey { return store.RequestKey{Name: w.Name, RequestID: w.RequestID} }

func (w *Write) apply(m *Machine) {
	if m.writes.Backlog(w.Name) >= maxBacklog {
		m.answerWrite(w, Answer{Err: &Overloaded{"writes waiting behind this lease's failing, blocked or slow ones", retryAfter}})
		return
	}
	w.timer.fire = func() { m.stopQueueing(w) }
	if w.RequestID != "" {
		m.copies[w.Key()] = append(m.copies[w.Key()], w)
		if len(m.copies[w.Key()]) > 1 {
			return
		}
	}
	m.admit(w)
}

// admit queues a write, unless it must first wait for its fences.
func (m *Machine) admit(w *Write) {
	if !w.abandoned && m.mayRun(w) {
		m.writes.Add(m.queued(w))
	}
}

// mayRun reports whether the mirror sees a write's fences open. If not, it has arranged
// for the write to be admitted again or answered. The mirror is a hint: the fences decide.
func (m *Machine) mayRun(w *Write) bool {
	if w.Refusal != nil {
		return true
	}
	closed, draining := m.fencesOf(w)
	switch {
	case len(closed) > 0:
		m.openFences(w, closed)
	case draining:
		m.timers.set(&timer{fire: func() { m.admit(w) }}, m.now.Add(drainPause))
	case !w.CompleteJob:
		return true
	case m.entry(w.Name).state.Tenure.JobKey == "":
		m.answerWrite(w, Answer{Outcome: lease.Outcome{Refusal: &lease.Refusal{Cause: lease.CauseNoJob}}})
	default:
		job := m.entry(w.Name).state.Tenure.Job(m.now)
		w.Job = &job
		return true
	}
	return false
}

// refuse gives the write a new deadline, since it has yet to commit its receipt.
func (m *Machine) refuse(w *Write, refusal *lease.Refusal) {
	w.Refusal = refusal
	w.deadline = time.Time{}
	w.blocked = false
}

// queued starts the write's timer, and returns its request for the engine.
func (m *Machine) queued(w *Write) batch.Request[*Write] {
	if w.deadline.IsZero() {
		w.deadline = m.now.Add(m.writeTime)
	}
	m.timers.set(&w.timer, w.deadline)

	request := batch.Request[*Write]{Value: w, Lease: w.Name, Weight: minWriteWeight}
	if w.Refusal != nil {
		return request
	}
	size := 0
	for i := range w.Statements {
		size += w.Statements[i].Size()
	}
	request.Weight = max(minWriteWeight, len(w.Statements), w.Documents, size/weightBytes)
	if w.slow {
		request.Kind = batch.Slow
	} else if request.Weight > largeWeight {
		request.Kind = batch.Large
	}
	return request
}

// stopQueueing is for a write that is still waiting for its turn at its deadline.
func (m *Machine) stopQueueing(w *Write) {
	m.writes.Remove(m.now, w.Name, w)
	switch {
	case !m.Ready(m.now):
		m.answerWrite(w, Answer{Err: ErrLostContact})
	case !w.blocked:
		m.answerWrite(w, Answer{Err: &Overloaded{"writes ahead of this one", retryAfter}})
	case w.Refusal != nil:
		m.answerWrite(w, Answer{Err: ErrOtherCopy})
	default:
		m.refuse(w, m.timedOut("other transactions held its documents").With(DetailBlocked, true))
		m.writes.Retry(m.queued(w))
	}
}

func (m *Machine) timedOut(why string) *lease.Refusal {
	return lease.Refuse(lease.CauseTimeout, "the write did not finish in %v: %s; nothing was applied", m.writeTime, why)
}

func (m *Machine) answerWrite(w *Write, answer Answer) {
	if !w.abandoned {
		answer.Caller = w.Caller
		m.effects.Answers = append(m.effects.Answers, answer)
	}
	m.endWrite(w)
}

// endWrite lets the next copy of the request run.
func (m *Machine) endWrite(w *Write) {
	waiting := m.copies[w.Key()]
	wasFirst := len(waiting) > 0 && waiting[0] == w
	if !remove(&waiting, w) {
		return
	}
	if len(waiting) == 0 {
		delete(m.copies, w.Key())
		return
	}
	m.copies[w.Key()] = waiting
	if wasFirst {
		m.admit(waiting[0])
	}
}

// AbandonWrite says that a write's caller has gone. A transaction that has begun goes
// on: cancelling would not undo it, and the caller's retry will want its receipt.
type AbandonWrite struct{ Write *Write }

func (a AbandonWrite) apply(m *Machine) {
	w := a.Write
	w.abandoned = true
	if !w.running {
		m.timers.stop(&w.timer)
		m.writes.Remove(m.now, w.Name, w)
		m.endWrite(w)
	}
}
