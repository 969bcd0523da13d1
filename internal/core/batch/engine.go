package batch

import (
	"container/list"
	"math/rand/v2"
	"slices"
	"time"
)

// Kind says whether a request can share a transaction.
type Kind int

const (
	// Grouped shares a transaction with others.
	Grouped Kind = iota
	// Large would take much of a group's time, so it goes alone.
	Large
	// Slow has run out of time even alone, and waits for a Long transaction.
	Slow

	kinds
)

// Request is one unit of work.
type Request[T comparable] struct {
	Value T
	Lease string
	Kind  Kind
	// Weight is the part of a group's capacity that it takes.
	Weight int
	// Urgent has room of its own in each shared group, and gives way to nothing.
	Urgent bool
	// Risky is likely to conflict, so it stays out of the shared lane.
	Risky bool
}

// Group is the requests of one transaction.
type Group[T comparable] struct {
	Requests []Request[T]
	// Weight is that of all its requests.
	Weight int
	// Place is a number below Config.Places that no other running group has.
	Place int
	// Isolated says that it is not in the shared lane.
	Isolated bool
	// Long allows the group's one request its full time.
	Long bool

	accounts []*account[T]
	started  time.Time
}

// Config fits an engine to its work.
type Config struct {
	// Places is how many transactions may run at once. It is at least two.
	Places int
	// Capacity is the most weight in one group.
	Capacity int
	// GiveWay is the longest that a lease in the isolated lane rests between its
	// transactions while the shared lane is busy.
	GiveWay time.Duration
	// Random spreads retries. With the same seed the engine does the same.
	Random *rand.Rand
}

// Engine holds the requests that wait for a transaction.
type Engine[T comparable] struct {
	config   Config
	accounts map[string]*account[T]

	// These are the turns: each lists the queues that could start now, next one first.
	urgent, shared, isolated, slow list.List
	// resting are the accounts that sit out a pause, and restEnds is when the first is done.
	resting  []*account[T]
	restEnds time.Time
	// emptied are the isolated accounts that have run out of requests, oldest first.
	emptied []emptied[T]

	// running is indexed by place. The search for a free one starts at firstPlace.
	running    []*Group[T]
	firstPlace int

	// sharedCapacity falls below Config.Capacity while MongoDB struggles. Groups
	// that started before resetAt do not change it.
	sharedCapacity int
	resetAt        time.Time
	// sharedTime is how long the shared lane's last transaction took.
	sharedTime time.Duration
}

// New makes an empty engine.
func New[T comparable](config Config) *Engine[T] {
	return &Engine[T]{
		config:         config,
		accounts:       map[string]*account[T]{},
		running:        make([]*Group[T], config.Places),
		sharedCapacity: config.Capacity,
	}
}

// Add queues a request behind the others of its lease.
func (e *Engine[T]) Add(request Request[T]) {
	owner := e.account(request.Lease)
	waiting := &owner.queues[request.Kind]
	waiting.requests = append(waiting.requests, request)
	e.line(owner)
}

// Retry queues the requests of a failed group ahead of the others of their leases.
func (e *Engine[T]) Retry(requests ...Request[T]) {
	for _, request := range slices.Backward(requests) {
		owner := e.account(request.Lease)
		waiting := &owner.queues[request.Kind]
		waiting.requests = slices.Insert(waiting.requests, 0, request)
	}
	for _, request := range requests {
		e.line(e.accounts[request.Lease])
	}
}

// Remove takes a request out, and reports whether it was waiting.
func (e *Engine[T]) Remove(now time.Time, lease string, value T) bool {
	owner := e.accounts[lease]
	if owner == nil {
		return false
	}
	for kind := range owner.queues {
		waiting := &owner.queues[kind]
		index := slices.IndexFunc(waiting.requests, func(request Request[T]) bool { return request.Value == value })
		if index >= 0 {
			waiting.requests = slices.Delete(waiting.requests, index, index+1)
			e.line(owner)
			e.retire(now, owner)
			return true
		}
	}
	return false
}

// Backlog is how many requests of an isolated lease are waiting. It is zero for any other lease.
func (e *Engine[T]) Backlog(lease string) int {
	owner := e.accounts[lease]
	if owner == nil || owner.maxLeases == 0 {
		return 0
	}
	return owner.waiting()
}

// Reset returns to full groups. What was slow before an election was the wait for
// a primary, and after one every renewal is due.
func (e *Engine[T]) Reset(now time.Time) {
	e.sharedCapacity = e.config.Capacity
	e.resetAt = now
}
