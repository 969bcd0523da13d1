package history

import (
	"slices"

	"github.com/leasedhq/leased/internal/wire"
)

// exclusive is G1: a tenure belongs to one request, and nobody finds it current
// once its end, or a later tenure, has been reported.
func exclusive(l *lease, f *findings) {
	for _, call := range l.calls {
		t := l.tenure(call.Generation)
		if t == nil || !call.showsCurrent() {
			continue
		}
		f.require(l.asOf(call) <= t.ended, "%v found the tenure current, but its end was reported at %v", call, t.ended)
		if call.Kind == Acquire && call.Outcome == Done {
			f.require(call.Request == t.Request, "%v was given the tenure of %s", call, t.Request)
		}
	}
}

// rising is G2: a request gets a generation above every one reported before it was sent.
func rising(l *lease, f *findings) {
	for i := 1; i < len(l.tenures); i++ {
		generation := l.tenures[i].Generation
		f.require(generation != l.tenures[i-1].Generation, "generation %d was granted twice", generation)
	}
	for _, call := range l.calls {
		if call.Kind != Acquire || call.Outcome != Done {
			continue
		}
		asked := l.first(call.Request).Sent
		fell := slices.ContainsFunc(l.tenures, func(t *tenure) bool { return t.Generation >= call.Generation && t.began < asked })
		f.require(!fell, "%v is not above a generation that was reported before it was first sent", call)
	}
}

// fenced is G3: writes apply whole, in the order of their tenures, and never
// after the end of their own has been reported.
func fenced(l *lease, f *findings) {
	whole := slices.Equal(slices.Sorted(slices.Values(l.withRows())), slices.Sorted(slices.Values(l.ledger.Rows)))
	f.require(whole, "a write applied in part: one collection has %v, the other %v", l.ledger.Order, l.ledger.Rows)

	var reads []*Call
	for _, call := range l.calls {
		if call.Kind == Read && call.Outcome == Done {
			reads = append(reads, call)
		}
	}
	var highest int64
	for i, request := range l.ledger.Order {
		write := l.first(request)
		if write == nil || l.tenure(write.Generation) == nil {
			f.require(false, "write %s applied under a generation that was never granted", request)
			continue
		}
		ended := l.tenure(write.Generation).ended
		f.require(write.Generation >= highest, "%v applied after a write of generation %d", write, highest)
		f.require(write.Sent <= ended, "%v applied, but the tenure's end was reported at %v", write, ended)
		missed := slices.IndexFunc(reads, func(read *Call) bool { return read.Sent > ended && read.Count <= i })
		if missed >= 0 {
			f.require(false, "%v committed after %v, which followed the report of the tenure's end at %v", write, reads[missed], ended)
		}
		highest = max(highest, write.Generation)
	}
}

// idempotent is G4: a request takes effect at most once, all its answers agree,
// and one that was refused never takes effect.
func idempotent(l *lease, f *findings) {
	effects := map[string]int{}
	for _, request := range l.ledger.Order {
		effects[request]++
	}
	for _, t := range l.tenures {
		effects[t.Request]++
	}
	for _, call := range l.calls {
		if call.Request == "" {
			continue
		}
		if call == l.first(call.Request) {
			f.require(effects[call.Request] <= 1, "%v took effect %d times", call, effects[call.Request])
		}
		if !call.definite() {
			continue
		}
		if first := l.answer(call.Request); call != first {
			f.require(agree(first, call), "%v disagrees with the first answer, %v", call, first)
		} else if call.Outcome != Done && !granted(call) {
			f.require(effects[call.Request] == 0, "%v was refused, yet took effect", call)
		}
	}
}

// granted reports whether the answer to an Acquire says that it won a tenure, now or earlier.
func granted(call *Call) bool {
	return call.Kind == Acquire && (call.Outcome == Done || call.Outcome == Lost)
}

func agree(first, replay *Call) bool {
	if granted(first) {
		return granted(replay) && first.Generation == replay.Generation
	}
	return first.Outcome == replay.Outcome && (first.Outcome != Done || first.Result == replay.Result)
}

// durable is G5: whatever was acknowledged is still stored at the end.
func durable(l *lease, f *findings) {
	for _, call := range l.calls {
		if call.showsCurrent() || granted(call) {
			f.require(l.tenure(call.Generation) != nil, "%v names a tenure that the service has forgotten", call)
		}
		if call.Kind == Write && call.Outcome == Done {
			f.require(l.position[call.Request] > 0, "%v was acknowledged, but is not stored", call)
		}
	}
}

// monotonic is G6: a tenure ends only when asked to or a whole TTL after its last
// renewal was sent, and no successor starts while its holder may still trust it.
func monotonic(l *lease, f *findings) {
	for i, t := range l.tenures {
		if t.request == nil {
			f.require(false, "generation %d went to %q, which nobody sent", t.Generation, t.Request)
			continue
		}
		lapse := t.trusted + l.history.shortest(t.request.TTL)
		earliest, free := lapse, lapse+l.history.shortest(t.request.LockDelay)
		switch t.Reason {
		case Released:
			earliest = t.released
		case Revoked:
			earliest, free = min(t.revoked, t.overstayed), t.trusted+wire.ValidFor(t.request.TTL)
		case Expired:
		}
		f.require(t.ended >= earliest, "generation %d (TTL %v, renewed at %v) was reported as %s at %v, before %v",
			t.Generation, t.request.TTL, t.trusted, t.Reason, t.ended, earliest)
		if i+1 < len(l.tenures) {
			next := l.tenures[i+1]
			free = min(free, t.released, t.forced)
			f.require(next.began >= free, "generation %d began by %v, but generation %d (%s) kept the lease until %v",
				next.Generation, next.began, t.Generation, t.Reason, free)
		}
	}
}

// jobs is G11: no tenure follows the one that completed its key, and a key is
// refused only if something may have completed it.
func jobs(l *lease, f *findings) {
	completedBy := map[string]int64{}
	attempts := map[string][]*Call{}
	for _, call := range l.calls {
		t := l.tenure(call.Generation)
		if !call.CompleteJob || t == nil || t.request == nil {
			continue
		}
		key := t.request.JobKey
		completed := call.Outcome == Done || l.position[call.Request] > 0
		if completed && (completedBy[key] == 0 || t.Generation < completedBy[key]) {
			completedBy[key] = t.Generation
		}
		if completed || call.Kind == Release && !call.definite() {
			attempts[key] = append(attempts[key], call)
		}
	}
	for _, t := range l.tenures {
		if t.request != nil && completedBy[t.request.JobKey] != 0 {
			key := t.request.JobKey
			f.require(t.Generation <= completedBy[key], "generation %d was granted for job %s, which generation %d had completed",
				t.Generation, key, completedBy[key])
		}
	}
	for _, call := range l.calls {
		if call.Outcome == JobCompleted {
			possible := slices.ContainsFunc(attempts[call.JobKey], func(attempt *Call) bool { return attempt.Sent <= call.Answered })
			f.require(possible, "%v was refused for job %s, which nobody had completed", call, call.JobKey)
		}
	}
}

// knownErrors holds the service to its list of errors: a fault is no reason to
// call a request malformed, or to fail without saying how.
func knownErrors(l *lease, f *findings) {
	for _, call := range l.calls {
		f.require(call.Outcome != Unexpected, "%v: %s", call, call.Result)
	}
}
