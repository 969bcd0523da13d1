package batch

import (
	"container/list"
	"slices"
	"time"
)

const (
	// isolatedWidth is how many transactions the isolated lane runs at once, and
	// maxLong how many of them may be long. A running statement keeps one of MongoDB's
	// write tickets, of which a small server has four, and renewals need one too.
	isolatedWidth = 4
	maxLong       = 2

	// overdue is how long a lane waits for a transaction before it starts another
	// beside it. After replacing a frozen primary, MongoDB acknowledges only every 2 s,
	// and a renewal that waited its turn would miss one such chance when its lease is
	// nearly spent.
	overdue = 250 * time.Millisecond
)

// load is what the running groups take up.
type load struct {
	// shared and isolated leave out the overdue groups.
	shared, isolated int
	allIsolated      int
	long             int
	all              int
}

func (e *Engine[T]) load(now time.Time) (taken load) {
	for _, g := range e.running {
		if g == nil {
			continue
		}
		taken.all++
		if g.Long {
			taken.long++
		}
		if g.Isolated {
			taken.allIsolated++
		}
		switch {
		case now.Sub(g.started) >= overdue:
		case g.Isolated:
			taken.isolated++
		default:
			taken.shared++
		}
	}
	return taken
}

// Next returns a group that can start now, or nil. The caller must Finish it.
func (e *Engine[T]) Next(now time.Time) *Group[T] {
	e.endRests(now)
	e.forgetEmptied(now)
	if !e.anyTurn() {
		return nil
	}
	taken := e.load(now)
	if taken.all == len(e.running) {
		return nil
	}
	if taken.shared == 0 && e.urgent.Len()+e.shared.Len() > 0 {
		g := &Group[T]{}
		g.fill(&e.urgent, e.sharedCapacity)
		g.fill(&e.shared, e.sharedCapacity)
		return e.start(now, g)
	}
	// The last place is the shared lane's.
	if taken.isolated >= isolatedWidth || taken.allIsolated >= len(e.running)-1 {
		return nil
	}
	turns := &e.isolated
	if e.slow.Len() > 0 && taken.long < maxLong {
		turns = &e.slow
	}
	if turns.Len() == 0 {
		return nil
	}
	g := &Group[T]{Isolated: true}
	first := turns.Front().Value.(*queue[T])
	if first.kind == Grouped {
		g.fill(turns, e.config.Capacity)
	} else {
		g.accounts = append(g.accounts, first.owner)
		g.take(first)
		g.Long = taken.long < maxLong && !first.owner.runningLong
		turns.MoveToBack(first.turn)
	}
	return e.start(now, g)
}

func (e *Engine[T]) anyTurn() bool {
	return e.urgent.Len()+e.shared.Len()+e.isolated.Len()+e.slow.Len() > 0
}

// Deadline is when Next may have a group though nothing else has happened, or zero.
func (e *Engine[T]) Deadline(now time.Time) time.Time {
	deadline := e.restEnds
	if !e.anyTurn() {
		return deadline
	}
	for _, g := range e.running {
		if g != nil && now.Sub(g.started) < overdue {
			deadline = earliest(deadline, g.started.Add(overdue))
		}
	}
	return deadline
}

// fill adds up to a capacity from the queues that may share a group with the first
// in turn. It takes one request from each before it takes a second from any.
func (g *Group[T]) fill(turns *list.List, capacity int) {
	queues := nextInTurn[T](turns, capacity)
	for _, q := range queues {
		g.accounts = append(g.accounts, q.owner)
	}
	full := g.Weight + capacity
	for round := 1; len(queues) > 0; round++ {
		for _, q := range queues {
			if g.Weight >= full {
				return
			}
			g.take(q)
		}
		queues = slices.DeleteFunc(queues, func(q *queue[T]) bool { return len(q.requests) == 0 || round == q.owner.maxRequests })
	}
}

// nextInTurn returns as many queues as have room for their first request. Only
// leases at the same step of a search go together, or it would never narrow.
func nextInTurn[T comparable](turns *list.List, capacity int) (queues []*queue[T]) {
	if turns.Len() == 0 {
		return nil
	}
	maxLeases := turns.Front().Value.(*queue[T]).owner.maxLeases
	for turn := turns.Front(); turn != nil && capacity > 0; turn = turn.Next() {
		q := turn.Value.(*queue[T])
		if q.kind != Grouped || q.owner.maxLeases != maxLeases {
			continue
		}
		queues = append(queues, q)
		capacity -= q.requests[0].Weight
		if len(queues) == maxLeases {
			break
		}
	}
	return queues
}

func (g *Group[T]) take(q *queue[T]) {
	g.Requests = append(g.Requests, q.requests[0])
	g.Weight += q.requests[0].Weight
	q.requests[0] = Request[T]{}
	q.requests = q.requests[1:]
}

func (e *Engine[T]) start(now time.Time, g *Group[T]) *Group[T] {
	g.started = now
	g.Place = e.firstPlace
	for e.running[g.Place] != nil {
		g.Place = (g.Place + 1) % len(e.running)
	}
	e.running[g.Place] = g
	for _, a := range g.accounts {
		a.running++
		a.runningGrouped = a.runningGrouped || g.grouped()
		a.runningLong = a.runningLong || g.Long
		e.line(a)
	}
	return g
}

func (g *Group[T]) grouped() bool { return g.Requests[0].Kind == Grouped }
