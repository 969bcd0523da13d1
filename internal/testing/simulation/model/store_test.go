package model

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

var (
	renew   = lease.Renew{Generation: 1}
	release = lease.Release{Generation: 1}
)

func TestATransactionReadsOneSnapshotAndTheFirstWriterWins(t *testing.T) {
	onBoth(t, func(r *rig) {
		held := r.hold("a")
		r.wantFailure(r.transact(func(t store.Transaction) error {
			r.readIn(t, "a")
			r.apply("a", renew)
			if seen := r.readIn(t, "a"); seen.Renewals != 0 {
				r.Errorf("the snapshot moved to %+v", seen)
			}
			return t.Save([]*lease.Change{changeOf(held, release)})
		}), store.Conflict)

		renewed := r.read("a")
		r.must(r.transact(func(t store.Transaction) error {
			r.must(t.Save([]*lease.Change{changeOf(renewed, release)}))
			r.wantFailure(r.save(changeOf(renewed, renew)), store.Conflict)
			if seen := r.read("a"); !seen.Current(1) {
				r.Errorf("an open transaction's write shows: %+v", seen)
			}
			return nil
		}))
	})
}

func TestASaveSwapsAllOrNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		a, b := r.hold("a"), r.hold("b")
		r.must(r.save(changeOf(a, renew)))
		// A renewal needs only the revision to stand, and anything else the renewals too.
		r.must(r.save(changeOf(a, renew)))
		r.wantFailure(r.save(changeOf(b, release), changeOf(a, release)), store.Stale)
		if a, b := r.read("a"), r.read("b"); a.Renewals != 2 || !b.Current(1) {
			r.Errorf("got %+v and %+v", a, b)
		}
		r.apply("a", release)
		r.wantFailure(r.save(changeOf(a, renew)), store.Stale)
		r.wantFailure(r.save(changeOf(lease.Unused("a", 0), acquire("late"))), store.Conflict)
	})
}

// MongoDB's store swaps a large group, and leases that it has read, in another way.
func TestALargeSaveSwapsAsASmallOneDoes(t *testing.T) {
	onBoth(t, func(r *rig) {
		var held []lease.State
		for i := range 20 {
			held = append(held, r.hold(string(rune('a'+i))))
		}
		releaseAllAnd := func(more ...*lease.Change) error {
			var changes []*lease.Change
			for _, state := range held {
				changes = append(changes, changeOf(state, release))
			}
			return r.save(append(changes, more...)...)
		}
		r.wantFailure(releaseAllAnd(changeOf(held[0], lease.Disable{})), store.Stale)
		r.wantFailure(r.transact(func(t store.Transaction) error {
			read := r.readIn(t, "a")
			return t.Save([]*lease.Change{changeOf(read, renew), changeOf(read, release)})
		}), store.Stale)

		r.apply("a", renew)
		r.wantFailure(releaseAllAnd(), store.Stale)
		held[0] = r.read("a")
		r.apply("b", lease.Disable{})
		r.wantFailure(releaseAllAnd(), store.Stale)
		held[1] = r.read("b")
		r.must(releaseAllAnd())
		for _, state := range held {
			if after := r.read(state.Name); after.Phase != lease.Free {
				r.Errorf("got %+v", after)
			}
		}
	})
}

func TestReceiptsJobsAndHistoryAreKept(t *testing.T) {
	onBoth(t, func(r *rig) {
		held := r.hold("a")
		waiter := acquire("holder")
		waiter.Wait = true
		r.wantFailure(r.save(changeOf(held, acquire("holder"))), store.Replay)
		r.wantFailure(r.save(changeOf(held, waiter)), store.Replay)

		put := func(id string) error {
			receipt := store.Receipt{Name: "a", Receipt: lease.Receipt{RequestID: id, Digest: []byte("d")}, Response: []byte("answer")}
			return r.transact(func(t store.Transaction) error { return t.PutReceipts([]store.Receipt{receipt}) })
		}
		r.must(errors.Join(put(""), put(""), put("w")))
		r.wantFailure(put("w"), store.Replay)

		completing := writeOf("a", Insert(data, "x"))
		completing[0].Job = &lease.Job{Key: "may", Generation: 1}
		_, err := r.write(completing, 0)
		r.must(err)
		r.apply("a", release)

		facts := map[string]lease.Facts{}
		r.must(r.transact(func(t store.Transaction) error {
			written := store.RequestKey{Name: "a", RequestID: "w"}
			found, err := t.ReadReceipts([]store.RequestKey{written, {Name: "b", RequestID: "w"}})
			if err != nil || len(found) != 1 || string(found[written].Response) != "answer" {
				r.Errorf("got %v, %v", found, err)
			}
			return t.ReadFacts(map[string]lease.Needs{"a": {Receipts: []string{"holder"}, Jobs: []string{"may", "june"}, Past: []int64{1}}}, facts)
		}))
		a := facts["a"]
		june, sought := a.Jobs["june"]
		if a.Receipts["holder"].Generation != 1 || a.Jobs["may"].Generation != 1 || june != nil || !sought || a.Past[1].EndReason != lease.Released {
			r.Errorf("got %+v", a)
		}
		for _, want := range []bool{true, false} {
			if forgotten := r.settle("a", lease.ForgetJob{JobKey: "may"}).Found; forgotten != want {
				r.Errorf("forgotten is %t, want %t", forgotten, want)
			}
		}
	})
}

