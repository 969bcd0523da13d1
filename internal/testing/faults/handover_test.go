//go:build faults

package faults

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
)

// handOver names one of the waiters that a Get has seen. Holders here are deaf to it, so
// they stop within the grace only by chance.
func (w *worker) handOver(seen history.Call) {
	handover := w.under(seen, history.Handover)
	handover.To = seen.Queue[w.IntN(len(seen.Queue))]
	handover.Grace = w.between(0, 300*time.Millisecond)
	w.call(handover)
}

// handOverToTheLast has instance 0 ask a holder to make way for the last of three waiters,
// which are at instance 1. It calls asked, waits for the revoke, and sees them all served.
func (r *run) handOverToTheLast(name string, asked func()) {
	const ttl = 12 * time.Second
	holder := r.expect(history.Done, on(1, r.acquire(name, ttl, 0)))
	stopRenewing := r.keepRenewing(holder)
	handover := on(0, r.under(holder, history.Handover))
	handover.Grace = time.Second
	var served []func()
	for range 3 {
		waiter := on(1, r.acquire(name, time.Minute, 5*time.Minute))
		answer := r.launch(waiter)
		served = append(served, r.background(func(context.Context) { r.insist(r.under(answer(), history.Release)) }))
		r.await("a waiter to be queued", func() bool { return slices.Contains(r.insist(r.under(holder, history.Get)).Queue, waiter.Request) })
		handover.To = waiter.Request
	}
	r.expect(history.Done, handover)
	asked()
	r.await("the revoke", func() bool { return r.insist(r.under(holder, history.Check)).Outcome == history.Lost })
	stopRenewing()
	r.expect(history.Done, r.under(holder, history.Release))
	for _, wait := range served {
		wait()
	}
}

func TestAHandoverOutlivesTheInstanceThatWasAsked(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	r.disturb(killInstance, 0, func() {
		r.handOverToTheLast("handed", r.instances[0].Kill)
		r.instances[0].start()
	})
	tenures := r.tenures("handed")
	if !slices.ContainsFunc(tenures, func(tenure history.Tenure) bool { return tenure.Reason == history.Revoked }) {
		t.Errorf("nobody was revoked: %v", tenures)
	}
	r.verify()
}

// The test above runs the same schedule on the true build.
func TestSlowTheHandoverCheckersCatchPlantedBugs(t *testing.T) {
	t.Parallel()
	program := overlay.Build(t, "cmd/leased", []overlay.Patch{
		// The chosen waiter swaps places with the first, and the holder gets no time to hear of it.
		{File: "internal/core/lease/handover.go", Old: "copy(queue[1:], queue[:place])", New: "queue[place] = queue[0]"},
		{File: "internal/store/mongodb/format.go", Old: `number(c, "notice", &r.Notice)`, New: ""},
	}, nil)
	r := record(startClusterOf(oneMember(t), program, program))
	r.handOverToTheLast("handed", func() {})
	_, verdicts := r.judge()
	for _, checker := range []string{"G15 order", "G15 grace"} {
		verdict := verdicts[slices.IndexFunc(verdicts, func(v history.Verdict) bool { return v.Checker == checker })]
		if len(verdict.Violations) == 0 {
			t.Fatalf("%s did not catch the bug", checker)
		}
		t.Logf("%s: %s", checker, verdict.Violations[0])
	}
}
