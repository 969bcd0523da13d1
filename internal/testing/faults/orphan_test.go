//go:build faults

package faults

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/leasedhq/leased/internal/testing/history"
)

const (
	shortTTL = 2 * time.Second
	// isolation is how long G10 lets one instance delay the callers of another.
	isolation = 3 * time.Second
)

func TestAHeldBackCommitNeverLandsAfterTheSuccessorsGrant(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	if before, after := r.lateCommit("late", nil); before != after {
		t.Errorf("the successor read %d writes, and then there were %d", before, after)
	}
	r.verify()
}

func TestAFrozenInstancesCommitNeverLandsAfterTheSuccessorsGrant(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	if before, after := r.lateCommit("frozen", r.instances[0]); before != after {
		t.Errorf("the successor read %d writes, and then there were %d", before, after)
	}
	r.verify()
}

// strandWrite leaves a write of instance 0 in an open transaction, with its commit
// in the network, and stops renewing its tenure. It returns a wait for the answer.
func (r *run) strandWrite(name string) (answer func() history.Call) {
	r.t.Helper()
	tenure := r.expect(history.Done, on(1, r.acquire(name, shortTTL, 0)))
	stop := r.keepRenewing(tenure)
	defer stop()
	caught := r.instances[0].link.impose(holdCommitAfter(dataDatabase))
	answer = r.launch(on(0, r.under(tenure, history.Write)))
	r.await("a commit to hold back", caught)
	return answer
}

// lateCommit lets a stranded write's tenure lapse, and delivers the commit once the
// successor has read the data. It returns the writes that were stored before and after.
func (r *run) lateCommit(name string, frozen *instance) (before, after int) {
	read := history.Call{Kind: history.Read, Name: name}
	r.disturb("deliver a commit late", 0, func() {
		answer := r.strandWrite(name)
		if frozen != nil {
			frozen.Freeze()
		}
		took := r.stopwatch()
		r.expect(history.Done, on(1, r.acquire(name, time.Minute, recovery)))
		took("the successor's wait", shortTTL+isolation)
		before = r.expect(history.Done, read).Count

		r.instances[0].link.heal()
		r.await("the transaction to be over", func() bool { return r.lingeringTransactions() == 0 })
		if frozen != nil {
			frozen.Thaw()
		}
		answer()
		after = r.expect(history.Done, read).Count
	})
	return before, after
}

// lingeringTransactions counts those that have been open for a second.
func (r *run) lingeringTransactions() int {
	admin := r.client.Database("admin", options.Database().SetReadConcern(readconcern.Local()))
	cursor, err := admin.Aggregate(r.t.Context(), bson.A{
		bson.M{"$currentOp": bson.M{"idleSessions": true, "allUsers": true}},
		bson.M{"$match": bson.M{"transaction.timeOpenMicros": bson.M{"$gt": time.Second.Microseconds()}}},
	})
	must(r.t, err)
	var open []bson.Raw
	must(r.t, cursor.All(r.t.Context(), &open))
	return len(open)
}

// Left alone, MongoDB keeps a dead client's transaction, and its locks, for over a minute.
func TestOrphanedTransactionsEndWithinThreeSeconds(t *testing.T) {
	t.Parallel()
	for kind, name := range map[history.Kind]string{history.Renew: "on a lease", history.Write: "on data"} {
		t.Run(name, func(t *testing.T) {
			r := record(startCluster(oneMember(t)))
			tenure := r.expect(history.Done, r.acquire("orphaned", time.Minute, 0))
			r.expect(history.Done, r.under(tenure, history.Write))
			r.disturb("kill an instance in mid-transaction", 0, func() {
				caught := r.instances[0].link.impose(holdCommitAfter(tenure.Name))
				answer := r.launch(r.under(tenure, kind))
				r.await("a commit to hold back", caught)
				r.instances[0].Kill()
				answer()

				took := r.stopwatch()
				r.expect(history.Done, on(1, r.under(tenure, kind)))
				took("the same call to another instance", isolation)
				r.instances[0].link.heal()
				r.instances[0].start()
			})
			r.verify()
		})
	}
}

func TestWithoutKillSessionsTheServiceWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	d := oneMember(t)
	const unauthorized = 13
	d.administer("configureFailPoint", "failCommand", "mode", "alwaysOn",
		"data", bson.M{"failCommands": bson.A{"killSessions"}, "errorCode": unauthorized})
	r := record(startCluster(d))

	r.disturb("deliver a commit late", history.Everything, func() {
		written := r.strandWrite("blocked")
		r.instances[0].Freeze()
		granted := r.launch(on(1, r.acquire("blocked", time.Minute, recovery)))
		r.await("a log line about killSessions", func() bool {
			return strings.Contains(r.instances[1].output()+r.instances[2].output(), "killSessions")
		})
		if open := r.lingeringTransactions(); open == 0 {
			t.Error("the transaction has ended, though nothing could end it")
		}
		r.expect(history.Done, on(1, r.acquire("unrelated", time.Minute, 0)))

		// The commit is still within its tenure, whose end could not be committed.
		delivered := r.now()
		r.instances[0].link.heal()
		r.instances[0].Thaw()
		written()
		successor := granted()
		if successor.Outcome == history.Unknown {
			successor = r.insist(successor)
		}
		if successor.Outcome != history.Done || successor.Answered < delivered {
			t.Errorf("the successor got %v; want a grant after the commit's delivery at %v", &successor, delivered)
		}
		r.expect(history.Done, history.Call{Kind: history.Read, Name: "blocked"})
	})
	r.verify()
}
