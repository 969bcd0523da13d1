package history

import (
	"cmp"
	"slices"
	"time"
)

// bundleTakeover is G7's takeover for a tenure whose bundle has to end first.
const bundleTakeover = time.Second

// Claim is one tenure that a RenewBundle lists. Its Outcome is empty unless the answer has one.
type Claim struct {
	Name       string
	Generation int64
	Outcome    Outcome
}

// Record adds a call. Each claim of a RenewBundle becomes a Renew, and is judged as one.
func (h *History) Record(call Call) {
	if call.Kind != RenewBundle {
		h.Calls = append(h.Calls, call)
		return
	}
	if h.Rounds == nil {
		h.Rounds = map[string][]Call{}
	}
	h.Rounds[call.Keeper] = append(h.Rounds[call.Keeper], call)
	for _, claim := range call.Claims {
		h.Calls = append(h.Calls, Call{
			Worker: call.Worker, Instance: call.Instance, Kind: Renew, Keeper: call.Keeper, Name: claim.Name, Generation: claim.Generation,
			Sent: call.Sent, Answered: call.Answered, Outcome: cmp.Or(claim.Outcome, call.Outcome), Result: call.Result,
		})
	}
}

// keptUntil is when a tenure's last TTL starts at the latest: with the first answered round
// that leaves it out or, if its keeper died before that, with the last round.
func (l *lease) keptUntil(t *tenure) time.Duration {
	until := max(t.touched, t.began)
	for _, round := range l.history.Rounds[t.keeper] {
		until = max(until, round.Answered)
		if t.leftOutBy(&round) {
			break
		}
	}
	return until
}

func (t *tenure) leftOutBy(round *Call) bool { return round.Outcome == Done && round.Sent >= t.touched }

// JudgeBundles is G18.
func JudgeBundles(history *History) []Verdict {
	return judge(history, []checker{{"G18 left out", leftOut}, {"G18 ended", reportedEnded}})
}

// leftOut requires a tenure to lapse a TTL after a round that leaves it out, although the bundle
// goes on. A fault may spoil some rounds, so the first that is followed by calm is judged.
func leftOut(l *lease, f *findings) {
	// Those rounds can come long after the lease's last call.
	throughout := *l
	throughout.disturbances = l.history.Disturbances
	for _, t := range l.tenures {
		if t.request == nil {
			continue
		}
		for _, round := range l.history.Rounds[t.keeper] {
			if !t.leftOutBy(&round) || round.Sent > t.ended {
				continue
			}
			due := throughout.afterGrace(round.Answered, round.Answered+l.history.longest(t.request.TTL)) + bundleTakeover + l.history.Slack
			if throughout.calm(round.Sent, due) {
				f.require(t.ended <= due, "generation %d was left out by %v and should have lapsed by %v, but its end was first reported at %v",
					t.Generation, &round, due, t.ended)
				break
			}
		}
	}
}

// reportedEnded requires that a tenure which a round names as ended is not current, and that none of its writes commits later.
func reportedEnded(l *lease, f *findings) {
	for _, claim := range l.calls {
		if claim.Keeper == "" || claim.Outcome != Lost {
			continue
		}
		stored := len(l.ledger.Order)
		current := false
		for _, call := range l.calls {
			if l.asOf(call) <= claim.Answered {
				continue
			}
			current = current || call.Generation == claim.Generation && call.showsCurrent()
			if call.Kind == Read && call.Outcome == Done {
				stored = min(stored, call.Count)
			}
		}
		wrote := slices.ContainsFunc(l.ledger.Order[stored:], func(request string) bool {
			write := l.first(request)
			return write != nil && write.Generation == claim.Generation
		})
		f.require(!current, "%v named the tenure as ended, but a later call found it current", claim)
		f.require(!wrote, "%v named the tenure as ended, but one of its writes committed later", claim)
	}
}
