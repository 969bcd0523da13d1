//go:build faults

package faults

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/leasedhq/leased/internal/testing/history"
)

// judge finishes the run and gives every checker's verdict.
func (r *run) judge() (*history.History, []history.Verdict) {
	r.t.Helper()
	whole := r.finish()
	linearizable, err := history.Linearize(whole, r.evidence)
	must(r.t, err)
	joint := []history.Verdict{history.JudgeJoint(whole), history.JudgeJointGateway(whole)}
	return whole, slices.Concat(history.Judge(whole), history.JudgeGateway(whole), history.JudgeSeats(whole), joint, history.JudgeHandovers(whole),
		history.JudgeBundles(whole), []history.Verdict{history.JudgePauses(whole), linearizable})
}

// verify judges the run and reports the result.
func (r *run) verify() {
	r.t.Helper()
	r.report(r.judge())
}

// report fails the test for any violation, and keeps the history as evidence.
func (r *run) report(whole *history.History, verdicts []history.Verdict) {
	r.t.Helper()
	for _, verdict := range verdicts {
		const shown = 3
		for _, violation := range verdict.Violations[:min(shown, len(verdict.Violations))] {
			r.t.Errorf("%s (%d violations): %s", verdict.Checker, len(verdict.Violations), violation)
		}
	}
	if r.t.Failed() || *keep {
		encoded, err := json.Marshal(whole)
		must(r.t, err)
		must(r.t, os.WriteFile(filepath.Join(r.evidence, "history.json"), encoded, 0o600))
	}
}