func TestSchedulesLateReportsAndActionsAreKept(t *testing.T) {
	onBoth(t, func(r *rig) {
		request := acquire("first")
		request.JobKey = "may"
		request.Slot = &lease.Slot{Time: time.Unix(900, 0), Next: time.Unix(1100, 0)}
		r.hold("plain")
		r.settle("a", request)
		r.settle("a", lease.Revoke{Force: true, Ban: time.Hour})
		r.apply("a", acquire("second"), lease.Release{Generation: 2}, lease.Disable{}, lease.Enable{})
		r.settle("a", lease.Release{Generation: 1, Report: &lease.Report{Kind: lease.Stopped}})

		at := r.now()
		if names := r.names(at, store.Scan{JobsOnly: true}); !slices.Equal(names, []string{"a"}) {
			r.Errorf("the jobs are %v", names)
		}
		past, err := r.History(r.Context(), at, "a", math.MaxInt64, 9)
		if err != nil || len(past) != 2 || past[1].Report == nil || past[1].Try != 1 {
			r.Errorf("the history is %+v, %v", past, err)
		}
		below := lease.Position{Generation: math.MaxInt64}
		for _, want := range []lease.ActionKind{lease.ActionEnable, lease.ActionDisable, lease.ActionBan} {
			found, err := r.Actions(r.Context(), at, "a", below, 1)
			if err != nil || len(found) != 1 || found[0].Kind != want {
				r.Fatalf("got %+v, %v; want %s", found, err, want)
			}
			below = found[0].Position
		}
	})
}

func TestAWriteLocksOnePartOfAFenceThatItsTenuresEndDeletes(t *testing.T) {
	onBoth(t, func(r *rig) {
		held := r.hold("a")
		r.must(r.transact(func(t store.Transaction) error {
			_, err := t.Apply(writeOf("a", Insert(data, "first")), 0)
			r.must(err)
			_, err = r.write(writeOf("a", Insert(data, "second")), 0)
			r.wantFailure(err, store.Conflict)
			_, err = r.write(writeOf("a", Insert(data, "second")), 1)
			r.must(err)
			r.wantFailure(r.save(changeOf(held, release)), store.Conflict)
			return nil
		}))
		r.apply("a", release, acquire("next"), lease.OpenFence{Generation: 2})
		_, err := r.write(writeOf("a", Insert(data, "late")), 0)
		r.wantFailure(err, store.Fenced)
	})
}

func TestStatementsGiveResultsAndNameTheirCulprit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.hold("a")
		results, err := r.write(writeOf("a", Push(data, "list", "x", AnyLength), Push(data, "list", "y", 1), Push(data, "list", "z", 1)), 0)
		r.must(err)
		var got []string
		for _, result := range results[0] {
			got = append(got, fmt.Sprint(result.Count, result.Modified, result.UpsertedID.IsZero()))
		}
		if want := []string{"1 0 false", "1 1 true", "0 0 true"}; !slices.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}

		_, err = r.write(slices.Concat(writeOf("a", Insert(data, "x")), writeOf("a", Insert(data, "y"), Insert(data, "list"))), 0)
		r.wantFailure(err, store.Rejected)
		if failed, _ := errors.AsType[*store.Error](err); failed.Code != store.CodeDuplicateKey || *failed.Culprit != (store.Culprit{Write: 1, Statement: 1}) {
			r.Errorf("got %+v", failed)
		}
		_, err = r.write(writeOf("a", Insert(data, "x")), 0)
		r.must(err)

		r.wantFailure(r.Transact(r.Context(), 200*time.Millisecond, func(t store.Transaction) error {
			_, err := t.Apply(writeOf("a", Crawl(data, "x", 2*time.Second)), 0)
			return err
		}), store.Timeout)
	})
}

