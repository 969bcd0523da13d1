package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	name = "settlement"
	ms   = time.Millisecond
)

// sample is a faultless run with three tenures. The first is released to a waiter,
// the second completes a job and lapses, and the third is revoked.
type sample struct {
	History
	labels map[string]int
}

func newSample() *sample {
	s := &sample{labels: map[string]int{}}
	s.add("acquire a", 0, 10, Call{Kind: Acquire, Request: "a", Generation: 1, TTL: time.Second, Outcome: Done})
	s.add("write 1", 20, 30, Call{Kind: Write, Request: "w1", Generation: 1, Outcome: Done, Result: "first"})
	s.add("write 2", 40, 50, Call{Kind: Write, Request: "w2", Generation: 1, Outcome: Unknown})
	s.add("acquire b", 60, 210, Call{Kind: Acquire, Request: "b", Generation: 2, TTL: time.Second, Wait: 5 * time.Second, JobKey: "may", Outcome: Done})
	s.add("get", 70, 80, Call{Kind: Get, Generation: 1, Queue: []string{"b"}, Outcome: Done})
	s.add("try", 90, 100, Call{Kind: Acquire, Request: "t", Generation: 1, Outcome: Held})
	s.add("acquire c", 110, 1420, Call{Kind: Acquire, Request: "c", Generation: 4, TTL: time.Second, Wait: 9 * time.Second, Outcome: Done})
	s.add("release", 190, 200, Call{Kind: Release, Generation: 1, Outcome: Done})
	s.add("read", 220, 230, Call{Kind: Read, Count: 2, Outcome: Done})
	s.add("stale write", 240, 250, Call{Kind: Write, Request: "w3", Generation: 1, Outcome: Lost})
	s.add("replay", 260, 270, Call{Kind: Write, Request: "w1", Generation: 1, Outcome: Done, Result: "first"})
	s.add("unmet", 280, 290, Call{Kind: Write, Request: "w4", Generation: 2, Conditional: true, Count: 3, Outcome: Unmet})
	s.add("complete", 300, 310, Call{Kind: Write, Request: "w5", Generation: 2, Conditional: true, Count: 2, CompleteJob: true, Outcome: Done})
	s.add("renew", 400, 410, Call{Kind: Renew, Generation: 2, Outcome: Done})
	s.add("invented", 420, 430, Call{Kind: Write, Request: "w6", Generation: 99, Outcome: Lost})
	s.add("check", 1500, 1510, Call{Kind: Check, Generation: 2, Outcome: Lost})
	s.add("job again", 1520, 1530, Call{Kind: Acquire, Request: "d", JobKey: "may", Outcome: JobCompleted})
	s.add("replay a", 1540, 1550, Call{Kind: Acquire, Request: "a", Generation: 1, TTL: time.Second, Outcome: Lost})
	s.add("revoke", 1600, 1610, Call{Kind: Revoke, Generation: 4, Outcome: Done})
	s.Tenures = map[string][]Tenure{name: {{1, "a", Released}, {2, "b", Expired}, {4, "c", Revoked}}}
	s.store("w1", "w2", "w5")
	s.Watchers = [][]Event{{
		{Type: Reset},
		{Acquired, name, 1, "", 10 * ms},
		{Ended, name, 1, Released, 200 * ms},
		{Acquired, name, 2, "", 210 * ms},
		{Ended, name, 2, Expired, 1415 * ms},
		{Acquired, name, 4, "", 1420 * ms},
		{Ended, name, 4, Revoked, 1610 * ms},
	}}
	return s
}

func (s *sample) add(label string, sent, answered int, call Call) {
	call.Name, call.Sent, call.Answered = name, time.Duration(sent)*ms, time.Duration(answered)*ms
	s.labels[label] = len(s.Calls)
	s.Calls = append(s.Calls, call)
}

func (s *sample) call(label string) *Call { return &s.Calls[s.labels[label]] }

func (s *sample) store(requests ...string) {
	s.Ledgers = map[string]Ledger{name: {Order: requests, Rows: requests}}
}

// postpone delays everything from a moment on.
func (s *sample) postpone(from, by int) {
	shift := func(moment *time.Duration) {
		if *moment >= time.Duration(from)*ms {
			*moment += time.Duration(by) * ms
		}
	}
	for i := range s.Calls {
		shift(&s.Calls[i].Sent)
		shift(&s.Calls[i].Answered)
	}
	for _, events := range s.Watchers {
		for i := range events {
			shift(&events[i].Received)
		}
	}
}

