package history

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

// JudgeHandovers runs the checkers of G15. Each Handover must name a generation.
func JudgeHandovers(history *History) []Verdict {
	return judge(history, []checker{{"G15 next", chosenIsNext}, {"G15 order", othersKeepTheirOrder}, {"G15 grace", graceIsKept}})
}

// chosenIsNext has the tenure after a handover go to the waiter that it named, if that one still waits.
func chosenIsNext(l *lease, f *findings) {
	for _, handover := range l.handovers {
		waiter := l.steadyWaiter(handover.To)
		next := l.successor(handover.Generation)
		if handover.Outcome != Done || waiter == nil || next == nil || l.mayBeReplaced(handover, never) {
			continue
		}
		if waiter.Outcome == Done || next.began < l.waitsUntil(waiter) {
			f.require(next.Request == handover.To, "%v named %s, but generation %d went to %s", handover, handover.To, next.Generation, next.Request)
		}
	}
}

// othersKeepTheirOrder has the waiters that no handover named served as they stood before one.
func othersKeepTheirOrder(l *lease, f *findings) {
	for _, handover := range l.handovers {
		var previous *Call
		for _, request := range l.queueBefore(handover) {
			waiter := l.steadyWaiter(request)
			if waiter == nil || waiter.Outcome != Done || l.chosen(request, never) {
				continue
			}
			if previous != nil {
				f.require(previous.Generation < waiter.Generation, "%v stood ahead of %v before %v, but was served after it", previous, waiter, handover)
			}
			previous = waiter
		}
	}
}

// graceIsKept has a holder revoked for a handover no sooner than its grace allows, only
// for a waiter that is still there, and then without much delay.
func graceIsKept(l *lease, f *findings) {
	for _, handover := range l.handovers {
		t := l.tenure(handover.Generation)
		if t == nil || t.request == nil {
			continue
		}
		if t.Reason == Revoked {
			f.require(t.ended >= min(t.revoked, t.overstayed), "generation %d was revoked by %v, which %v does not allow", t.Generation, t.ended, handover)
		}
		due := l.revokeDue(t, handover)
		waiter := l.steadyWaiter(handover.To)
		if handover.Outcome == Done && waiter != nil && l.waitsUntil(waiter) > due && l.calm(handover.Sent, due) && !l.mayBeReplaced(handover, due) {
			f.require(t.ended <= due, "generation %d should have been revoked by %v after %v, but its end was first reported at %v",
				t.Generation, due, handover, t.ended)
		}
	}
}

// revokeDue is the latest end of a tenure that ignores a handover, if nothing is disturbed meanwhile.
// Only the chosen waiter's instance revokes, so any earlier recovery can put it off.
func (l *lease) revokeDue(t *tenure, handover *Call) time.Duration {
	graceEnds := handover.Answered + l.history.longest(t.timeToStop(handover))
	for _, d := range l.disturbances {
		if d.Recovered > 0 && d.To < handover.Sent {
			graceEnds = max(graceEnds, d.Recovered+l.history.longest(holderGrace))
		}
	}
	return graceEnds + takeover + eviction + l.history.Slack
}

// indexHandovers keeps those that may have been applied, and works out whom they let the service revoke.
func (l *lease) indexHandovers() {
	for _, t := range l.tenures {
		t.overstayed = never
	}
	for _, call := range l.calls {
		if call.Kind != Handover || call.Outcome != Done && call.definite() {
			continue
		}
		l.handovers = append(l.handovers, call)
		t := l.tenure(call.Generation)
		if t == nil || t.request == nil {
			continue
		}
		graceEnds := call.Sent + l.history.shortest(t.timeToStop(call))
		answer := l.answer(call.To)
		left := answer != nil && answer.Answered < graceEnds && l.rival(answer) == nil
		if !left {
			t.overstayed = min(t.overstayed, graceEnds)
		}
	}
}

func (t *tenure) timeToStop(handover *Call) time.Duration {
	return wire.RenewAfter(t.request.TTL) + handover.Grace
}

// chosen reports whether a handover may have put a request first by a moment.
func (l *lease) chosen(request string, by time.Duration) bool {
	return slices.ContainsFunc(l.handovers, func(handover *Call) bool { return handover.To == request && handover.Sent <= by })
}

// mayBeReplaced reports whether another handover of the same tenure may have come after it, by a moment.
func (l *lease) mayBeReplaced(handover *Call, by time.Duration) bool {
	return slices.ContainsFunc(l.handovers, func(other *Call) bool {
		same := other.To == handover.To && other.Grace == handover.Grace
		earlier := other.definite() && other.Answered < handover.Sent
		return other.Generation == handover.Generation && !same && !earlier && other.Sent <= by
	})
}

// steadyWaiter is the one call of a request that was served or waited in vain, and was
// never skipped. It is nil for any other request.
func (l *lease) steadyWaiter(request string) *Call {
	call := l.first(request)
	if call == nil || call.Outcome != Done && call.Outcome != Held || !l.healthy(call) || l.rival(call) != nil {
		return nil
	}
	copied := slices.ContainsFunc(l.requests[request], func(other *Call) bool { return other != call && other.Sent <= call.Answered })
	if copied {
		return nil
	}
	return call
}

func (l *lease) waitsUntil(waiter *Call) time.Duration {
	return waiter.Sent + l.history.shortest(waiter.Wait)
}

// successor is the tenure after a generation. It is nil if there is none, or if it may be a takeover by a new nonce.
func (l *lease) successor(generation int64) *tenure {
	i := slices.IndexFunc(l.tenures, func(t *tenure) bool { return t.Generation > generation })
	if i < 0 || l.rival(l.tenures[i].request) != nil {
		return nil
	}
	return l.tenures[i]
}

// queueBefore is the queue as the last Get before a call saw it.
func (l *lease) queueBefore(call *Call) (queue []string) {
	for _, get := range l.calls {
		if get.Kind == Get && get.Outcome == Done && get.Answered <= call.Sent {
			queue = get.Queue
		}
	}
	return queue
}
