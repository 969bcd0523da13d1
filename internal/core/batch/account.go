package batch

import (
	"container/list"
	"slices"
	"time"
)

// maxPerLease leaves half of the isolated lane to others, whatever one lease does.
const maxPerLease = isolatedWidth / 2

// account is one lease's requests and its record of trouble. It exists while the
// lease has requests or is isolated.
type account[T comparable] struct {
	name   string
	queues [kinds]queue[T]
	record

	// running counts its transactions. At most one is grouped, because two would
	// fight over the documents that the lease's requests share, and at most one is long.
	running                     int
	runningGrouped, runningLong bool
	// restUntil is zero unless the account is among the engine's resting ones.
	restUntil time.Time
	// givingWay says that an urgent request ends the rest.
	givingWay bool
}

// record is what is held against a lease. It is zero for one in the shared lane.
type record struct {
	// maxLeases is the most leases in its groups, itself included.
	maxLeases int
	// maxRequests, if set, is the most of its requests in one group.
	maxRequests int
	// isolatedUntil is when a success may clear the record.
	isolatedUntil time.Time
	// conflicts counts its transactions that conflicted one after another.
	conflicts int
}

// queue is one lease's waiting requests of one kind.
type queue[T comparable] struct {
	owner    *account[T]
	kind     Kind
	requests []Request[T]
	// turn is its place in turns. Both are nil while it cannot start.
	turn  *list.Element
	turns *list.List
}

type emptied[T comparable] struct {
	account *account[T]
	at      time.Time
}

func (e *Engine[T]) account(name string) *account[T] {
	found := e.accounts[name]
	if found == nil {
		found = &account[T]{name: name}
		for kind := range kinds {
			found.queues[kind] = queue[T]{owner: found, kind: kind}
		}
		e.accounts[name] = found
	}
	return found
}

func (a *account[T]) waiting() int {
	return len(a.queues[Grouped].requests) + len(a.queues[Large].requests) + len(a.queues[Slow].requests)
}

// line puts each of an account's queues in the turns where it now belongs.
func (e *Engine[T]) line(a *account[T]) {
	for kind := range a.queues {
		q := &a.queues[kind]
		turns := e.turnsFor(q)
		if turns == q.turns {
			continue
		}
		if q.turns != nil {
			q.turns.Remove(q.turn)
		}
		q.turns = turns
		q.turn = nil
		if turns != nil {
			q.turn = turns.PushBack(q)
		}
	}
}

// turnsFor is nil for a queue that cannot start.
func (e *Engine[T]) turnsFor(q *queue[T]) *list.List {
	a := q.owner
	if len(q.requests) == 0 || q.kind == Grouped && a.runningGrouped || q.kind == Slow && a.runningLong {
		return nil
	}
	next := &q.requests[0]
	if q.kind == Grouped && a.maxLeases == 0 && !next.Risky {
		if next.Urgent {
			return &e.urgent
		}
		return &e.shared
	}
	resting := !a.restUntil.IsZero() && (!a.givingWay || !next.Urgent)
	switch {
	case resting || a.running >= maxPerLease:
		return nil
	case q.kind == Slow:
		return &e.slow
	default:
		return &e.isolated
	}
}

// rest keeps an account out of the isolated lane until a time.
func (e *Engine[T]) rest(a *account[T], until time.Time, givingWay bool) {
	if a.restUntil.IsZero() {
		e.resting = append(e.resting, a)
	}
	a.restUntil = until
	a.givingWay = givingWay
	e.restEnds = earliest(e.restEnds, until)
}

// endRests gives their turns back to the accounts whose pause is over.
func (e *Engine[T]) endRests(now time.Time) {
	if e.restEnds.IsZero() || now.Before(e.restEnds) {
		return
	}
	e.restEnds = time.Time{}
	e.resting = slices.DeleteFunc(e.resting, func(a *account[T]) bool {
		if now.Before(a.restUntil) {
			e.restEnds = earliest(e.restEnds, a.restUntil)
			return false
		}
		a.restUntil = time.Time{}
		e.line(a)
		e.retire(now, a)
		return true
	})
}

// retire drops an account that has no work. An isolated one stays for isolationTime,
// since its callers' next requests are on their way.
func (e *Engine[T]) retire(now time.Time, a *account[T]) {
	switch {
	case !a.idle():
	case a.maxLeases == 0:
		delete(e.accounts, a.name)
	default:
		e.emptied = append(e.emptied, emptied[T]{a, now})
	}
}

func (a *account[T]) idle() bool { return a.running == 0 && a.waiting() == 0 && a.restUntil.IsZero() }

// forgetEmptied drops the isolated accounts to which no request has come.
func (e *Engine[T]) forgetEmptied(now time.Time) {
	for len(e.emptied) > 0 && now.Sub(e.emptied[0].at) >= isolationTime {
		a := e.emptied[0].account
		e.emptied[0] = emptied[T]{}
		e.emptied = e.emptied[1:]
		if e.accounts[a.name] == a && a.idle() && !now.Before(a.isolatedUntil) {
			delete(e.accounts, a.name)
		}
	}
}

// earliest takes the zero time to mean never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
