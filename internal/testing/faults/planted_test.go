//go:build faults

package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// Each bug has a schedule that is sure to bring it out, which chance is not within a
// short run. The checkers alone must then find it, and find nothing in the true build.
func TestTheCheckersCatchPlantedBugs(t *testing.T) {
	t.Parallel()
	for _, bug := range []struct {
		name     string
		plant    []overlay.Patch
		schedule func(*run)
		caughtBy []string
	}{
		{
			"a fence update that changes nothing",
			[]overlay.Patch{{File: "internal/store/mongodb/fences.go", Old: `number(locksField, 1)`, New: `number(locksField, 0)`}},
			func(r *run) { r.lateCommit("late", r.instances[0]) },
			[]string{"G3 fenced", "linearizable"},
		},
		{
			"no receipts",
			[]overlay.Patch{{File: "internal/store/mongodb/records.go", Old: "id := key(receipt.Name, receipt.RequestID)", New: "id := key(receipt.Name, bson.NewObjectID().Hex())"}},
			func(r *run) { r.retryAfterLostReply(r.expect(history.Done, r.acquire("retried", time.Minute, 0))) },
			[]string{"G4 idempotent"},
		},
		{
			"an expiry that ignores renewals",
			[]overlay.Patch{{File: "internal/core/lease/tenure.go", Old: "if l.Countdown != c.State.Countdown()", New: "if l.Countdown.Renewals = c.State.Renewals; l.Countdown != c.State.Countdown()"}},
			(*run).renewUnseen,
			[]string{"G6 monotonic"},
		},
		{
			"a user's transaction that does not lock its fence",
			[]overlay.Patch{
				{File: "internal/store/mongodb/sessions.go", Old: `number(locksField, 1)`, New: `number(locksField, 0)`},
				{File: "internal/service/gateway/transactions.go", Old: `Lookup("nModified")`, New: `Lookup("n")`},
			},
			func(r *run) { r.freezeLeader("frozen", nil) },
			[]string{"G3 fenced", "linearizable"},
		},
		{
			"a gateway that does not know a retry",
			[]overlay.Patch{{File: "internal/service/gateway/plain/plain.go", Old: "if write.Retryable {", New: "if false {"}},
			func(r *run) { r.retryElsewhere("retried") },
			[]string{"G4 idempotent", "G12 write retries"},
		},
	} {
		t.Run(bug.name, func(t *testing.T) {
			t.Parallel()
			t.Run("planted", func(t *testing.T) {
				program := overlay.Build(t, "cmd/leased", bug.plant, nil)
				r := record(startClusterOf(oneMember(t), program, program))
				bug.schedule(r)
				_, verdicts := r.judge()
				for _, checker := range bug.caughtBy {
					verdict := verdicts[slices.IndexFunc(verdicts, func(v history.Verdict) bool { return v.Checker == checker })]
					if len(verdict.Violations) == 0 {
						t.Fatalf("%s did not catch the bug", checker)
					}
					t.Logf("%s: %s", checker, verdict.Violations[0])
				}
			})
			t.Run("absent", func(t *testing.T) {
				program := testbed.Build(t, "cmd/leased")
				r := record(startClusterOf(oneMember(t), program, program))
				bug.schedule(r)
				r.verify()
			})
		})
	}
}

// renewUnseen has holders renew through one instance while the other's change stream
// is held back, so that the second tries to expire leases that are alive.
func (r *run) renewUnseen() {
	const ttl = time.Second
	for round := range 4 {
		tenure := r.expect(history.Done, on(1, r.acquire(fmt.Sprint("unseen-", round), ttl, 0)))
		stop := r.keepRenewing(tenure)
		r.await("instance 0 to see the grant", func() bool {
			return slices.ContainsFunc(r.watchers[0].seen(), func(event history.Event) bool { return event.Name == tenure.Name })
		})
		r.disturb("deliver the change stream late", 0, func() {
			r.instances[0].link.impose(holdChanges)
			pause(r.t.Context(), ttl+ttl/2)
			r.instances[0].link.heal()
			r.instances[0].awaitReady()
		})
		stop()
	}
}
