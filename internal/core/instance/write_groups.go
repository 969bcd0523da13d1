package instance

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// groupTime is how long one slow write can hold up a group. largeTime is for a
	// write that goes alone while the long transactions are all taken.
	groupTime = 250 * time.Millisecond
	largeTime = time.Second
	// expectedTime and a heartbeat's latency for each small write are several times what a
	// group usually takes. One that takes longer has a lease that must go by itself.
	expectedTime = 20 * time.Millisecond
	minLatency   = 2 * time.Millisecond
	// roundTrips is how many latencies a distant or overloaded MongoDB adds to each of these.
	roundTrips = 3

	// maxFenceMisses ends the loop in which a lease and its fence disagree, as
	// they can only if somebody has edited the service's collections.
	maxFenceMisses = 3
)

// WriteGroup is the writes of one transaction. Its driver may read their exported fields.
type WriteGroup struct {
	Isolated bool
	Writes   []*Write
	// FencePart is the part of each tenure's fence to lock.
	FencePart int
	// ReadReceipts says to look for the request ids first, rather than take them to be new.
	ReadReceipts bool
	// Limit is how long its statements may run.
	Limit time.Duration

	batch *batch.Group[*Write]
}

func (m *Machine) limit(g *batch.Group[*Write]) time.Duration {
	switch {
	case g.Long:
		return m.writeTime
	case g.Requests[0].Kind == batch.Large:
		return largeTime
	default:
		return groupTime + roundTrips*m.contact.latency
	}
}

func (m *Machine) startWrites() {
	for next := m.writes.Next(m.now); next != nil; next = m.writes.Next(m.now) {
		g := &WriteGroup{Isolated: next.Isolated, FencePart: next.Place, Limit: m.limit(next), batch: next}
		for _, request := range next.Requests {
			w := request.Value
			m.timers.stop(&w.timer)
			// Its tenure may have begun to end while it waited.
			if !m.mayRun(w) {
				continue
			}
			w.running = true
			g.Writes = append(g.Writes, w)
			// A replay can fail on its own earlier effect, and a large one is costly to run twice.
			g.ReadReceipts = g.ReadReceipts || w.failed || request.Kind != batch.Grouped
		}
		if len(g.Writes) == 0 {
			m.writes.Finish(m.now, next, batch.Report{})
		} else {
			m.effects.WriteGroups = append(m.effects.WriteGroups, g)
		}
	}
}

// WritesDone is the end of a WriteGroup's transaction.
type WritesDone struct {
	Group *WriteGroup
	// Err is nil if it committed. A write's own refusal counts as store.Rejected, and a
	// refusal from an earlier primary as store.Stale.
	Err    error
	Commit store.Commit
	// Verdicts has one for each write.
	Verdicts []Verdict
	// Took is how long its statements ran.
	Took time.Duration
	// Elections is the store's count as the transaction began.
	Elections int64
}

// Verdict is what a transaction found out about one write. If it committed, Response
// or Refusal is the answer.
type Verdict struct {
	Response []byte
	Refusal  *lease.Refusal
	// Blamed says that the write kept the transaction from committing. It then has a
	// Refusal only if no other write can have caused that, and perhaps MongoDB's Cause.
	Blamed bool
	Cause  error
}

func (d WritesDone) apply(m *Machine) {
	g := d.Group
	failure := store.Classify(d.Err)
	if failure == store.Replay && !g.ReadReceipts {
		g.ReadReceipts = true
		m.effects.WriteGroups = append(m.effects.WriteGroups, g)
		return
	}
	if failure == store.Timeout && !m.Ready(m.now) {
		failure = store.Unknown // MongoDB is what is slow.
	}
	for _, w := range g.Writes {
		w.running = false
	}

	report := batch.Report{Took: d.Took, Limit: g.Limit}
	switch {
	case d.Err == nil:
		report.Trouble = m.writesCommitted(d)
	case failure == store.Unknown:
		for _, w := range g.Writes {
			m.answerWrite(w, Answer{Err: d.Err})
		}
	case failure == store.Stale:
		m.withdrawRefusals(g.Writes)
	case failure == store.Fenced && sameTenures(g.Writes):
		m.fenceMissing(g.Writes)
	case failure == store.Conflict || failure == store.Replay:
		report.Trouble = batch.Conflicted
		m.writesConflicted(g.Writes)
	default:
		report.Trouble = batch.Failed
		report.Blamed = m.writesFailed(d, failure)
	}
	m.writes.Finish(m.now, g.batch, report)
}

