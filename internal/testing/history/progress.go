package history

import (
	"slices"
	"time"
)

const (
	// takeover is how long after its TTL and lock delay a dead leader's lease may stay unclaimed.
	takeover = 100 * time.Millisecond
	// isolation is how long a frozen or killed instance may delay the callers of another.
	isolation = 3 * time.Second
)

// prompt is G7, judged only where nothing was disturbed: a silent tenure lapses on
// time, and a waiter does not stand before a free lease.
func prompt(l *lease, f *findings) {
	allowed := takeover + l.history.Slack
	for i, t := range l.tenures {
		if t.request == nil || t.Reason == Revoked {
			continue
		}
		since, free := t.ended, t.ended
		if t.Reason == Expired {
			since = max(t.touched, t.began)
			lapse := since + t.request.TTL
			free = lapse + t.request.LockDelay
			if l.calm(since, lapse+allowed) {
				f.require(t.ended <= lapse+allowed, "generation %d should have lapsed by %v, but its end was first reported at %v",
					t.Generation, lapse, t.ended)
			}
		}
		if !l.calm(since, free+allowed) || !l.awaited(free, free+allowed) {
			continue
		}
		next := never
		if i+1 < len(l.tenures) {
			next = l.tenures[i+1].began
		}
		f.require(next <= free+allowed, "the lease was free by %v after generation %d, but a waiter still had no grant %v later",
			free, t.Generation, allowed)
	}
}

// awaited reports whether someone was waiting at from and willing to wait until to.
// A waiter that vanished is offered the lease for a while, so none may have.
func (l *lease) awaited(from, to time.Duration) bool {
	found := false
	for _, call := range l.calls {
		if call.Kind != Acquire || call.Wait == 0 || call.Sent > from {
			continue
		}
		if answer := l.answer(call.Request); !call.definite() && (answer == nil || answer.Answered > from) {
			return false
		}
		found = found || call.Answered > from && call.Sent+call.Wait > to && (call.Outcome == Done || call.Outcome == Held)
	}
	return found
}

// fair is G8: a waiter on a healthy instance is not overtaken by a request sent
// after it was seen in the queue, and its TTL starts only when it is served.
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
		if !known || waiter != l.first(waiter.Request) || !l.healthy(waiter) {
			continue
		}
		overtaken := slices.ContainsFunc(l.tenures, func(t *tenure) bool {
			if t.request == nil || t.request.Sent <= queued {
				return false
			}
			return waiter.Outcome == Done && t.Generation < waiter.Generation ||
				waiter.Outcome == Held && t.began < waiter.Sent+waiter.Wait
		})
		f.require(!overtaken, "%v was in the queue at %v, but a later request was served first", waiter, queued)
	}
	for i := 1; i < len(l.tenures); i++ {
		before, t := l.tenures[i-1], l.tenures[i]
		if before.Reason == Released && t.Reason == Expired && t.request != nil {
			f.require(t.ended >= before.released+t.request.TTL, "generation %d lapsed at %v, less than its TTL of %v after the release at %v",
				t.Generation, t.ended, t.request.TTL, before.released)
		}
	}
}

// isolated is G10: with MongoDB well and at most one other instance in trouble, a
// healthy instance answers in time.
func isolated(l *lease, f *findings) {
	for _, call := range l.calls {
		if call.Kind == Read || call.Kind == Purge || !l.healthy(call) ||
			l.disturbed(call.Sent, call.Answered, func(Disturbance) bool { return true }) > 1 {
			continue
		}
		f.require(call.Answered-call.Sent <= call.Wait+isolation+l.history.Slack, "%v was held up on a healthy instance", call)
	}
}
