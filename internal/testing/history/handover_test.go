package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// newHandoverSample is a faultless run in which "a" is revoked for "d", which passes "b" and "c".
func newHandoverSample() *sample {
	s := &sample{labels: map[string]int{}}
	const ttl = 6 * time.Second
	s.add("a", 0, 10, Call{Kind: Acquire, Request: "a", Generation: 1, TTL: ttl, Outcome: Done})
	s.add("b", 20, 2500, Call{Kind: Acquire, Request: "b", Generation: 3, TTL: ttl, Wait: time.Minute, Outcome: Done})
	s.add("c", 30, 2700, Call{Kind: Acquire, Request: "c", Generation: 4, TTL: ttl, Wait: time.Minute, Outcome: Done})
	s.add("get", 40, 50, Call{Kind: Get, Generation: 1, Queue: []string{"b", "c"}, Outcome: Done})
	s.add("d", 60, 2300, Call{Kind: Acquire, Request: "d", Generation: 2, TTL: ttl, Wait: time.Minute, Outcome: Done})
	s.add("handover", 100, 110, Call{Kind: Handover, Generation: 1, To: "d", Grace: time.Second, Outcome: Done})
	s.add("renew", 2150, 2160, Call{Kind: Renew, Generation: 1, Outcome: Lost})
	for generation := range 4 {
		sent := 2290 + 200*generation
		s.add("release", sent, sent+5, Call{Kind: Release, Generation: int64(generation + 1), Outcome: Done})
	}
	s.Tenures = map[string][]Tenure{name: {
		{Generation: 1, Request: "a", Reason: Revoked}, {Generation: 2, Request: "d", Reason: Released},
		{Generation: 3, Request: "b", Reason: Released}, {Generation: 4, Request: "c", Reason: Released},
	}}
	return s
}

// swapTurns has two waiters served in each other's place.
func (s *sample) swapTurns(one, other string) {
	a, b := s.call(one), s.call(other)
	a.Generation, b.Generation = b.Generation, a.Generation
	a.Answered, b.Answered = b.Answered, a.Answered
	s.Tenures[name][a.Generation-1].Request = one
	s.Tenures[name][b.Generation-1].Request = other
}

func TestTheCheckersKnowHandovers(t *testing.T) {
	for title, test := range map[string]struct {
		change   func(*sample)
		violated []string
	}{
		"as it is":                 {func(*sample) {}, nil},
		"with its answer lost":     {func(s *sample) { s.call("handover").Outcome = Unknown }, nil},
		"another waiter is next":   {func(s *sample) { s.swapTurns("d", "b") }, []string{"G15 next"}},
		"the others are reordered": {func(s *sample) { s.swapTurns("b", "c") }, []string{"G15 order"}},
		"the revoke is early":      {func(s *sample) { s.call("handover").Grace = 2 * time.Second }, []string{"G6 monotonic", "G15 grace"}},
		"the revoke is late":       {func(s *sample) { s.postpone(2000, 3100) }, []string{"G15 grace"}},
		"a refusal excuses nothing": {
			func(s *sample) { s.call("handover").Outcome = NoWaiter }, []string{"G6 monotonic", "G8 fair"},
		},
		"the revoke is for a waiter that has left": {func(s *sample) {
			s.add("e", 70, 1070, Call{Kind: Acquire, Request: "e", Generation: 1, Wait: time.Second, Outcome: Held})
			s.call("handover").To = "e"
		}, []string{"G6 monotonic", "G8 fair", "G15 grace"}},
	} {
		t.Run(title, func(t *testing.T) {
			s := newHandoverSample()
			test.change(s)
			var violated, details []string
			for _, verdict := range slices.Concat(s.judge(t, t.TempDir()), JudgeHandovers(&s.History)) {
				if len(verdict.Violations) > 0 {
					violated = append(violated, verdict.Checker)
					details = append(details, verdict.Violations...)
				}
			}
			if !slices.Equal(violated, test.violated) {
				t.Errorf("%q found violations, want %q:\n%s", violated, test.violated, strings.Join(details, "\n"))
			}
		})
	}
}
