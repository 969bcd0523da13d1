package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/lease"
)

const (
	// maxGroup keeps a transaction to some tens of milliseconds.
	maxGroup = 512
	// minOrdinary is the share of a group that renewals cannot take.
	minOrdinary = maxGroup / 4
	// maxShare bounds the events that one document carries.
	maxShare = 128
)

// A lane commits one group at a time, so the commands that arrive during a commit
// share the next. There are three, so that leases likely to conflict do not cost
// the others their transaction: the main lane, a side lane for timed commands
// and for leases that other instances change, and one for ends that must take
// the fence from writers.
type lane struct {
	name             string
	urgent, ordinary list
	wake             chan struct{}
}

// list holds entries in arrival order. One whose listed field points elsewhere has moved on.
type list []*entry

func newLane(name string) *lane { return &lane{name: name, wake: make(chan struct{}, 1)} }

func (c *Coordinator) enqueue(e *entry, cmd *command) {
	e.pending = append(e.pending, cmd)
	c.schedule(e, e.pending[len(e.pending)-1:])
}

// schedule lists an entry that has work, or moves it if the added commands call for that.
func (c *Coordinator) schedule(e *entry, added []*command) {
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
		timed = timed || cmd.timed
	}
	target := c.main
	if ends {
		target, urgent = c.ending, false
	} else if timed || !e.contendedUntil.IsZero() && time.Now().Before(e.contendedUntil) {
		target = c.side
	}
	waiting := &target.ordinary
	if urgent {
		waiting = &target.urgent
	}
	if e.listed != waiting {
		e.listed, *waiting = waiting, append(*waiting, e)
		select {
		case target.wake <- struct{}{}:
		default:
		}
	}
}

func (c *Coordinator) runLane(ctx context.Context, l *lane) {
	for ctx.Err() == nil {
		if shares := c.take(l); len(shares) > 0 {
			c.commit(ctx, &group{lane: l, shares: shares, readLeases: l == c.side})
			continue
		}
		select {
		case <-ctx.Done():
		case <-l.wake:
		}
	}
}

func (c *Coordinator) take(l *lane) []*share {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	shares := l.urgent.take(nil, maxGroup-min(len(l.ordinary), minOrdinary))
	return l.ordinary.take(shares, maxGroup)
}

func (l *list) take(shares []*share, limit int) []*share {
	for len(*l) > 0 && len(shares) < limit {
		e := (*l)[0]
		(*l)[0], *l = nil, (*l)[1:]
		if e.listed != l {
			continue
		}
		if e.listed = nil; len(e.pending) > 0 {
			e.busy = true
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