// loseWaiters has six other instances die, each with a waiter, just before the first release.
func (s *sample) loseWaiters() {
	s.call("acquire b").Wait = time.Minute
	for i := 1; i <= 6; i++ {
		request := fmt.Sprint("dead", i)
		s.add(request, 50, 180, Call{Kind: Acquire, Instance: i, Request: request, TTL: time.Second, Wait: time.Minute, Outcome: Unknown})
		s.Disturbances = append(s.Disturbances, Disturbance{Instance: i, From: 180 * ms, To: time.Minute, Dead: true})
	}
}

func (s *sample) dropEvents(from, to int) { s.Watchers[0] = slices.Delete(s.Watchers[0], from, to) }

func (s *sample) judge(t *testing.T, directory string) []Verdict {
	t.Helper()
	linearizable, err := Linearize(&s.History, directory)
	if err != nil {
		t.Fatal(err)
	}
	return append(Judge(&s.History), linearizable)
}

func TestGoodHistoriesPassEveryChecker(t *testing.T) {
	for title, change := range map[string]func(*sample){
		"as it is": func(*sample) {},
		"an unknown write that never applied": func(s *sample) {
			s.store("w1", "w5")
			s.call("read").Count, s.call("complete").Count = 1, 1
		},
		"a grant whose reply was lost": func(s *sample) { s.call("acquire a").Outcome, s.call("acquire a").Generation = Unknown, 0 },
		"a gap marked by a snapshot": func(s *sample) {
			s.Watchers[0][2], s.Watchers[0][3].Type = Event{Type: Reset, Received: 210 * ms}, SeenHeld
		},
		"a late expiry during a failover": func(s *sample) {
			s.postpone(1400, 2000)
			s.Disturbances = []Disturbance{{Instance: Everything, From: 1000 * ms, To: 3000 * ms}}
		},
		"a hand-off 2.9 s late behind dead instances' waiters": func(s *sample) {
			s.postpone(205, 2900)
			s.loseWaiters()
		},
		"an early expiry by a fast clock": func(s *sample) {
			s.add("late renewal", 440, 450, Call{Kind: Renew, Generation: 2, Outcome: Done})
			s.Drift = 0.04
		},
		"a slow call to a frozen instance": func(s *sample) {
			s.add("slow", 2000, 9000, Call{Kind: Check, Instance: 1, Generation: 4, Outcome: Unknown})
			s.Disturbances = []Disturbance{{Instance: 1, From: 2000 * ms, To: 9000 * ms}}
		},
	} {
		t.Run(title, func(t *testing.T) {
			s := newSample()
			change(s)
			for _, verdict := range s.judge(t, t.TempDir()) {
				if len(verdict.Violations) > 0 || verdict.Cases == 0 {
					t.Errorf("%+v", verdict)
				}
			}
		})
	}
}

