package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// never is later than any reading, with room to add a TTL to it.
const never = time.Duration(math.MaxInt64 / 2)

// lease is the part of a history that concerns one name.
type lease struct {
	history *History
	name    string
	// calls are in the order of sending, and so are the attempts of each request.
	calls    []*Call
	requests map[string][]*Call
	// sharers are the calls that have each Shared id.
	sharers map[string][]*Call
	// handovers are the calls of that kind that may have been applied.
	handovers []*Call
	// tenures are in the order of their generations.
	tenures []*tenure
	ledger  Ledger
	// position is where each applied write first stands in the ledger, from 1.
	position map[string]int
	watches  [][]segment
	// guests are the joint writes of other leases that name this one.
	guests []guest
	// family is nil unless this is a name with seats, or one of them.
	family *family
	// disturbances leaves out those that were over well before the first call or began long after the last.
	disturbances []Disturbance
}

// tenure gathers the moments that bound one grant. One that did not come is never.
type tenure struct {
	Tenure
	// request is the first sending of the Acquire; nil if nobody sent one.
	request *Call
	// began and ended are the first reports of each to anyone.
	began, ended time.Duration
	// trusted is when the last acknowledged grant or renewal was sent, and touched
	// when the last one that may have been applied came back.
	trusted, touched time.Duration
	// released, revoked and forced are the first sendings of each.
	released, revoked, forced time.Duration
	// overstayed is the first moment at which a handover lets the service revoke it.
	overstayed time.Duration
	// keeper is the client that has listed it in a bundle, if any has.
	keeper string
}

// segment is what one watcher saw of one lease from one snapshot to the next.
type segment struct {
	opened time.Duration
	last   bool
	events []Event
}

func index(history *History) []*lease {
	byName := map[string]*lease{}
	won := seatsWon(history)
	for i := range history.Calls {
		call := &history.Calls[i]
		name := call.filedUnder(won)
		if byName[name] == nil {
			byName[name] = &lease{history: history, name: name}
		}
		byName[name].calls = append(byName[name].calls, call)
	}
	for _, events := range history.Watchers {
		splitWatch(events, byName)
	}
	leases := slices.SortedFunc(maps.Values(byName), func(a, b *lease) int { return cmp.Compare(a.name, b.name) })
	for _, l := range leases {
		l.indexCalls()
		l.indexTenures()
		l.indexHandovers()
	}
	indexGuests(leases, byName)
	indexFamilies(leases)
	return leases
}

func splitWatch(events []Event, byName map[string]*lease) {
	var resets []segment
	for _, event := range events {
		if event.Type == Reset {
			resets = append(resets, segment{opened: event.Received})
		}
	}
	if len(resets) == 0 {
		// With no snapshot the watcher owes every event since the start.
		resets, events = []segment{{}}, append([]Event{{Type: Reset}}, events...)
	}
	resets[len(resets)-1].last = true
	for _, l := range byName {
		l.watches = append(l.watches, slices.Clone(resets))
	}
	current := -1
	for _, event := range events {
		if event.Type == Reset {
			current++
		} else if l := byName[event.Name]; l != nil {
			seen := &l.watches[len(l.watches)-1][max(current, 0)]
			seen.events = append(seen.events, event)
		}
	}
}

func (l *lease) indexCalls() {
	slices.SortStableFunc(l.calls, func(a, b *Call) int { return cmp.Compare(a.Sent, b.Sent) })
	l.requests = map[string][]*Call{}
	l.sharers = map[string][]*Call{}
	var horizon, longest time.Duration
	for _, call := range l.calls {
		horizon, longest = max(horizon, call.Answered), max(longest, call.TTL+call.LockDelay)
		if call.Request != "" {
			l.requests[call.Request] = append(l.requests[call.Request], call)
		}
		if call.Shared != "" {
			l.sharers[call.Shared] = append(l.sharers[call.Shared], call)
		}
	}
	for _, disturbance := range l.history.Disturbances {
		if disturbance.To+2*holderGrace >= l.calls[0].Sent && disturbance.From <= horizon+2*(longest+isolation+l.history.Slack) {
			l.disturbances = append(l.disturbances, disturbance)
		}
	}
	l.ledger = l.history.Ledgers[l.name]
	l.position = map[string]int{}
	for i, request := range slices.Backward(l.ledger.Order) {
		l.position[request] = i + 1
	}
}

