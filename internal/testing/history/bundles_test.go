package history

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// round records an answered renewal of a bundle that takes 10 ms.
func (s *sample) round(sent int, claims ...Claim) {
	at := time.Duration(sent) * ms
	s.Record(Call{Kind: RenewBundle, Keeper: "keeper", Claims: claims, Sent: at, Answered: at + 10*ms, Outcome: Done})
}

// Generation 2 has a TTL of 1 s. It joins a bundle at 400 ms, and its end is reported at 1,415 ms.
func TestBundlesAreJudged(t *testing.T) {
	second := Claim{Name: name, Generation: 2}
	for title, test := range map[string]struct {
		says   string
		change func(*sample)
	}{
		"a dead client's, 900 ms late": {"", func(s *sample) { s.postpone(1400, 900) }},
		"a dead client's, 1.1 s late":  {"G7 prompt", func(s *sample) { s.postpone(1400, 1100) }},
		"expired although covered":     {"G6 monotonic", func(s *sample) { s.round(900, second) }},
		"expired and not renewed":      {"", func(s *sample) { s.round(900, Claim{name, 2, Unknown}) }},
		"left out, and on time":        {"", func(s *sample) { s.postpone(1400, 1100); s.round(700) }},
		"left out, and kept alive":     {"G18 left out", func(s *sample) { s.postpone(1400, 1500); s.round(700); s.round(1900) }},
		"kept alive after a fault too": {"G18 left out", func(s *sample) {
			s.postpone(1400, 3000)
			s.Disturbances = []Disturbance{{From: 600 * ms, To: 800 * ms}}
			s.round(700)
			s.round(1900)
		}},
		"named as ended afterwards": {"", func(s *sample) { s.round(1500, Claim{name, 2, Lost}) }},
		"named as ended too soon":   {"a later call found it current", func(s *sample) { s.round(350, Claim{name, 2, Lost}) }},
		"named with its fence open": {"one of its writes committed later", func(s *sample) {
			s.round(205, Claim{name, 1, Lost})
			s.call("read").Count = 1
		}},
	} {
		s := newSample()
		s.round(400, second)
		test.change(s)
		found := ""
		for _, verdict := range append(Judge(&s.History), JudgeBundles(&s.History)...) {
			if len(verdict.Violations) > 0 {
				found += fmt.Sprintln(verdict)
			}
		}
		if !strings.Contains(found, test.says) || test.says == "" && found != "" {
			t.Errorf("%s: want %q, got %q", title, test.says, found)
		}
	}
}
