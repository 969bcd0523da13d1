package batch

import (
	"slices"
	"time"
)

const (
	// parts is how many parts a troubled group is cut into. Each step of a search for
	// a slow request costs a group's time limit, and three steps find one among 512.
	parts = 8
	// isolationTime is how long a lease must go without trouble to share groups again.
	isolationTime = time.Second
	// passingConflicts is how often a lease's group is tried again whole. Most
	// conflicts are with a transaction that is about to commit.
	passingConflicts = 3

	// The pause after a conflict grows between these. It stays short, because MongoDB
	// does not queue blocked writers: it serves whoever happens to come next.
	minPause = time.Millisecond
	maxPause = 32 * time.Millisecond

	// minCapacityShare is the least part of its capacity that the shared lane shrinks to.
	minCapacityShare = 32
)

// Trouble is what went wrong with a group, as far as its requests may be to blame.
type Trouble int

const (
	// None also covers a failure of MongoDB itself.
	None Trouble = iota
	// Crawled committed, but took longer than its weight explains.
	Crawled
	// Conflicted met another transaction.
	Conflicted
	// Failed would fail again.
	Failed
)

// Report is how a group's transaction went.
type Report struct {
	Trouble Trouble
	// Blamed are the leases that are known to be at fault.
	Blamed []string
	// Took is how long its statements ran, and Limit how long they were allowed.
	Took, Limit time.Duration
}

// Finish frees a group's place and holds its trouble against its leases. Requests
// that go on must have been queued again.
func (e *Engine[T]) Finish(now time.Time, g *Group[T], report Report) {
	e.running[g.Place] = nil
	if !g.Isolated {
		e.sharedTime = now.Sub(g.started)
		e.adaptCapacity(g, report)
	}
	if report.Trouble == Conflicted {
		// A place can stand for a document, and another instance may be using this one's.
		e.firstPlace = e.config.Random.IntN(len(e.running))
	}
	giveWay := e.giveWay(now, g)
	for _, a := range g.accounts {
		a.running--
		a.runningGrouped = a.runningGrouped && !g.grouped()
		a.runningLong = a.runningLong && !g.Long
		switch {
		case report.Trouble == None:
			a.succeed(now)
		case len(g.accounts) == 1:
			a.blame(now, g, report.Trouble)
		case slices.Contains(report.Blamed, a.name):
			a.isolate(now)
		default:
			a.maxLeases = divide(len(g.accounts))
		}
		pause := giveWay
		if report.Trouble == Conflicted && len(g.accounts) == 1 {
			pause = max(pause, e.pause(a, g))
		}
		if pause > 0 {
			e.rest(a, now.Add(pause), giveWay > 0)
		}
		e.line(a)
		e.retire(now, a)
	}
}

func divide(count int) int { return (count + parts - 1) / parts }

func (r *record) succeed(now time.Time) {
	if !now.Before(r.isolatedUntil) {
		*r = record{}
		return
	}
	r.conflicts = 0
	// Doubling stops well above any group's size.
	r.maxRequests = min(2*r.maxRequests, 1<<16)
}

func (r *record) isolate(now time.Time) {
	r.maxLeases = 1
	r.isolatedUntil = now.Add(isolationTime)
}

// blame is for the trouble of a group that had no other lease.
func (a *account[T]) blame(now time.Time, g *Group[T], trouble Trouble) {
	a.isolate(now)
	if trouble == Conflicted {
		a.conflicts++
	}
	lasting := trouble == Failed || trouble == Conflicted && a.conflicts > passingConflicts
	if lasting && g.grouped() {
		a.maxRequests = divide(len(g.Requests))
	}
}

// pause is spread over the lease's waiting requests, so that each is tried about as
// often whether one is blocked or a thousand.
func (e *Engine[T]) pause(a *account[T], g *Group[T]) time.Duration {
	pause := min(minPause<<min(a.conflicts, 16), maxPause)
	pause = time.Duration(e.config.Random.Int64N(int64(pause)))
	return pause * time.Duration(len(g.Requests)) / time.Duration(max(a.waiting(), len(g.Requests)))
}

// giveWay is about one commit of the shared lane, if that is busy. A contended lease
// takes many small transactions, each of which costs as much as dozens of leases in
// a large one.
func (e *Engine[T]) giveWay(now time.Time, g *Group[T]) time.Duration {
	urgent := slices.ContainsFunc(g.Requests, func(request Request[T]) bool { return request.Urgent })
	if !g.Isolated || urgent || e.load(now).shared == 0 {
		return 0
	}
	return min(e.sharedTime, e.config.GiveWay)
}

// adaptCapacity finds how much fits in one transaction. On a struggling MongoDB a
// group of a fixed size would run out of time, come back and run out again.
func (e *Engine[T]) adaptCapacity(g *Group[T], report Report) {
	switch {
	case g.started.Before(e.resetAt):
	case report.Took > report.Limit*3/4:
		e.sharedCapacity = max(e.sharedCapacity/4, e.config.Capacity/minCapacityShare)
	case report.Took < report.Limit/3:
		e.sharedCapacity = min(e.sharedCapacity*2, e.config.Capacity)
	}
}