func TestEachCheckerCatchesItsViolations(t *testing.T) {
	for _, test := range []struct {
		checker, says string
		change        func(*sample)
	}{
		{"G1", "its end was reported", func(s *sample) { s.call("check").Outcome = Done }},
		{"G1", "given the tenure of a", func(s *sample) { s.call("try").Outcome = Done }},
		{"G2", "is not above", func(s *sample) { s.call("job again").Outcome, s.call("job again").Generation = Done, 3 }},
		{"G2", "granted twice", func(s *sample) { s.Tenures[name][2].Generation = 2 }},
		{"G3", "applied in part", func(s *sample) { s.Ledgers[name] = Ledger{Order: []string{"w1", "w2"}, Rows: []string{"w1"}} }},
		{"G3", "never granted", func(s *sample) { s.store("w1", "w2", "w5", "w6") }},
		{"G3", "after a write of generation 2", func(s *sample) { s.store("w1", "w5", "w2") }},
		{"G3", "end was reported", func(s *sample) { s.store("w1", "w2", "w3", "w5") }},
		{"G3", "committed after", func(s *sample) { s.call("read").Count = 1 }},
		{"G4", "took effect 2 times", func(s *sample) { s.store("w1", "w1", "w2", "w5") }},
		{"G4", "took effect 2 times", func(s *sample) { s.Tenures[name][2].Request = "a" }},
		{"G4", "disagrees", func(s *sample) { s.call("replay").Result = "second" }},
		{"G4", "disagrees", func(s *sample) { s.call("replay").Outcome = Lost }},
		{"G4", "disagrees", func(s *sample) { s.call("replay a").Outcome = Held }},
		{"G4", "refused, yet took effect", func(s *sample) { s.store("w1", "w2", "w5", "w4") }},
		{"G4", "refused, yet took effect", func(s *sample) { s.Tenures[name][2].Request = "t" }},
		{"G5", "is not stored", func(s *sample) { s.store("w1", "w2") }},
		{"G5", "has forgotten", func(s *sample) { s.Tenures[name] = s.Tenures[name][:2] }},
		{"G6", "EXPIRED at 1.415s, before", func(s *sample) { s.add("late renewal", 900, 910, Call{Kind: Renew, Generation: 2, Outcome: Done}) }},
		{"G6", "REVOKED at", func(s *sample) { s.call("revoke").Generation = 2 }},
		{"G6", "kept the lease until 1.9s", func(s *sample) { s.call("acquire b").LockDelay = 500 * ms }},
		{"G6", "kept the lease until 900ms", func(s *sample) { s.call("release").Kind, s.Tenures[name][0].Reason = Revoke, Revoked }},
		{"G6", "nobody sent", func(s *sample) { s.Tenures[name][2].Request = "stranger" }},
		{"G7", "should have lapsed", func(s *sample) { s.postpone(1400, 2000) }},
		{"G7", "still had no grant", func(s *sample) { s.postpone(205, 2000) }},
		{"G7", "still had no grant 3s later", func(s *sample) { s.postpone(205, 3100); s.loseWaiters() }},
		{"G8", "served first", func(s *sample) {
			s.Tenures[name][1].Request, s.Tenures[name][2].Request = "c", "b"
			s.call("acquire b").Generation, s.call("acquire c").Generation = 4, 2
		}},
		{"G8", "served first", func(s *sample) { s.call("acquire b").Outcome = Held }},
		{"G8", "less than its TTL", func(s *sample) { s.Watchers[0][4].Received = 1100 * ms }},
		{"G9", "was due", func(s *sample) { s.dropEvents(3, 5) }},
		{"G9", "was due", func(s *sample) { s.Watchers[0] = slices.Insert(s.Watchers[0], 2, s.Watchers[0][1]) }},
		{"G9", "was due", func(s *sample) { s.Watchers[0][4].Reason = Released }},
		{"G9", "missed the start of generation 2", func(s *sample) { s.dropEvents(1, 5) }},
		{"G9", "never got", func(s *sample) { s.dropEvents(6, 7) }},
		{"G9", "never got", func(s *sample) { s.dropEvents(0, 7) }},
		{"G9", "after the last change", func(s *sample) { s.Watchers[0] = append(s.Watchers[0], s.Watchers[0][6]) }},
		{"G9", "never granted", func(s *sample) { s.Watchers[0][1].Generation = 7 }},
		{"G10", "held up", func(s *sample) {
			s.add("slow", 2000, 9000, Call{Kind: Check, Generation: 4, Outcome: Lost})
			s.Disturbances = []Disturbance{{Instance: 1, From: 2000 * ms, To: 9000 * ms}}
		}},
		{"G11", "had completed", func(s *sample) { s.call("acquire c").JobKey = "may" }},
		{"G11", "nobody had completed", func(s *sample) { s.call("complete").CompleteJob = false }},
		{"known", "panic", func(s *sample) { s.call("get").Outcome, s.call("get").Result = Unexpected, "panic" }},
		{"linearizable", "Illegal", func(s *sample) { s.call("check").Outcome = Done }},
		{"linearizable", "Illegal", func(s *sample) { s.call("read").Count = 1 }},
		{"linearizable", "Illegal", func(s *sample) { s.call("unmet").Count = 2 }},
		{"linearizable", "Illegal", func(s *sample) { s.call("complete").Count = 1 }},
		{"linearizable", "Illegal", func(s *sample) { s.call("get").Generation = 0 }},
		{"linearizable", "Illegal", func(s *sample) { s.call("invented").Kind, s.call("invented").Outcome = Check, Done }},
	} {
		t.Run(test.checker+" "+test.says, func(t *testing.T) {
			s := newSample()
			test.change(s)
			verdicts := s.judge(t, t.TempDir())
			verdict := verdicts[slices.IndexFunc(verdicts, func(v Verdict) bool { return strings.Fields(v.Checker)[0] == test.checker })]
			if !strings.Contains(strings.Join(verdict.Violations, "\n"), test.says) {
				t.Errorf("%s found %q", verdict.Checker, verdict.Violations)
			}
		})
	}
}

func TestAnIllegalHistoryIsDrawn(t *testing.T) {
	s, directory := newSample(), t.TempDir()
	s.call("check").Outcome = Done
	s.judge(t, directory)
	page, err := os.ReadFile(filepath.Join(directory, name+".html"))
	if err != nil || !strings.Contains(string(page), s.call("check").describe()) {
		t.Errorf("the page does not show the guilty call: %v", err)
	}
}
