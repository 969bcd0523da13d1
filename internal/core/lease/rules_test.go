package lease

import (
	"fmt"
	"testing"
	"time"
)

func TestScripts(t *testing.T) {
	first := Countdown{Generation: 1, Length: time.Minute}
	for name, steps := range map[string][]step{
		"one label competes with itself": {
			{try("a", noID), "a1; held"},
			{try("a", noID, id("other")), "held; held"},
		},
		"a release is safe to repeat and spares the successor": {
			{try("a"), "a1; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("b"), "b2; held"},
			{Release{Generation: 1}, "ok; held"},
			{Renew{Generation: 1}, "lost released; held"},
			{Check{Generation: 3}, "lost; held"},
		},
		"a renewal voids an expiry": {
			{try("a"), "a1; held"},
			{Renew{Generation: 1}, "a1; held"},
			{Lapse{first}, "ok; held"},
			{lapseNow{}, "ok; free"},
			{Renew{Generation: 1}, "lost expired; free"},
		},
		"waiters do not prolong a tenure": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{Lapse{first}, "ok; free b"},
		},
		"nobody jumps the queue": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("c", wait), "queued; held b c"},
			{Release{Generation: 1}, "ok; free b c"},
			{try("d"), "held; free b c"},
			{try("c", wait), "queued; free b c"},
			{try("b", wait), "b2; held c"},
			{try("c"), "held; held"},
		},
		"a retry keeps its place on another instance": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("c", wait, noID), "queued; held b c"},
			{Leave{"b", "one"}, "ok; held (b) c"},
			{try("b", wait, via("two")), "queued; held b c"},
			{Leave{"b", "one"}, "ok; held b c"},
			{Leave{"c", "one"}, "ok; held b"},
		},
		"an unclaimed offer passes all of its instance's waiters": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("c", wait), "queued; held b c"},
			{try("d", wait, via("two")), "queued; held b c d"},
			{PassOver{"b", "one"}, "ok; held b c d"},
			{Release{Generation: 1}, "ok; free b c d"},
			{PassOver{"b", "one"}, "ok; free (b) (c) d"},
			{try("d", wait, via("two")), "d2; held (b) (c)"},
			{try("c", wait), "queued; held (b) c"},
			{Sweep{Revision: 5}, "ok; held (b) c"},
			{Sweep{Revision: 6}, "ok; held c"},
		},
		"a replay gets its first answer": {
			{try("a"), "a1; held"},
			{try("a", wait), "a1; held"},
			{try("b"), "held; held"},
			{try("c", id("a")), "id_reused; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("a"), "lost released; free"},
			{try("b", wait), "held; free"},
		},
		"a queued request's id cannot be taken": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("c", id("b")), "id_reused; held b"},
		},
		"a lock delay follows only a tenure that was not released": {
			{try("a", delayed), "a1; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("b", delayed), "b2; held"},
			{lapseNow{}, "ok; delayed"},
			{Release{Generation: 2}, "ok; delayed"},
			{try("c"), "held; delayed"},
			{lapseNow{}, "ok; free"},
		},
		"a revoke waits for the holder's release": {
			{try("a"), "a1; held"},
			{Revoke{Generation: 2}, "lost; held"},
			{Revoke{}, "a1; stopping"},
			{OpenFence{Generation: 1}, "lost revoked; stopping"},
			{try("b"), "held; stopping"},
			{Release{Generation: 1}, "ok; free"},
			{Revoke{}, "ok; free"},
		},
		"a revoke waits no longer than the holder's deadline": {
			{try("a"), "a1; held"},
			{Revoke{}, "a1; stopping"},
			{Lapse{first}, "ok; free"},
		},
		"force skips the wait but not the lock delay": {
			{try("a"), "a1; held"},
			{Revoke{}, "a1; stopping"},
			{Revoke{Generation: 1, Force: true}, "a1; free"},
			{try("b", delayed), "b2; held"},
			{Revoke{Force: true}, "b2; delayed"},
		},
		"a ban empties the holder's places until it is lifted": {
			{try("a"), "a1; held"},
			{try("a", wait, id("again")), "queued; held a"},
			{Revoke{Ban: time.Hour, Force: true}, "a1; free"},
			{try("a", wait, id("again")), "banned; free"},
			{Enable{}, "ok; free"},
			{try("a", id("later")), "a2; held"},
		},
		"disabling keeps the tenure and the queue": {
			{try("a"), "a1; held"},
			{Disable{}, "ok; held"},
			{Renew{Generation: 1}, "a1; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("b"), "disabled; free"},
			{try("c", wait), "queued; free c"},
			{Enable{}, "ok; free c"},
			{try("c", wait), "c2; held"},
		},
		"a job runs until it is completed": {
			{try("a", job("may")), "a1; held"},
			{lapseNow{}, "ok; free"},
			{Release{Generation: 1, CompleteJob: true}, "lost expired; free"},
			{try("b", job("may")), "b2; held"},
			{try("c", job("may"), wait), "queued; held c"},
			{Release{Generation: 2, CompleteJob: true}, "ok; free c"},
			{try("c", job("may"), wait), "job_completed; free"},
			{try("d"), "d3; held"},
			{Release{Generation: 2, CompleteJob: true}, "ok; held"},
			{Release{Generation: 3, CompleteJob: true}, "no_job; held"},
		},
		"a restore ends the tenure and lifts the generation": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{restore{floor: 100}, "ok; free"},
			{Renew{Generation: 1}, "lost revoked; free"},
			{try("c"), "c101; held"},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, newWorld(), steps...) })
	}
}

