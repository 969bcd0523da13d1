package history

import (
	"slices"
	"time"
)

const (
	// takeover is how long after its TTL and lock delay a dead leader's lease may stay unclaimed.
	takeover = 100 * time.Millisecond
	// eviction is what a write of the old holder adds to that, if it is still running.
	eviction = 300 * time.Millisecond
	// isolation is how long a frozen or killed instance may delay the callers of another.
	isolation = 3 * time.Second
)

// prompt is G7: a silent tenure lapses on time or as a grace ends, and a waiter does not stand before a
// free lease. Dead instances and vanished waiters may delay a hand-off by isolation in
// all. Any other disturbance leaves it unjudged, and so does a death for a tenure in a bundle.
func prompt(l *lease, f *findings) {
	for i, t := range l.tenures {
		if t.request == nil || t.Reason == Revoked {
			continue
		}
		allowed := takeover + l.history.Slack
		since, lapse, delay := min(t.released, t.ended), t.ended, time.Duration(0)
		if t.Reason == Expired {
			since = max(t.touched, t.began)
			lapse = l.afterGrace(since, l.keptUntil(t)+l.history.longest(t.request.TTL))
			if t.keeper != "" {
				allowed = bundleTakeover + l.history.Slack
			}
			delay = l.history.longest(t.request.LockDelay)
			if l.writing(t, lapse, lapse+allowed) {
				allowed += eviction
			}
			if l.calm(since, lapse+allowed) {
				f.require(t.ended <= lapse+allowed, "generation %d should have lapsed by %v, but its end was first reported at %v",
					t.Generation, lapse, t.ended)
			}
		}

		free := lapse + delay
		due := free + allowed
		next := &tenure{began: never}
		if i+1 < len(l.tenures) {
			next = l.tenures[i+1]
		}
		if !l.calm(since, due) || l.vanished(free) {
			due = l.dueAfterDeaths(lapse, delay+l.history.longest(isolation)+l.history.Slack)
			excuses := func(d Disturbance) bool { return !d.Dead || t.keeper != "" && t.Reason == Expired }
			if l.disturbed(since, due, excuses) > 0 || l.renewedUnheard(t) || next.began > due && l.grantedUnheard(next) {
				continue
			}
		}
		if l.awaited(t, since, free, due) {
			f.require(next.began <= due, "the lease was free by %v after generation %d, but a waiter still had no grant %v later",
				free, t.Generation, due-free)
		}
	}
}

// writing reports whether a write of the tenure may have been running within a span.
func (l *lease) writing(t *tenure, from, to time.Duration) bool {
	running := func(call *Call) bool {
		outlasts := call.Answered >= from || call.Slow && !call.definite()
		return call.Kind == Write && call.Sent <= to && outlasts
	}
	return slices.ContainsFunc(l.calls, func(call *Call) bool { return call.Generation == t.Generation && running(call) }) ||
		slices.ContainsFunc(l.guests, func(write guest) bool { return write.generation == t.Generation && running(write.Call) })
}

// dueAfterDeaths is an allowance after a moment, or after the last instance to die before it has run out.
func (l *lease) dueAfterDeaths(from, allowance time.Duration) time.Duration {
	for {
		later := slices.IndexFunc(l.disturbances, func(d Disturbance) bool { return d.Dead && from < d.From && d.From <= from+allowance })
		if later < 0 {
			return from + allowance
		}
		from = l.disturbances[later].From
	}
}

// renewedUnheard reports whether an instance in trouble may have applied a renewal long after its caller gave up.
func (l *lease) renewedUnheard(t *tenure) bool {
	return t.Reason == Expired && slices.ContainsFunc(l.calls, func(call *Call) bool {
		return call.Kind == Renew && call.Generation == t.Generation && !call.definite() && !l.healthy(call)
	})
}

// grantedUnheard reports whether a tenure may have begun long before anyone heard of it.
func (l *lease) grantedUnheard(t *tenure) bool {
	return t.request != nil && !t.request.definite()
}

// vanished reports whether a waiter may have left its place behind by a moment.
func (l *lease) vanished(by time.Duration) bool {
	return slices.ContainsFunc(l.sharingQueue(), func(member *lease) bool {
		return slices.ContainsFunc(member.calls, func(call *Call) bool {
			if call.Kind != Acquire || call.Wait == 0 || call.Sent > by || call.definite() {
				return false
			}
			answer := member.answer(call.Request)
			return answer == nil || answer.Answered > by
		})
	})
}

// awaited reports whether someone was waiting at from and willing to wait until to, on
// an instance that had been well since the last holder was heard of. One who took
// another seat meanwhile does not count.
func (l *lease) awaited(last *tenure, since, from, to time.Duration) bool {
	return slices.ContainsFunc(l.sharingQueue(), func(member *lease) bool {
		return slices.ContainsFunc(member.calls, func(call *Call) bool {
			waiting := call.Kind == Acquire && call.Sent <= from && call.Answered > from && call.Sent+l.history.shortest(call.Wait) > to
			eligible := call.Seats == last.request.Seats && (member == l || call.Answered > to)
			return waiting && eligible && (call.Outcome == Done || call.Outcome == Held) && l.well(call.Instance, since, to)
		})
	})
}

// fair is G8: a waiter on a healthy instance is not overtaken by a request sent
// after it was seen in the queue, unless a handover named that one, and its TTL starts only when it is served.
func fair(l *lease, f *findings) {
	seen := map[string]time.Duration{}
	for _, call := range l.calls {
		for _, request := range call.Queue {
			if earlier, known := seen[request]; !known || call.Answered < earlier {
				seen[request] = call.Answered
			}
		}
	}
	for _, waiter := range l.calls {
		queued, known := seen[waiter.Request]
		if !known || waiter != l.first(waiter.Request) || !l.healthy(waiter) || l.rival(waiter) != nil {
			continue
		}
		overtaken := slices.ContainsFunc(l.tenures, func(t *tenure) bool {
			if t.request == nil || t.request.Sent <= queued || l.rival(t.request) != nil || l.chosen(t.Request, t.began) {
				return false
			}
			return waiter.Outcome == Done && t.Generation < waiter.Generation ||
				waiter.Outcome == Held && t.began < waiter.Sent+l.history.shortest(waiter.Wait)
		})
		f.require(!overtaken, "%v was in the queue at %v, but a later request was served first", waiter, queued)
	}
	for i := 1; i < len(l.tenures); i++ {
		before, t := l.tenures[i-1], l.tenures[i]
		if before.Reason == Released && t.Reason == Expired && t.request != nil {
			f.require(t.ended >= before.released+l.history.shortest(t.request.TTL), "generation %d lapsed at %v, less than its TTL of %v after the release at %v",
				t.Generation, t.ended, t.request.TTL, before.released)
		}
	}
}

// isolated is G10: with MongoDB well and at most one other instance in trouble, a
// healthy instance answers in time.
func isolated(l *lease, f *findings) {
	for _, call := range l.calls {
		if call.Kind == Read || call.Kind == Purge || call.Slow || !l.healthy(call) ||
			l.disturbed(call.Sent, call.Answered, func(Disturbance) bool { return true }) > 1 {
			continue
		}
		f.require(call.Answered-call.Sent <= l.history.longest(call.Wait+isolation)+l.history.Slack, "%v was held up on a healthy instance", call)
	}
}
