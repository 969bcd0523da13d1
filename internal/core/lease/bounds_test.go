package lease

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/leasedhq/leased/internal/testing/property"
)

func bounded(atLeast, atMost time.Duration) func(*Acquire) {
	return func(a *Acquire) { a.Limits = &Limits{AtLeast: atLeast, AtMost: atMost} }
}

func TestAnAtLeastOutlastsEveryEnd(t *testing.T) {
	for name, end := range map[string][]step{
		"release":  {{Release{Generation: 1}, "ok; reserved"}},
		"death":    {{lapseNow{}, "ok; delayed"}, {lapseNow{}, "ok; reserved"}},
		"revoke":   {{Revoke{}, "a1; stopping"}, {Release{Generation: 1}, "ok; delayed"}, {lapseNow{}, "ok; reserved"}},
		"restore":  {{restore{}, "ok; reserved"}},
		"disabled": {{Disable{}, "ok; held"}, {Release{Generation: 1}, "ok; reserved"}, {Enable{}, "ok; reserved"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			play(t, w, step{try("a", delayed, bounded(time.Hour, 0)), "a1; held"})
			play(t, w, end...)
			w.now = w.now.Add(time.Hour - 1)
			play(t, w,
				step{try("b"), "held; reserved"},
				step{try("c", wait), "queued; reserved c"},
				step{try("d", wait), "queued; reserved c d"},
				step{handTo("d"), "ok; reserved d c"},
				step{Revoke{}, "ok; reserved d c"},
				step{lapseNow{}, "ok; reserved d c"},
				step{ReachBound{}, "ok; reserved d c"},
			)
			w.now = w.now.Add(1)
			play(t, w, step{ReachBound{}, "ok; free d c"}, step{try("d", wait), "d2; held c"}, step{Release{Generation: 2}, "ok; free c"})
		})
	}
}

func TestAReservedLeaseIsInUse(t *testing.T) {
	w := newWorld()
	w.commit(try("a", bounded(time.Hour, 0)), Release{Generation: 1})
	if w.state.Purgeable(w.now, w.now) {
		t.Error("a purge would lift the at-least")
	}
	play(t, w, step{try("b", func(a *Acquire) { a.Seats = 2 }), "seats_differ; reserved"})
}

func TestForceLiftsAnAtLeastButNoLockDelay(t *testing.T) {
	force := Revoke{Force: true}
	for name, steps := range map[string][]step{
		"held":     {{force, "a1; delayed"}, {lapseNow{}, "ok; free"}},
		"stopping": {{Revoke{}, "a1; stopping"}, {force, "a1; delayed"}, {lapseNow{}, "ok; free"}},
		"delayed":  {{lapseNow{}, "ok; delayed"}, {force, "a1; delayed"}, {lapseNow{}, "ok; free"}},
		"reserved": {{Release{Generation: 1}, "ok; reserved"}, {force, "a1; free"}, {force, "ok; free"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.commit(try("a", delayed, bounded(time.Hour, 0)))
			play(t, w, steps...)
		})
	}
}

func TestAnAtMostEndsATenureThatIsBeingRenewed(t *testing.T) {
	w := newWorld()
	w.commit(try("a", bounded(0, 90*time.Second)), OpenFence{1})
	w.now = w.now.Add(50 * time.Second)
	play(t, w, step{Renew{Generation: 1}, "a1; held"}, step{ReachBound{}, "ok; held"})
	if term := w.state.Tenure.Term(); term != 40*time.Second {
		t.Errorf("with 40 s left, the renewal lasts %v", term)
	}
	w.now = w.now.Add(40 * time.Second)
	change, _ := w.commit(Renew{Generation: 1}, ReachBound{})
	if !change.ClosesFence() || !w.history[1].Overran {
		t.Errorf("the fence is closed: %t; the history has %+v", change.ClosesFence(), w.history[1])
	}
	play(t, w,
		step{Extend{Generation: 1}, "lost expired; stopping"},
		step{lapseNow{}, "ok; free"},
		step{try("plain"), "plain2; held"},
		step{Extend{Generation: 2}, "no_bounds; held"},
	)
}

