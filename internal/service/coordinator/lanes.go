package coordinator

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// Between these bounds a lane finds how many leases a group can take. It takes
	// renewalsFor times as many renewals besides: they cost least, and after an
	// outage all are due.
	minGroup, maxGroup = 8, 256
	renewalsFor        = 4
	// maxShare bounds the events that one document carries.
	maxShare = 128
	// lingerTime is how long joining a queue waits to share another command's
	// commit. With others ahead it loses nothing by that, while a commit of its own
	// would hold up the next hand-off.
	lingerTime = 5 * time.Millisecond
	// maxYield bounds how long contended leases give way to the main lane.
	maxYield = 50 * time.Millisecond
	// slowCommit is how long a lane waits for a majority before it starts another group.
	// After replacing a frozen primary, MongoDB acknowledges only every 2 s, and a renewal
	// that waited its turn would miss one such chance when its lease is nearly spent.
	slowCommit = 250 * time.Millisecond
)

// A lane commits one group at a time, so the commands that arrive during a commit
// share the next. There are three, so that leases likely to conflict do not cost
// the others their transaction: the main lane, a side lane for timed commands
// and for leases that other instances change, and one for ends that must take
// the fence from writers.
type lane struct {
	name             string
	urgent, ordinary list
	// wake tells of work, and hurry of work that must not give way.
	wake, hurry chan struct{}
	// load is how long its last commit took, or zero while it is idle.
	load atomic.Int64
	// These belong to the goroutine that works the lane.
	size      store.GroupSize
	elections int64
}

// list holds entries in arrival order. One whose listed field points elsewhere has moved on.
type list []*entry

func newLane(name string) *lane {
	return &lane{name: name, wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1), size: fullSize()}
}

func fullSize() store.GroupSize { return store.GroupSize{Least: minGroup, Most: maxGroup} }

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func (c *Coordinator) enqueue(e *entry, cmd *command) {
	e.pending = append(e.pending, cmd)
	c.schedule(e, e.pending[len(e.pending)-1:])
}

// schedule sees to it that commands just added to an entry get a transaction.
func (c *Coordinator) schedule(e *entry, added []*command) {
	pressing := func(cmd *command) bool { return cmd.acquire() == nil || !cmd.acquire().Wait }
	if e.state.Phase != lease.Held || len(e.state.Queue) == 0 || slices.ContainsFunc(added, pressing) {
		c.list(e, added)
	} else if !e.busy && e.linger == nil && len(added) > 0 {
		e.linger = time.AfterFunc(lingerTime, func() {
			c.mutex.Lock()
			defer c.mutex.Unlock()
			e.linger = nil
			c.list(e, e.pending)
		})
	}
}

// list puts an entry in a lane, or moves it if the added commands call for that.
func (c *Coordinator) list(e *entry, added []*command) {
	if e.busy || len(added) == 0 {
		return
	}
	urgent := e.listed == &c.main.urgent || e.listed == &c.side.urgent
	ends, timed := e.listed == &c.ending.ordinary, e.listed == &c.side.ordinary || e.listed == &c.side.urgent
	for _, cmd := range added {
		switch cmd.rule.(type) {
		case lease.Renew:
			urgent = true
		case lease.Release, lease.Revoke, lease.Lapse:
			ends = ends || e.state.FenceOpen
		}
		if timed = timed || cmd.timed; cmd.timed {
			signal(c.side.hurry)
		}
	}
	target := c.main
	if ends {
		target, urgent = c.ending, false
	} else if timed || e.contended(time.Now()) {
		target = c.side
	}
	waiting := &target.ordinary
	if urgent {
		waiting = &target.urgent
	}
	if e.listed != waiting {
		e.listed, *waiting = waiting, append(*waiting, e)
		signal(target.wake)
	}
}

// runLane works a lane until ctx ends, or until a slow commit makes it pass the lane on.
func (c *Coordinator) runLane(ctx context.Context, l *lane) {
	for ctx.Err() == nil {
		shares := c.take(l, l.size.Get())
		if len(shares) == 0 {
			l.load.Store(0)
			select {
			case <-ctx.Done():
			case <-l.wake:
			}
			continue
		}
		start := time.Now()
		keepLane := func() bool { return true }
		c.commit(ctx, &group{lane: l, shares: shares}, func(err error) {
			// Half of the limit, so that a group also survives MongoDB slowing down.
			l.size.Note(time.Since(start), store.AttemptTimeout/2)
			if latest := c.store.Elections(); latest != l.elections {
				// What was slow was the wait for a primary, and now every renewal is due.
				l.size, l.elections = fullSize(), latest
			}
			if err == nil {
				keepLane = c.startAfter(slowCommit, func() { c.runLane(ctx, l) })
			}
		})
		if l.load.Store(int64(time.Since(start))); !keepLane() {
			return
		}
		if l == c.side {
			c.giveWay(l.hurry)
		}
	}
}

// startAfter is time.AfterFunc for work that Run waits for. Call cancel once.
func (c *Coordinator) startAfter(delay time.Duration, work func()) (cancel func() bool) {
	c.running.Add(1)
	timer := time.AfterFunc(delay, func() {
		defer c.running.Done()
		work()
	})
	return func() bool {
		stopped := timer.Stop()
		if stopped {
			c.running.Done()
		}
		return stopped
	}
}

// giveWay pauses for about one commit of the main lane, if that is busy. A contended
// lease takes many small transactions, each of which costs as much as dozens of
// leases in a large one.
func (c *Coordinator) giveWay(hurry <-chan struct{}) {
	if load := time.Duration(c.main.load.Load()); load > 0 {
		select {
		case <-hurry:
		case <-time.After(min(load, maxYield)):
		}
	}
}

func (c *Coordinator) take(l *lane, size int) []*share {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	shares := l.urgent.take(nil, renewalsFor*size)
	return l.ordinary.take(shares, len(shares)+size)
}

func (l *list) take(shares []*share, limit int) []*share {
	for len(*l) > 0 && len(shares) < limit {
		e := (*l)[0]
		(*l)[0], *l = nil, (*l)[1:]
		if e.listed != l {
			continue
		}
		if e.listed = nil; len(e.pending) > 0 {
			if e.busy = true; e.linger != nil && e.linger.Stop() {
				e.linger = nil
			}
			taken := &share{entry: e}
			taken.refill()
			shares = append(shares, taken)
		}
	}
	return shares
}

// refill moves pending commands into the share. Renewals go first, which lets
// them beat an expiry that has not committed, but leave a quarter of the room to
// the rest, which keep their order.
func (s *share) refill() {
	e, room := s.entry, max(maxShare-len(s.commands), 0)
	renewalsFirst(e.pending)
	waiting := leadingRenewals(e.pending)
	others := min(len(e.pending)-waiting, max(room-waiting, room/4))
	renewals := min(waiting, room-others)
	s.commands = append(append(s.commands, e.pending[:renewals]...), e.pending[waiting:waiting+others]...)
	e.pending = slices.Delete(slices.Delete(e.pending, waiting, waiting+others), 0, renewals)
	renewalsFirst(s.commands)
}

func leadingRenewals(commands []*command) (count int) {
	for count < len(commands) && isRenewal(commands[count].rule) {
		count++
	}
	return count
}

func renewalsFirst(commands []*command) {
	rank := func(cmd *command) int {
		if isRenewal(cmd.rule) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(commands, func(a, b *command) int { return rank(a) - rank(b) })
}