func (m *Machine) writesCommitted(d WritesDone) batch.Trouble {
	for i, w := range d.Group.Writes {
		verdict := &d.Verdicts[i]
		answer := Answer{Response: verdict.Response, Commit: d.Commit, Outcome: lease.Outcome{Refusal: verdict.Refusal}}
		if verdict.Refusal == w.Refusal {
			answer.Cause = w.cause
		}
		m.answerWrite(w, answer)
	}
	latency := max(m.contact.latency, minLatency)
	if d.Took > expectedTime+latency*time.Duration(roundTrips+d.Group.batch.Weight/minWriteWeight) {
		return batch.Crawled
	}
	return batch.None
}

// withdrawRefusals runs again the writes that a primary, since replaced, has refused:
// committing such a refusal on its successor would prove nothing about what it rests on.
func (m *Machine) withdrawRefusals(writes []*Write) {
	for _, w := range writes {
		if w.RefusedUnder != 0 {
			w.Refusal = nil
			w.RefusedUnder = 0
			w.cause = nil
		}
	}
	m.retry(writes)
}

func sameTenures(writes []*Write) bool {
	first := writes[0]
	return !slices.ContainsFunc(writes, func(w *Write) bool {
		return w.Name != first.Name || w.Generation != first.Generation || !slices.Equal(w.Also, first.Also)
	})
}

// fenceMissing asks the leases themselves, since the mirror has not heard of a tenure's end.
func (m *Machine) fenceMissing(writes []*Write) {
	for _, w := range writes {
		w.fenceMisses++
		switch {
		case w.abandoned:
			m.endWrite(w)
		case w.Refusal != nil:
			m.admit(w)
		case w.fenceMisses > maxFenceMisses:
			m.answerWrite(w, Answer{Err: ErrNoFence})
		default:
			m.openFences(w, slices.Collect(w.Tenures()))
		}
	}
}

func (m *Machine) writesConflicted(writes []*Write) {
	m.sweepOrphans()
	if len(writes) > 1 {
		m.retry(writes)
		return
	}
	writes[0].blocked = true
	m.retryLast(writes[0])
}

// writesFailed is for a group that ran out of time or was rejected. It returns the leases at fault.
func (m *Machine) writesFailed(d WritesDone, failure store.Failure) (blamed []string) {
	g := d.Group
	alone := len(g.Writes) == 1
	var others []*Write
	for i, w := range g.Writes {
		verdict := &d.Verdicts[i]
		if verdict.Blamed {
			blamed = append(blamed, w.Name)
		}
		switch {
		case verdict.Blamed && verdict.Refusal != nil:
			m.refuse(w, verdict.Refusal)
			w.RefusedUnder = d.Elections
			w.cause = verdict.Cause
			m.retryLast(w)
		case !alone:
			others = append(others, w)
		case w.Refusal != nil || failure != store.Timeout:
			// Nothing of the caller's is to blame.
			m.answerWrite(w, Answer{Err: d.Err})
		case g.batch.Long:
			m.refuse(w, m.timedOut("MongoDB was still running it"))
			m.retryLast(w)
		default:
			w.slow = true
			w.blocked = false
			m.retryLast(w)
		}
	}
	m.retry(others)
	return blamed
}

// retry keeps the writes' turn, so that the engine can search them for the one at fault.
func (m *Machine) retry(writes []*Write) {
	requests := make([]batch.Request[*Write], 0, len(writes))
	for _, w := range writes {
		w.failed = true
		if w.abandoned {
			m.endWrite(w)
		} else {
			requests = append(requests, m.queued(w))
		}
	}
	m.writes.Retry(requests...)
}

// retryLast is for the write at fault. The lease's other writes go first.
func (m *Machine) retryLast(w *Write) {
	w.failed = true
	if w.abandoned {
		m.endWrite(w)
	} else {
		m.writes.Add(m.queued(w))
	}
}