func TestALateCopyOfAnExtendOnlyRenews(t *testing.T) {
	w := newWorld()
	first := Extend{Generation: 1, Sequence: 1, Limits: Limits{AtMost: time.Second}}
	second := Extend{Generation: 1, Sequence: 2, Limits: Limits{AtLeast: time.Hour, AtMost: time.Hour}}
	w.commit(try("a", bounded(0, time.Minute)), second)
	setAt := w.now
	w.now = w.now.Add(time.Second)
	w.commit(first, second)
	if bounds := w.state.Tenure.Bounds; bounds.AtMost != time.Hour || bounds.SetAt != setAt || w.state.Tenure.RenewedAt != w.now {
		t.Errorf("the bounds are %+v, renewed at %v", bounds, w.state.Tenure.RenewedAt)
	}
}

// TestBoundsHoldHoweverLittleAnInstanceHasSeen keeps the true times apart from the rules. Each command
// goes through an instance that may have missed some of the bounds' age.
func TestBoundsHoldHoweverLittleAnInstanceHasSeen(t *testing.T) {
	lengths := rapid.SampledFrom([]time.Duration{time.Second, 20 * time.Second, 70 * time.Second, 3 * time.Minute})
	property.Check(t, func(t *rapid.T) {
		w := newWorld()
		var promisedUntil, atLeastUntil, atMostUntil time.Time
		for turn := range 100 {
			w.now = w.now.Add(time.Duration(rapid.IntRange(0, 25).Draw(t, "seconds")) * time.Second)
			w.unseen = rapid.SampledFrom([]time.Duration{0, 0, 15 * time.Second, time.Hour}).Draw(t, "unseen")
			atMost := lengths.Draw(t, "at most")
			limits := Limits{AtLeast: min(lengths.Draw(t, "at least"), atMost), AtMost: atMost}
			before := w.state
			commands := []Command{
				try(fmt.Sprint(turn), bounded(limits.AtLeast, limits.AtMost)), Renew{Generation: before.Generation}, ReachBound{},
				Extend{Generation: before.Generation, Limits: limits}, Release{Generation: max(before.Generation, 1)}, Revoke{},
			}
			if w.now.Sub(before.Tenure.RenewedAt) >= before.Countdown().Length {
				commands = append(commands, lapseNow{}, lapseNow{})
			}
			command := rapid.SampledFrom(commands).Draw(t, "command")
			_, outcomes := w.commit(command)

			if w.state.Generation > before.Generation && (w.now.Before(promisedUntil) || w.now.Before(atLeastUntil)) {
				t.Fatalf("granted at %v, despite a promise until %v and an at-least until %v", w.now, promisedUntil, atLeastUntil)
			}
			if w.state.Tenure.Overran && !before.Tenure.Overran && w.now.Before(atMostUntil) {
				t.Fatalf("overran at %v, before %v", w.now, atMostUntil)
			}
			if w.state.BoundsID() != before.BoundsID() {
				atLeastUntil = w.now.Add(limits.AtLeast)
				atMostUntil = w.now.Add(limits.AtMost)
			}
			switch command.(type) {
			case Release:
				promisedUntil = time.Time{}
			case Acquire, Renew, Extend:
				until := w.now.Add(outcomes[0].Tenure.Term())
				if w.unseen == 0 && until.After(w.now) && until.After(atMostUntil) {
					t.Fatalf("promised until %v, past the at-most at %v", until, atMostUntil)
				}
				if outcomes[0].Refusal == nil && until.After(promisedUntil) {
					promisedUntil = until
				}
			case ReachBound:
				if w.unseen == 0 && w.state.Phase == Held && !w.now.Before(atMostUntil) {
					t.Fatalf("still held at %v, past %v", w.now, atMostUntil)
				}
			}
		}
	})
}
