package lease

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/leasedhq/leased/internal/testing/property"
)

// hour counts from a new world's time.
func hour(number int) time.Time { return time.Unix(1000, 0).Add(time.Duration(number) * time.Hour) }

// slot asks for an hourly slot.
func slot(number int, tries int32, backoff time.Duration) func(*Acquire) {
	return func(a *Acquire) {
		a.JobKey = fmt.Sprint("h", number)
		a.Slot = &Slot{Time: hour(number), Next: hour(number + 1), Slack: time.Minute, MaxTries: tries, Backoff: backoff}
	}
}

func at(number int) func(*Acquire) { return slot(number, 0, 0) }

func complete(generation int64) Release { return Release{Generation: generation, CompleteJob: true} }

func TestSlotScripts(t *testing.T) {
	twice := slot(0, 2, 0)
	day := func(a *Acquire) {
		a.JobKey = "day"
		a.Slot = &Slot{Time: hour(-12), Next: hour(12)}
	}
	for name, steps := range map[string][]step{
		"a waiting slot is superseded, and a plain key is not": {
			{try("a", at(-1)), "a1; held"},
			{try("b", at(-2), wait), "queued; held b"},
			{complete(1), "ok; free b"},
			{try("b", at(-2), wait), "slot_superseded; free"},
			{try("c", job("h-2")), "c2; held"},
		},
		"a later slot that failed supersedes nothing, and each has its own tries": {
			{try("a", slot(0, 1, 0)), "a1; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("b", slot(-1, 1, 0)), "b2; held"},
			{Release{Generation: 2}, "ok; free"},
			{try("c", slot(0, 1, 0)), "slot_exhausted; free"},
		},
		"a day is not superseded by one of its hours": {
			{try("a", at(-1)), "a1; held"},
			{complete(1), "ok; free"},
			{try("b", day), "b2; held"},
			{complete(2), "ok; free"},
			{try("c", at(-2)), "slot_superseded; free"},
		},
		"a crash is a try, and the last one is waited for": {
			{try("a", twice), "a1; held"},
			{lapseNow{}, "ok; free"},
			{try("b", twice), "b2; held"},
			{try("b", twice), "b2; held"},
			{try("c", twice, wait), "queued; held c"},
			{Release{Generation: 2}, "ok; free c"},
			{try("c", twice, wait), "slot_exhausted; free"},
			{ForgetJob{JobKey: "h0"}, "ok; free"},
			{try("d", twice), "d3; held"},
		},
		"a takeover is a try": {
			{try("a", twice, id(RequestKey("a", "x"))), "a1; held"},
			{try("a", twice, id(RequestKey("a", "y"))), "a2; held"},
			{try("a", twice, id(RequestKey("a", "z"))), "slot_exhausted; held"},
		},
		"forgetting a slot lets it run, but not those before it": {
			{try("a", at(0)), "a1; held"},
			{complete(1), "ok; free"},
			{try("b", at(0)), "job_completed; free"},
			{ForgetJob{JobKey: "h0"}, "ok; free"},
			{try("c", at(-1)), "slot_superseded; free"},
			{try("d", at(0)), "d2; held"},
		},
		"a retired job stays retired when its try ends": {
			{try("a", at(0)), "a1; held"},
			{RetireJob{}, "ok; held"},
			{complete(1), "ok; free"},
			{try("b", at(-1)), "b2; held"},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, newWorld(), steps...) })
	}
}

func TestASlotMayBeOnlyALittleAhead(t *testing.T) {
	for interval, lead := range map[time.Duration]time.Duration{time.Hour: time.Minute, 2 * time.Second: time.Second} {
		w := newWorld()
		ahead := func(by time.Duration) func(*Acquire) {
			return func(a *Acquire) {
				a.JobKey = "key"
				a.Slot = &Slot{Time: w.now.Add(by), Next: w.now.Add(by + interval)}
			}
		}
		play(t, w, step{try("a", ahead(lead+time.Millisecond)), "slot_ahead; free"}, step{try("b", ahead(lead)), "b1; held"})
	}
}

func TestBackoffDoublesUpToAnHour(t *testing.T) {
	w := newWorld()
	request := try("a", noID, slot(0, 0, 20*time.Minute))
	for i, want := range []time.Duration{20 * time.Minute, 40 * time.Minute, time.Hour, time.Hour} {
		_, outcomes := w.commit(request, lapseNow{}, request)
		if refusal := outcomes[2].Refusal; refusal == nil || refusal.Cause != CauseBackoff || refusal.Tries != int32(i+1) || refusal.TimeLeft != want {
			t.Fatalf("after try %d: %+v", i+1, refusal)
		}
		w.now = w.now.Add(want)
	}
}

