package lease

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const bundleOne, bundleTwo = BundleMark + "one", BundleMark + "two"

// liveBundles lets the rules read bundles. One that it lacks has ended.
type liveBundles map[string]bool

func (b liveBundles) Begin(name string) *Change {
	state := Unused(name, 0)
	if b[name] {
		state.Phase = Held
	}
	return Begin(state, Setting{})
}

func (liveBundles) SeatTaken(string, int32) bool { return false }

// unreadBundles is a transaction that has read nothing else.
type unreadBundles struct{ liveBundles }

func (unreadBundles) Begin(string) *Change { return nil }

func join(generation int64, bundle string) Join {
	return Join{Renew: Renew{Generation: generation}, Bundle: bundle, TTL: time.Minute}
}

// bundledWorld has generation 1 in a bundle that lasts.
func bundledWorld(t *testing.T, options ...func(*Acquire)) *world {
	t.Helper()
	w := newWorld()
	w.bundles[bundleOne] = true
	play(t, w, step{try("a", options...), "a1; held"}, step{join(1, bundleOne), "a1; held"})
	return w
}

func TestATenureLapsesOnlyOnceItsBundleHasEnded(t *testing.T) {
	w := bundledWorld(t, delayed)
	play(t, w, step{lapseNow{}, "ok; held"})

	unread := Begin(w.state, Setting{Others: unreadBundles{}})
	unread.Apply(lapseNow{})
	if !unread.Void() || unread.Writes() {
		t.Errorf("a lapse that has not read the bundle gave %+v", unread)
	}

	w.bundles[bundleOne] = false
	before := w.state.Countdown()
	play(t, w, step{Renew{Generation: 1}, "a1; held"}, step{Lapse{before}, "ok; held"}, step{lapseNow{}, "ok; delayed"})
	w.bundles[bundleOne] = true
	play(t, w, step{lapseNow{}, "ok; free"}, step{join(1, bundleOne), "lost expired; free"})
}

func TestADroppedTenureGetsACountdownOfItsOwn(t *testing.T) {
	w := bundledWorld(t)
	before := w.state.Countdown()
	play(t, w,
		step{Drop{2, bundleOne}, "ok; held"}, step{Drop{1, bundleTwo}, "ok; held"}, step{lapseNow{}, "ok; held"},
		step{Drop{1, bundleOne}, "ok; held"}, step{Lapse{before}, "ok; held"}, step{lapseNow{}, "ok; free"})
}

func TestARevokedTenureKeepsItsSuccessorWaitingForTheBundle(t *testing.T) {
	w := bundledWorld(t)
	play(t, w,
		step{Revoke{}, "a1; stopping"}, step{join(1, bundleOne), "lost revoked; stopping"}, step{lapseNow{}, "ok; stopping"},
		step{Drop{1, bundleOne}, "ok; stopping"}, step{lapseNow{}, "ok; free"})
	play(t, bundledWorld(t), step{Revoke{}, "a1; stopping"}, step{Release{Generation: 1}, "ok; free"})
}

func TestASuccessorDoesNotInheritTheBundle(t *testing.T) {
	play(t, bundledWorld(t), step{Release{Generation: 1}, "ok; free"}, step{try("b"), "b2; held"}, step{lapseNow{}, "ok; free"})
	play(t, bundledWorld(t), step{try("a", id(RequestKey("a", "restarted"))), "a2; held"}, step{lapseNow{}, "ok; free"})
}

func TestATenureWithOtherTermsIsRenewedButStaysOut(t *testing.T) {
	for _, option := range []func(*Acquire){
		func(a *Acquire) { a.TTL = time.Hour },
		func(a *Acquire) { a.Limits = &Limits{AtMost: time.Hour} },
	} {
		w := bundledWorld(t, option)
		if w.state.Renewals != 1 || w.state.InBundle() != "" {
			t.Errorf("got %+v", w.state)
		}
	}
}

func TestAJoinIsNeededForWhateverTheBundleCannotDo(t *testing.T) {
	w := bundledWorld(t)
	valued := join(1, bundleOne)
	valued.Value = new("address")
	if !join(1, bundleOne).Needless(&w.state) {
		t.Error("a member needs a Join")
	}
	for _, needed := range []Join{join(2, bundleOne), join(1, bundleTwo), valued} {
		if needed.Needless(&w.state) {
			t.Errorf("%+v is needless", needed)
		}
	}
	w.commit(valued)
	if !valued.Needless(&w.state) {
		t.Error("a value that is stored needs a Join")
	}
	w.commit(try("b", wait), handTo("b"))
	if valued.Needless(&w.state) {
		t.Error("the holder is not told of a handover")
	}
}

func TestABundleIsRenewedByItsOwnerUntilItLapses(t *testing.T) {
	w := newWorld()
	w.state = Unused(bundleOne, 0)
	own := RenewBundle{Principal: "red", TTL: time.Minute}
	play(t, w, step{own, "lost; free"}, step{OpenBundle(own), "ok; held"})
	before := w.state.Countdown()
	play(t, w,
		step{RenewBundle{Principal: "blue", TTL: time.Minute}, "lost; held"}, step{RenewBundle{Principal: "red", TTL: time.Hour}, "lost; held"},
		step{own, "ok; held"}, step{Lapse{before}, "ok; held"})
	end, _ := w.commit(lapseNow{})
	if !end.EndsBundle() || len(end.Events)+len(end.Ended) > 0 {
		t.Errorf("the end is %+v", end)
	}
	play(t, w, step{own, "lost; free"})
}

// checkBundles is a part of TestAnyCommandsKeepTheRules.
func checkBundles(t *rapid.T, change *Change, commands []Command, bundles liveBundles) {
	before, after := &change.Before, &change.State
	bundle := after.InBundle()
	sameTenure := before.Generation == after.Generation
	if sameTenure && bundle != before.InBundle() && after.Countdown() == before.Countdown() {
		t.Fatalf("the bundle went from %q to %q, and the countdown went on", before.InBundle(), bundle)
	}
	asked := slices.Contains(commands, Command(join(after.Generation, bundle)))
	stayed := sameTenure && bundle == before.InBundle()
	if bundle != "" && (!asked && !stayed || after.Tenure.Bounds != nil) {
		t.Fatalf("%+v has no place in a bundle", after)
	}
	if after.Countdown().Length == 0 {
		return
	}
	lapse := Begin(*after, change.Setting)
	lapse.Apply(lapseNow{})
	if lapse.Writes() == bundles[bundle] {
		t.Fatalf("a lapse of %+v gave %+v, while the bundles are %v", after, lapse.State, bundles)
	}
}