func TestUnblockKillsAnOrphanAndAnEndingTenuresWrite(t *testing.T) {
	onBoth(t, func(r *rig) {
		held := r.hold("a")
		_, err := r.write(writeOf("a", Insert(data, "x")), 0)
		r.must(err)
		r.wantFailure(r.transact(func(t store.Transaction) error {
			r.must(t.Save([]*lease.Change{changeOf(held, release)}))
			r.await("the orphan to be killed", func() bool {
				r.other.Unblock("")
				return r.save(changeOf(held, renew)) == nil
			})
			return nil
		}), store.Unknown)

		var ended atomic.Pointer[error]
		r.beside(func() {
			_, err := r.write(writeOf("a", Crawl(data, "x", limit/2)), 0)
			ended.Store(&err)
		})
		r.await("the write to be killed", func() bool {
			r.other.Unblock("a")
			return ended.Load() != nil
		})
		r.wantFailure(*ended.Load(), store.Conflict)
	})
}

func TestACommitWithAnUnknownOutcomeMayHaveApplied(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.loseReplies()
		r.wantFailure(r.save(changeOf(lease.Unused("a", 0), acquire("holder"))), store.Unknown)
		if got := r.names(r.now(), store.Scan{}); !slices.Equal(got, []string{"a"}) {
			r.Errorf("got %q", got)
		}
	})
}

func TestADeposedPrimaryCommitsNothingThatItHasAnswered(t *testing.T) {
	onBoth(t, func(r *rig) {
		held := r.hold("a")
		elections := r.Elections()
		r.wantFailure(r.transact(func(t store.Transaction) error {
			r.must(t.Save([]*lease.Change{changeOf(held, release)}))
			r.depose()
			return nil
		}), store.Unknown)
		r.awaitPrimary()
		if state := r.read("a"); !state.Current(1) || r.Elections() != elections+1 {
			r.Errorf("got %+v after %d elections", state, r.Elections()-elections)
		}
	})
}

func (r *rig) names(at store.Time, scan store.Scan) (names []string) {
	r.Helper()
	for state, err := range r.Leases(r.Context(), at, scan) {
		r.must(err)
		names = append(names, state.Name)
	}
	return names
}

func TestReadsAtATimeStandStillAndAPurgeRaisesTheFloor(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.hold("b/held")
		r.apply("b/idle", acquire("first"), release, acquire("second"), lease.Release{Generation: 2})
		r.apply("a", acquire("first"), release)
		before := r.now()
		purged, err := r.Purge(r.Context(), store.Selection{Prefix: "b/"}, 0, func(string) bool { return true })
		if floor := r.read("b/idle").Generation; err != nil || purged != 1 || floor != 3 {
			r.Errorf("purged %d, %v, and the floor is %d", purged, err, floor)
		}
		got := fmt.Sprint(r.names(before, store.Scan{}), r.names(before, store.Scan{After: "a", Selection: store.Selection{Name: "b/idle"}}),
			r.names(before, store.Scan{ActiveOnly: true}), r.names(r.now(), store.Scan{}))
		if want := "[a b/held b/idle] [b/idle] [b/held] [a b/held]"; got != want {
			r.Errorf("got %s, want %s", got, want)
		}
		for below, want := range map[int64]string{math.MaxInt64: "second", 2: "first"} {
			past, err := r.History(r.Context(), r.now(), "b/idle", below, 1)
			if err != nil || len(past) != 1 || past[0].Holder != want {
				r.Errorf("below %d: got %+v, %v", below, past, err)
			}
		}
	})
}

func TestALaggingStreamBringsEveryChangeInOrderOrAGap(t *testing.T) {
	onBoth(t, func(r *rig) {
		from := r.now()
		r.must(r.save(changeOf(lease.Unused("a", 0), acquire("holder")), changeOf(lease.Unused("b", 0), acquire("holder"), release)))
		r.apply("a", renew)
		_, err := r.Purge(r.Context(), store.Selection{Name: "b"}, 0, func(string) bool { return true })
		r.must(err)

		var got []string
		var times []store.Time
		var own, peer bool
		r.must(r.Follow(r.Context(), from, func(notice *store.Notice) bool {
			switch notice.Kind {
			case store.OwnHeartbeat:
				own = true
			case store.PeerHeartbeat:
				peer = notice.Instance == r.other.Instance()
			default:
				got = append(got, fmt.Sprint(notice.State.Name, " ", notice.Kind, notice.FirstEvent, len(notice.Events), notice.State.Renewals))
				times = append(times, notice.Time)
			}
			return len(got) < 4 || !own || !peer
		}))
		if want := []string{"a 0 0 1 0", "b 0 1 2 0", "a 1 0 0 1", "b 2 0 0 0"}; !slices.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}
		if from >= times[0] || times[0] != times[1] || times[1] >= times[2] {
			r.Errorf("from %d the times are %d", from, times)
		}

		r.makeGap()
		if err := r.Follow(r.Context(), from, func(*store.Notice) bool { return true }); !errors.Is(err, store.ErrGap) {
			r.Errorf("got %v, want a gap", err)
		}
	})
}