func TestASlotIsRefusedOnceItsTriesCannotBeCounted(t *testing.T) {
	w := newWorld()
	for number := -maxOpenSlots; number <= 0; number++ {
		w.commit(try("a", noID, slot(number, 1, 0)), lapseNow{})
	}
	play(t, w,
		step{try("b", slot(-maxOpenSlots, 1, 0)), "slot_superseded; free"},
		step{try("c", slot(1-maxOpenSlots, 1, 0)), "slot_exhausted; free"})
}

func TestWhenAJobIsOverdue(t *testing.T) {
	w := newWorld()
	w.now = hour(0).Add(30 * time.Minute)
	want := func(why string, due time.Time) {
		t.Helper()
		if schedule := w.state.Schedule; schedule.Overdue(due.Add(time.Minute)) || !schedule.Overdue(due.Add(time.Minute+1)) {
			t.Fatalf("%s: overdue at %v, want a minute after %v", why, schedule.OverdueAt(), due)
		}
	}
	w.commit(try("a", at(0)))
	want("the first try has the whole slack", w.now)
	w.commit(complete(1))
	want("a success lasts until the next slot", hour(1))
	w.now = hour(3)
	w.commit(try("b", at(3)), Release{Generation: 2}, ForgetJob{JobKey: "h3"})
	want("tries that fail put nothing off", hour(1))
	w.commit(try("c", job("h3")), complete(3))
	want("a failed slot can be run by hand", hour(4))
	w.now = hour(4)
	w.commit(try("d", job("h4")), complete(4), try("e", at(4)))
	want("a caller without slots may have run it", hour(5))
	if w.state.Purgeable(w.now, w.now) {
		t.Error("a purge would lose the alarm")
	}
}

func TestTheFirstLateReportStays(t *testing.T) {
	report := func(generation int64, kind ReportKind) Release {
		return Release{Generation: generation, Report: &Report{Kind: kind}}
	}
	w := newWorld()
	w.commit(try("a", at(0)), lapseNow{}, report(1, Stopped), report(1, Failed))
	w.commit(try("b"), Release{Generation: 2}, report(2, Failed), report(1, Completed))
	if kind := w.history[1].Report.Kind; kind != Stopped || w.state.Schedule.LastTry.Report.Kind != Stopped || w.history[2].Report != nil {
		t.Fatalf("the first tenure was %s, and the second is %+v", kind, w.history[2])
	}
}

// TestAnySlotsKeepTheirOrderAndTries follows a job by its events alone. It uses more slots than can be open.
func TestAnySlotsKeepTheirOrderAndTries(t *testing.T) {
	const maxTries = 2
	property.Check(t, func(t *rapid.T) {
		w := newWorld()
		var completed time.Time
		tries := map[string]int32{}
		ended := map[string]time.Time{}
		for step := range 100 {
			w.now = w.now.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "seconds")) * time.Second)
			number := step/8 - rapid.IntRange(20, 40).Draw(t, "hours ago")
			request := try(fmt.Sprint("a", step), slot(number, maxTries, 3*time.Second))
			commands := rapid.SampledFrom([][]Command{
				{request}, {request, lapseNow{}}, {request, lapseNow{}}, {request, Revoke{Force: true}, request},
				{Release{Generation: w.state.Generation}}, {complete(w.state.Generation)},
			}).Draw(t, "commands")
			before := cmp.Or(w.state.Schedule, &Schedule{})
			open := slices.Clone(before.Open)
			change, _ := w.commit(commands...)
			if !slices.Equal(before.Open, open) {
				t.Fatal("a change altered the schedule that it started from")
			}
			for _, event := range change.Events {
				tenure := event.Tenure
				if event.Kind == EventEnded {
					ended[tenure.JobKey] = w.now
					if tenure.JobCompleted {
						completed = tenure.Slot.Time
					}
					continue
				}
				tries[tenure.JobKey]++
				switch count := tries[tenure.JobKey]; {
				case !tenure.Slot.Time.After(completed):
					t.Fatalf("%s ran after the slot of %v had completed", tenure.JobKey, completed)
				case count > maxTries || count != tenure.Try:
					t.Fatalf("try %d of %s has the number %d", count, tenure.JobKey, tenure.Try)
				case w.now.Sub(ended[tenure.JobKey]) < 3*time.Second:
					t.Fatalf("%s ran again without its backoff", tenure.JobKey)
				}
			}
		}
	})
}