func TestABanRunsOut(t *testing.T) {
	w := newWorld()
	play(t, w, step{try("a"), "a1; held"}, step{Revoke{Ban: time.Hour, Force: true}, "a1; free"})
	if w.state.Purgeable(w.now, w.now) {
		t.Fatal("a purge would lift the ban")
	}
	w.now = w.now.Add(time.Hour)
	play(t, w, step{try("a", id("later")), "a2; held"})
}

func TestAFullQueueGivesUpVacantPlacesFirst(t *testing.T) {
	w := newWorld()
	commands := []Command{try("holder")}
	for i := range MaxWaiters {
		commands = append(commands, try(fmt.Sprint(i), wait))
	}
	w.commit(commands...)
	if _, outcomes := w.commit(try("late", wait)); outcomes[0].Refusal == nil || outcomes[0].Refusal.Cause != CauseQueueFull {
		t.Fatalf("got %+v, want a full queue", outcomes[0])
	}
	if _, outcomes := w.commit(Leave{"7", "one"}, try("late", wait)); !outcomes[1].Queued || len(w.state.Queue) != MaxWaiters {
		t.Fatalf("got %+v with %d places, want the vacant one taken", outcomes[1], len(w.state.Queue))
	}
}

func TestStoredSilenceCountsOnlyUntilTheNextRenewal(t *testing.T) {
	w := newWorld()
	w.commit(try("a"))
	countdown := w.state.Countdown()
	w.commit(NoteSilence{countdown, 20 * time.Second}, NoteSilence{countdown, 10 * time.Second})
	if got := w.state.StoredSilence(); got != 20*time.Second {
		t.Fatalf("stored silence is %v, want the longest noted", got)
	}
	w.commit(Renew{Generation: 1}, NoteSilence{countdown, 30 * time.Second})
	if got := w.state.StoredSilence(); got != 0 {
		t.Fatalf("stored silence is %v after a renewal", got)
	}
}

func TestOneChangeKeepsEachEventWhole(t *testing.T) {
	value := "new"
	change, _ := newWorld().commit(try("a"), Renew{Generation: 1, Value: &value}, Release{Generation: 1}, try("b"), Disable{})
	var got string
	for _, event := range change.Events {
		state := event.State(change.State)
		got += fmt.Sprintf("%s %s %s %q %t\n", event.Kind, state.Phase, state.Tenure.Holder, state.Tenure.Value, state.Disabled)
	}
	const want = `acquired held a "" false
updated held a "new" false
ended free a "" false
acquired held b "" false
disabled held b "" true
`
	if got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}
