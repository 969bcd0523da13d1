//go:build faults

package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
)

// casePatience bounds the wait for the 2 s without a stall that a case of G7 needs.
const casePatience = 3 * time.Minute

func TestARunGoesOnUntilEveryGuaranteeHasCases(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	if _, verdicts := r.judge(); !slices.Contains(withoutCases(verdicts), "G7 prompt") {
		t.Fatalf("an empty run is said to have cases of G7: %+v", verdicts)
	}
	r.report(r.judgeEveryGuarantee())
}

// judgeEveryGuarantee is judge for a run that must test them all. Chance can leave one
// without cases in a short run or on a busy machine, so it arranges some. It fails
// the test if a checker still has none.
func (r *run) judgeEveryGuarantee() (*history.History, []history.Verdict) {
	r.t.Helper()
	whole, verdicts := r.judge()
	for deadline := r.now() + casePatience; len(withoutCases(verdicts)) > 0 && r.now() < deadline; {
		r.t.Logf("arranging cases for %q", withoutCases(verdicts))
		r.arrangeCases()
		whole, verdicts = r.judge()
	}
	for _, checker := range withoutCases(verdicts) {
		r.t.Errorf("%s had no cases, so the run proves nothing about it", checker)
	}
	return whole, verdicts
}

func withoutCases(verdicts []history.Verdict) (checkers []string) {
	for _, verdict := range verdicts {
		if verdict.Cases == 0 {
			checkers = append(checkers, verdict.Checker)
		}
	}
	return checkers
}

// arrangeCases has a driver retry, a handover, a bundle, and a lease pass from a job's holder to a waiter and by expiry to another.
func (r *run) arrangeCases() {
	name := fmt.Sprint("arranged-", r.requestID())
	r.retryElsewhere(name + "-gateway")
	r.arrangeJointCases(name + "-joint")
	r.runBriefly(name + "-pausing")
	r.handOverToTheLast(name+"-handed", func() {})
	r.shareSeats(name + "-seats")
	r.leaveOut(name+"-bundle", 500*time.Millisecond)

	job := r.acquire(name, time.Minute, 0)
	job.JobKey = "job"
	tenure := r.expect(history.Done, job)
	r.expect(history.Done, r.under(tenure, history.Write))

	waiter := on(1, r.acquire(name, 500*time.Millisecond, time.Minute))
	granted := r.launch(waiter)
	r.await("the waiter to queue", func() bool {
		return slices.Contains(r.insist(history.Call{Kind: history.Get, Name: name}).Queue, waiter.Request)
	})
	release := r.under(tenure, history.Release)
	release.CompleteJob = true
	r.expect(history.Done, release)
	granted()
	r.expect(history.Done, r.acquire(name, time.Minute, time.Minute))
}
