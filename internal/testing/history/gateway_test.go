package history

import (
	"slices"
	"testing"
)

// throughTheGateway has a write and a commit that were sent again to another instance, and a successor's read.
func throughTheGateway() *History {
	return &History{
		Calls: []Call{
			{Kind: Write, Route: Retryable, Request: "plain", Generation: 1, Sent: 1, Answered: 2, Outcome: Unknown},
			{Kind: Write, Route: Retryable, Request: "plain", Generation: 1, Sent: 3, Answered: 4, Outcome: Done, Instance: 1},
			{Kind: Write, Route: Transaction, Request: "commit", Generation: 1, Count: 1, Sent: 5, Answered: 6, Outcome: Unknown},
			{Kind: Write, Route: Transaction, Request: "commit", Generation: 1, Count: 1, Sent: 7, Answered: 8, Outcome: Done, Instance: 1},
			{Kind: GatewayRead, Generation: 2, Count: 2, Sent: 9, Answered: 10, Outcome: Done},
		},
		Ledgers: map[string]Ledger{"": {Order: []string{"plain", "commit"}, Rows: []string{"commit"}}},
	}
}

func TestEachOfTheGatewaysCheckersCatchesItsViolation(t *testing.T) {
	for _, verdict := range JudgeGateway(throughTheGateway()) {
		if verdict.Cases == 0 || len(verdict.Violations) > 0 {
			t.Errorf("a sound history got %+v", verdict)
		}
	}
	for checker, spoil := range map[string]func(*History){
		"G12 writes":         func(h *History) { h.Calls[1].Count = 1 },
		"G12 transactions":   func(h *History) { h.Calls[3].Count = 0 },
		"G12 write retries":  func(h *History) { h.Ledgers[""] = Ledger{Order: []string{"plain", "commit", "plain"}} },
		"G12 commit retries": func(h *History) { h.Calls[3].Outcome = Lost },
		"G12 reads":          func(h *History) { h.Calls[4].Count = 1 },
	} {
		spoiled := throughTheGateway()
		spoil(spoiled)
		if !slices.ContainsFunc(JudgeGateway(spoiled), func(v Verdict) bool { return v.Checker == checker && len(v.Violations) > 0 }) {
			t.Errorf("%s missed its violation", checker)
		}
	}
}
