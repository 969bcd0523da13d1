package instance

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// writing is a script with two fenced leases, "a" and "b".
func writing(t *testing.T) *script {
	s := newScript(t)
	s.hold("a", time.Hour, true)
	s.hold("b", time.Hour, true)
	return s
}

var duplicate = Verdict{Blamed: true, Refusal: &lease.Refusal{Cause: lease.CauseDuplicateKey}}

func TestATenuresFirstWriteOpensItsFence(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	s.write("first", "job", "")
	s.commit()
	s.finishWrites(nil)
	s.want("shared job OpenFence", "shared first", "first: done")
	s.write("second", "job", "")
	s.want("shared second")
}

func TestAMissingFenceSendsTheWriteToTheLease(t *testing.T) {
	s := writing(t)
	s.elsewhere("a", lease.Revoke{})
	s.write("late", "a", "id")
	s.finishWrites(failure(store.Fenced))
	s.commit()
	s.want("shared late", "shared a OpenFence", "shared late(refusal)")
	s.finishWrites(nil)
	s.want("late: stale_generation")
}

func TestARefusalIsCommittedBeforeItIsAnswered(t *testing.T) {
	s := writing(t)
	s.write("bad", "a", "id")
	s.finishWrites(failure(store.Rejected), duplicate)
	s.write("neighbour", "b", "")
	s.want("shared bad", "isolated bad(refusal)", "shared neighbour")
	s.finishWrites(nil)
	s.want("bad: duplicate_key")
}

func TestARefusalFromAnEarlierPrimaryIsWithdrawn(t *testing.T) {
	s := writing(t)
	s.write("bad", "a", "id")
	s.finishWrites(failure(store.Rejected), duplicate)
	s.finishWrites(failure(store.Stale))
	s.want("shared bad", "isolated bad(refusal)", "isolated bad")
}

func TestAWriteThatFailedAfterANeighbourRunsAgainFirst(t *testing.T) {
	s := writing(t)
	s.write("running", "b", "")
	s.write("first", "a", "")
	s.write("second", "a", "")
	s.finishWrites(nil)
	s.want("shared running", "running: done", "shared first, second")
	s.finishWrites(failure(store.Rejected), Verdict{}, Verdict{Blamed: true})
	s.finishWrites(nil)
	s.want("isolated first", "first: done", "isolated second")
}

func TestASlowWriteGetsItsFullTimeBesideItsLeasesOthers(t *testing.T) {
	s := writing(t)
	s.write("slow", "a", "")
	s.finishWrites(failure(store.Timeout))
	s.write("quick", "a", "")
	s.want("shared slow", "isolated slow", "isolated quick")
	if limit := s.writes[0].Limit; limit != writeTime {
		t.Fatalf("its limit is %v", limit)
	}
	s.finishWrites(failure(store.Timeout))
	s.finishWrites(nil)
	s.finishWrites(nil)
	s.want("quick: done", "isolated slow(refusal)", "slow: write_timeout")
}

func TestAGroupThatCommitsSlowlyIsolatesItsLease(t *testing.T) {
	s := writing(t)
	s.write("first", "a", "")
	s.step(WritesDone{Group: s.writes[0], Verdicts: make([]Verdict, 1), Took: groupTime - time.Millisecond})
	s.write("second", "a", "")
	s.want("shared first", "first: done", "isolated second")
}

func TestEachWaitingWriteIsToldTheTrueCause(t *testing.T) {
	s := writing(t)
	s.write("blocked", "a", "id")
	s.write("running", "a", "")
	s.finishWrites(failure(store.Conflict))
	s.wait(10 * time.Millisecond)
	s.want("shared blocked", `unblock ""`, "isolated running, blocked")
	s.write("behind", "a", "")
	s.wait(writeTime)
	s.want("behind: too many writes ahead of this one")

	s.finishWrites(failure(store.Conflict))
	s.wait(50 * time.Millisecond)
	s.finishWrites(nil)
	s.want(`unblock ""`, "running: too many writes ahead of this one", "isolated blocked(refusal)", "blocked: write_timeout")
}

func TestALeaseInTroubleHasABoundedBacklog(t *testing.T) {
	s := writing(t)
	s.write("bad", "a", "id")
	s.finishWrites(failure(store.Rejected), duplicate)
	s.write("neighbour", "b", "")
	s.want("shared bad", "isolated bad(refusal)", "shared neighbour")
	for range maxBacklog {
		s.write("waiting", "a", "")
		s.write("waiting", "b", "")
	}
	s.write("one more", "a", "")
	s.write("one more of the neighbour", "b", "")
	s.want("one more: too many writes waiting behind this lease's failing, blocked or slow ones")
}

func TestCopiesOfARequestRunOneAfterAnother(t *testing.T) {
	s := writing(t)
	first := s.write("first", "a", "id")
	s.write("second", "a", "id")
	s.step(AbandonWrite{first})
	s.want("shared first")
	s.finishWrites(nil)
	s.want("shared second")
	s.finishWrites(failure(store.Replay))
	if !s.writes[0].ReadReceipts {
		t.Fatal("the receipt is not looked for")
	}
	s.finishWrites(nil)
	s.want("shared second", "second: done")
	if len(s.machine.copies) > 0 {
		t.Errorf("left are %v", s.machine.copies)
	}
}

func TestATimeoutWithoutContactIsNotTheWritesFault(t *testing.T) {
	s := writing(t)
	s.write("write", "a", "")
	s.beating = nil
	s.wait(lostAfter)
	s.finishWrites(failure(store.Timeout))
	s.want("shared write", "write: failed")
}
