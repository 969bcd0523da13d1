package history

import (
	"strings"
	"testing"
	"time"
)

// underTwoLeases has two writes of "own" within a tenure of "other", and one after it.
func underTwoLeases(route Route) *History {
	joint := func(request string, sent time.Duration, outcome Outcome, blamed string) Call {
		return Call{
			Kind: Write, Route: route, Name: "own", Generation: 1, Also: []TenureID{{"other", 7}}, Request: request,
			Sent: sent, Answered: sent + 5*ms, Outcome: outcome, Blamed: blamed,
		}
	}
	return &History{
		Calls: []Call{
			joint("first", 10*ms, Done, ""),
			joint("racing", 20*ms, Unknown, ""),
			{Kind: Release, Name: "other", Generation: 7, Sent: 30 * ms, Answered: 35 * ms, Outcome: Done},
			{Kind: Read, Name: "own", Count: 2, Sent: 40 * ms, Answered: 45 * ms, Outcome: Done},
			joint("stale", 50*ms, Lost, "other"),
			{Kind: Write, Name: "own", Generation: 1, Request: "plain", Sent: 60 * ms, Answered: 65 * ms, Outcome: Done},
		},
		Tenures: map[string][]Tenure{"own": {{Generation: 1}}, "other": {{Generation: 7, Reason: Released}}},
		Ledgers: map[string]Ledger{"own": {Order: []string{"first", "racing", "plain"}}},
	}
}

func TestTheJointCheckersCatchEachViolation(t *testing.T) {
	store := func(h *History, requests ...string) { h.Ledgers["own"] = Ledger{Order: requests} }
	for route, judge := range map[Route]func(*History) Verdict{"": JudgeJoint, Transaction: JudgeJointGateway} {
		if verdict := judge(underTwoLeases(route)); verdict.Cases != 4 || len(verdict.Violations) > 0 {
			t.Errorf("a sound history got %+v", verdict)
		}
		for finding, spoil := range map[string]func(*History){
			"than [40ms":            func(h *History) { h.Calls[3].Count = 1 },
			"than [50ms":            func(h *History) { store(h, "first", "racing", "stale", "plain"); h.Calls[3].Outcome = Unknown },
			"than [60ms":            func(h *History) { store(h, "first", "plain", "racing"); h.Calls[3].Outcome = Unknown },
			"never granted":         func(h *History) { h.Calls[0].Also[0].Generation = 8 },
			"not one of its leases": func(h *History) { h.Calls[4].Blamed = "" },
			"current afterwards": func(h *History) {
				h.Calls[2] = Call{Kind: Renew, Name: "other", Generation: 7, Sent: 70 * ms, Answered: 75 * ms, Outcome: Done}
			},
		} {
			spoiled := underTwoLeases(route)
			spoil(spoiled)
			if verdict := judge(spoiled); !strings.Contains(strings.Join(verdict.Violations, "\n"), finding) {
				t.Errorf("got %+v, want %q", verdict, finding)
			}
		}
	}
}

func TestARefusalForAnotherLeaseDoesNotEndTheWritesOwn(t *testing.T) {
	for blamed, violations := range map[string]int{"other": 0, "own": 1} {
		h := underTwoLeases("")
		h.Calls[4].Blamed = blamed
		if verdict := Judge(h)[0]; len(verdict.Violations) != violations {
			t.Errorf("with %s blamed: %+v", blamed, verdict)
		}
	}
}
