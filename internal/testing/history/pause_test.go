package history

import (
	"strings"
	"testing"
)

func TestACommandMayRunOnlyWithinItsTenure(t *testing.T) {
	for says, stints := range map[string][]Stint{
		"": {{name, 1, 10 * ms, 190 * ms, false}, {name, 2, 220 * ms, 300 * ms, false}, {name, 2, 410 * ms, 1200 * ms, true}},
		"started at 10ms and ran until 205ms, but its tenure was over by 200ms": {{name, 1, 10 * ms, 205 * ms, false}},
		"resumed at 1.416s": {{name, 2, 1416 * ms, 1416 * ms, true}},
		"over by 150ms":     {{"unwatched", 1, 10 * ms, 190 * ms, false}, {"unwatched", 3, 150 * ms, 160 * ms, false}},
	} {
		s := newSample()
		s.Stints = stints
		verdict := JudgePauses(&s.History)
		found := strings.Join(verdict.Violations, "\n")
		if verdict.Cases != len(stints) || !strings.Contains(found, says) || says == "" && found != "" {
			t.Errorf("want %q, got %+v", says, verdict)
		}
	}
}

// Generation 2 is due to lapse at 1,410 ms, and each disturbance is over before its last renewal.
func TestAnExpiryMayWaitForTheGraceAndNoLonger(t *testing.T) {
	for title, test := range map[string]struct {
		disturbance Disturbance
		late        int
		allowed     bool
	}{
		"at the end of the grace":       {Disturbance{Instance: Everything, To: ms, Recovered: ms}, 3600, true},
		"after it":                      {Disturbance{Instance: Everything, To: ms, Recovered: ms}, 3800, false},
		"after a mere stall":            {Disturbance{Instance: Everything, To: ms}, 200, false},
		"left to another instance":      {Disturbance{Instance: 1, To: ms, Recovered: ms}, 400, true},
		"neglected by another instance": {Disturbance{Instance: 1, To: ms, Recovered: ms}, 500, false},
	} {
		s := newSample()
		s.postpone(1400, test.late)
		s.Disturbances = []Disturbance{test.disturbance}
		verdict := judge(&s.History, []checker{{"G7", prompt}})[0]
		if allowed := len(verdict.Violations) == 0; allowed != test.allowed {
			t.Errorf("%s: %+v", title, verdict)
		}
	}
}
