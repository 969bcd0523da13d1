package lease

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func handTo(holder string) Handover {
	return Handover{To: holder, Grace: time.Second, By: "operator", RenewAfter: func(ttl time.Duration) time.Duration { return ttl / 6 }}
}

// enforceNow is an instance's Enforce of whatever request the tenure has.
type enforceNow struct{ instance string }

func (e enforceNow) apply(c *Change) Outcome {
	if request := c.State.StopRequest(); request != nil {
		return Enforce{Request: request.Position, Instance: e.instance}.apply(c)
	}
	return Outcome{}
}

// contested is a lease that "a" holds while "b", "c" and "d" wait.
func contested(t *testing.T) *world {
	w := newWorld()
	play(t, w,
		step{try("a", nonce("x")), "a1; held"},
		step{try("b", wait), "queued; held b"},
		step{try("c", wait), "queued; held b c"},
		step{try("d", wait, nonce("x")), "queued; held b c d"},
	)
	return w
}

func TestHandoverScripts(t *testing.T) {
	x, y := nonce("x"), nonce("y")
	for name, script := range map[string]struct {
		steps []step
		// asked is whom the holder is asked to make way for at the end.
		asked string
	}{
		"the chosen waiter is next, and the others keep their order": {steps: []step{
			{handTo("d"), "ok; held d b c"},
			{OpenFence{1}, "a1; held d b c"},
			{Release{Generation: 1}, "ok; free d b c"},
			{try("a", id("again"), wait), "queued; free d b c a"},
			{try("b", wait), "queued; free d b c a"},
			{try("d", wait, x), "d2; held b c a"},
		}},
		"a holder that does not stop is revoked, and still waited for": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{enforceNow{"two"}, "ok; held c b d"},
			{enforceNow{"one"}, "a1; stopping c b d"},
			{try("c", wait), "queued; stopping c b d"},
			{Release{Generation: 1}, "ok; free c b d"},
		}},
		"a holder that dies makes way too": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{lapseNow{}, "ok; free c b d"},
			{try("c", wait), "c2; held b d"},
		}},
		"only a waiter that is present can be chosen": {steps: []step{
			{handTo("a"), "no_such_waiter; held b c d"},
			{handTo("z"), "no_such_waiter; held b c d"},
			{Leave{"c", "one"}, "ok; held b (c) d"},
			{handTo("c"), "no_such_waiter; held b (c) d"},
		}},
		"a waiter can have the holder's label": {asked: "a", steps: []step{
			{try("a", id("other"), wait), "queued; held b c d a"},
			{handTo("a"), "ok; held a b c d"},
		}},
		"nobody is revoked for a waiter that is away, until it is back": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{Leave{"c", "one"}, "ok; held (c) b d"},
			{enforceNow{"one"}, "ok; held (c) b d"},
			{try("c", wait, via("two")), "queued; held c b d"},
			{enforceNow{"two"}, "a1; stopping c b d"},
		}},
		"a waiter that gives up withdraws the request": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{try("c"), "held; held b d"},
		}},
		"a place that is swept withdraws the request": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{Leave{"c", "one"}, "ok; held (c) b d"},
			{Sweep{Revision: 99}, "ok; held b d"},
		}},
		"a second handover replaces the first": {asked: "d", steps: []step{
			{handTo("c"), "ok; held c b d"},
			{handTo("d"), "ok; held d c b"},
			{Enforce{Request: Position{Generation: 1, Number: 5 * actionsPerRevision}, Instance: "one"}, "ok; held d c b"},
			{try("c"), "held; held d b"},
		}},
		"a lease without a holder only has its queue changed": {steps: []step{
			{Revoke{}, "a1; stopping b c d"},
			{handTo("c"), "ok; stopping c b d"},
			{lapseNow{}, "ok; free c b d"},
			{handTo("d"), "ok; free d c b"},
			{try("d", wait, x), "d2; held c b"},
		}},
		"disabling withdraws the request, and refuses another": {steps: []step{
			{handTo("c"), "ok; held c b d"},
			{Disable{}, "ok; held c b d"},
			{handTo("d"), "disabled; held c b d"},
			{Enable{}, "ok; held c b d"},
		}},
		"another generation is left alone": {steps: []step{
			{Handover{To: "c", Generation: 2}, "lost; held b c d"},
		}},
		"the request follows a restart of the holder and of the waiter": {asked: "d", steps: []step{
			{handTo("d"), "ok; held d b c"},
			{try("a", y), "a2; held d b c"},
			{try("d", wait, y), "queued; held d b c"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := contested(t)
			play(t, w, script.steps...)
			asked := ""
			if request := w.state.StopRequest(); request != nil {
				asked = request.To
			}
			if asked != script.asked {
				t.Errorf("the holder is asked to make way for %q, want %q", asked, script.asked)
			}
		})
	}
}

func TestAHandoverIsRecordedOnceAndRenewalsStayPlain(t *testing.T) {
	w := contested(t)
	change, _ := w.commit(handTo("c"))
	if len(change.Actions) != 1 || change.Actions[0].Kind != ActionHandover || change.Actions[0].Holder != "c" {
		t.Errorf("recorded %+v", change.Actions)
	}
	if repeated, _ := w.commit(handTo("c")); repeated.Writes() {
		t.Errorf("the repeated call made the change %+v", repeated)
	}
	renewal, outcomes := w.commit(Renew{Generation: 1})
	if request := outcomes[0].Tenure.StopRequest; renewal.Revised || request == nil || request.Notice != 10*time.Second {
		t.Errorf("the renewal revised the lease (%t), and was told %+v", renewal.Revised, request)
	}
}

func TestAHandoverUsesATryAndSkipsTheBackoff(t *testing.T) {
	tonight := slot(-1, 2, time.Hour)
	play(t, newWorld(),
		step{try("a", tonight), "a1; held"},
		step{try("b", tonight, wait), "queued; held b"},
		step{try("c", tonight, wait), "queued; held b c"},
		step{handTo("c"), "ok; held c b"},
		step{Release{Generation: 1}, "ok; free c b"},
		step{try("c", tonight, wait), "c2; held b"},
		step{handTo("b"), "slot_exhausted; held b"},
	)
}

// checkHandovers holds for any change. Queues are compared only if it is of one command.
func checkHandovers(t *rapid.T, change *Change, commands []Command, outcomes []Outcome) {
	state := &change.State
	if request := state.StopRequest(); request != nil {
		if state.Disabled || len(state.Queue) == 0 || state.Queue[0].Key != request.Key || state.Queue[0].Holder != request.To {
			t.Fatalf("the holder is asked to stop for %+v, which cannot be next in %+v", request, state)
		}
	}
	handover, ok := commands[0].(Handover)
	if !ok || len(commands) > 1 {
		return
	}
	if outcomes[0].Refusal != nil {
		if change.Writes() {
			t.Fatalf("a refused handover changed the lease to %+v", state)
		}
		return
	}
	chosen := state.Queue[0]
	others := slices.DeleteFunc(slices.Clone(change.Before.Queue), func(waiter Waiter) bool { return waiter.Key == chosen.Key })
	inOrder := slices.EqualFunc(others, state.Queue[1:], func(a, b Waiter) bool { return a.Key == b.Key })
	if chosen.Holder != handover.To || !chosen.Present() || !inOrder || state.Phase != change.Before.Phase {
		t.Fatalf("a handover to %s changed %+v to %+v", handover.To, change.Before, state)
	}
}