func (l *lease) indexTenures() {
	for _, stored := range l.history.Tenures[l.name] {
		l.tenures = append(l.tenures, &tenure{
			Tenure: stored, request: l.first(stored.Request),
			began: never, ended: never, released: never, revoked: never, forced: never,
		})
	}
	slices.SortStableFunc(l.tenures, func(a, b *tenure) int { return cmp.Compare(a.Generation, b.Generation) })
	for _, call := range l.calls {
		if t := l.tenure(call.Generation); t != nil {
			t.noteCall(call)
		}
	}
	for _, t := range l.tenures {
		// A takeover by another nonce is a forced revoke.
		if rival := l.rival(t.request); rival != nil {
			t.revoked = min(t.revoked, rival.Sent)
			t.forced = min(t.forced, rival.Sent)
		}
	}
	for _, segments := range l.watches {
		for _, seen := range segments {
			for _, event := range seen.events {
				if t := l.tenure(event.Generation); t != nil {
					t.report(event.Received, event.Type == Ended || event.Type == SeenFree)
				}
			}
		}
	}
	// Any news of a tenure is news that those before it are over.
	for i := len(l.tenures) - 2; i >= 0; i-- {
		l.tenures[i].report(l.tenures[i+1].began, true)
	}
}

func (t *tenure) report(at time.Duration, over bool) {
	t.began = min(t.began, at)
	if over {
		t.ended = min(t.ended, at)
	}
}

func (t *tenure) noteCall(call *Call) {
	t.keeper = cmp.Or(t.keeper, call.Keeper)
	if call.showsCurrent() || call.showsEnded() {
		t.report(call.Answered, call.showsEnded())
	}
	switch {
	case call.Kind == Renew && call.Outcome == Done:
		t.trusted, t.touched = max(t.trusted, call.Sent), max(t.touched, call.Answered)
	case call.Kind == Renew && !call.definite(), call.Kind == Acquire && call.Outcome == Done:
		t.touched = max(t.touched, call.Answered)
	case call.Kind == Release:
		t.released = min(t.released, call.Sent)
	case call.Kind == Revoke:
		t.revoked = min(t.revoked, call.Sent)
		if call.Force {
			t.forced = min(t.forced, call.Sent)
		}
	}
	if t.request != nil {
		t.trusted = max(t.trusted, t.request.Sent)
	}
}

// showsCurrent reports whether the answer says that the call's generation was
// current at some moment since asOf.
func (c *Call) showsCurrent() bool {
	if c.Outcome == Held {
		return c.Generation != 0
	}
	return c.Outcome == Done && c.Generation != 0 && slices.Contains([]Kind{Acquire, Renew, Check, Write, Get, Handover}, c.Kind)
}

// showsEnded reports whether the answer says that the call's generation is not current.
func (c *Call) showsEnded() bool {
	if c.Outcome == Lost {
		return len(c.Also) == 0 || c.Blamed == c.Name
	}
	return c.Outcome == Done && (c.Kind == Release || c.Kind == Revoke)
}

// asOf is the earliest moment that an answer may describe. A replayed write or
// refusal repeats the first answer; a replayed grant describes the present.
func (l *lease) asOf(call *Call) time.Duration {
	if call.Shared != "" && !granted(call) {
		return l.sharers[call.Shared][0].Sent
	}
	if call.Kind == Write || call.Kind == Acquire && !granted(call) {
		return l.first(call.Request).Sent
	}
	return call.Sent
}

func (l *lease) first(request string) *Call {
	if attempts := l.requests[request]; len(attempts) > 0 {
		return attempts[0]
	}
	return nil
}

// rival is the first call with the same request id and another nonce, or nil.
func (l *lease) rival(call *Call) *Call {
	if call == nil {
		return nil
	}
	for _, other := range l.sharers[call.Shared] {
		if other.Request != call.Request {
			return other
		}
	}
	return nil
}

// answer is the definite answer to a request that came back first, or nil.
func (l *lease) answer(request string) *Call {
	var earliest *Call
	for _, attempt := range l.requests[request] {
		if attempt.definite() && (earliest == nil || attempt.Answered < earliest.Answered) {
			earliest = attempt
		}
	}
	return earliest
}

func (l *lease) tenure(generation int64) *tenure {
	i, found := slices.BinarySearchFunc(l.tenures, generation, func(t *tenure, generation int64) int {
		return cmp.Compare(t.Generation, generation)
	})
	if !found {
		return nil
	}
	return l.tenures[i]
}

// disturbed counts the disturbances that overlap a span and satisfy a condition.
func (l *lease) disturbed(from, to time.Duration, counts func(Disturbance) bool) int {
	count := 0
	for _, disturbance := range l.disturbances {
		if disturbance.From <= to && from <= disturbance.To && counts(disturbance) {
			count++
		}
	}
	return count
}

func (l *lease) calm(from, to time.Duration) bool {
	return l.disturbed(from, to, func(Disturbance) bool { return true }) == 0
}

// healthy reports whether MongoDB and the call's own instance were well throughout it.
func (l *lease) healthy(call *Call) bool { return l.well(call.Instance, call.Sent, call.Answered) }

func (l *lease) well(instance int, from, to time.Duration) bool {
	return l.disturbed(from, to, func(d Disturbance) bool { return d.Instance == Everything || d.Instance == instance }) == 0
}
