//go:build faults

package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
)

func TestNoJointWriteCommitsAfterTheEndOfItsOtherTenure(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	r.lateJointCommit("write")
	if answer := r.lateJointTransaction("transaction"); answer.Outcome != history.Lost {
		t.Errorf("the transaction got %v %s; want StaleGeneration", &answer, answer.Result)
	}
	r.verify()
}

// The test above runs the same schedules on the true build.
func TestSlowTheJointCheckersCatchPlantedBugs(t *testing.T) {
	t.Parallel()
	const transactions = "internal/service/gateway/transactions.go"
	program := overlay.Build(t, "cmd/leased", []overlay.Patch{
		// A write locks only its own tenure's fence, and so does a user's transaction.
		{File: "internal/store/mongodb/fences.go", Old: "if !seen[tenure] {", New: "if !seen[tenure] && tenure.Name == writes[i].Name {"},
		{File: transactions, Old: "r.tenures.storedFence(", New: "r.tenures[:1].storedFence("},
		{File: transactions, Old: "locked == int64(len(r.tenures))", New: "locked == 1"},
	}, nil)
	r := record(startClusterOf(oneMember(t), program, program))
	r.lateJointCommit("write")
	r.lateJointTransaction("transaction")
	_, verdicts := r.judge()
	for _, checker := range []string{"G14 joint", "G14 gateway"} {
		verdict := verdicts[slices.IndexFunc(verdicts, func(v history.Verdict) bool { return v.Checker == checker })]
		if len(verdict.Violations) == 0 {
			t.Fatalf("%s did not catch the bug", checker)
		}
		t.Logf("%s: %s", checker, verdict.Violations[0])
	}
}

func (r *run) holdTwo(name string) (own, other history.Call) {
	r.t.Helper()
	own = r.expect(history.Done, r.acquire(name+"/own", time.Minute, 0))
	other = r.expect(history.Done, on(1, r.acquire(name+"/other", time.Minute, 0)))
	return jointly(own, other), other
}

// lateJointCommit holds back a joint write's commit until its other tenure has ended and the ledger has been read.
func (r *run) lateJointCommit(name string) {
	r.t.Helper()
	own, other := r.holdTwo(name)
	r.expect(history.Done, r.under(own, history.Write))
	r.disturb("deliver a commit late", 0, func() {
		caught := r.instances[0].link.impose(holdCommitAfter(dataDatabase))
		answer := r.launch(on(0, r.under(own, history.Write)))
		r.await("a commit to hold back", caught)
		r.expect(history.Done, on(1, r.under(other, history.Release)))
		r.expect(history.Done, history.Call{Kind: history.Read, Name: own.Name})
		r.instances[0].link.heal()
		answer()
		r.await("the transaction to be over", func() bool { return r.lingeringTransactions() == 0 })
	})
}

// lateJointTransaction does the same with a user's transaction, after one that commits.
func (r *run) lateJointTransaction(name string) history.Call {
	r.t.Helper()
	own, other := r.holdTwo(name)
	d, err := r.openDriver(own, r.instances[0])
	must(r.t, err)
	defer d.close()
	d.transact(recovery, nil)
	return d.transact(recovery, func() {
		r.expect(history.Done, on(1, r.under(other, history.Release)))
		r.expect(history.Done, history.Call{Kind: history.Read, Name: own.Name})
	})
}

// arrangeJointCases writes under two tenures, by both ways.
func (r *run) arrangeJointCases(name string) {
	own, _ := r.holdTwo(name + "-write")
	r.expect(history.Done, r.under(own, history.Write))
	r.lateJointTransaction(name + "-transaction")
}
