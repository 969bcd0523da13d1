package writer

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// contendedTime is how long a lease's writes go to the side lane after a conflict.
	contendedTime = time.Second
	// conflictPause is about as long as another transaction holds a small group's documents.
	conflictPause = 4 * time.Millisecond
	// sideRetries gives a passing conflict time to pass, since halving a group
	// costs up to two transactions for each write.
	sideRetries = 3
	// slowParts is how many parts a group that ran out of time is cut into.
	slowParts = 8
)

// thin sends a group that ran out of time to the side lane in smaller groups, until
// what is slow is among so few that they can run apart. Running all of them apart
// at once would, if they share a document, leave them fighting over it.
func (g *group) thin() {
	company := len(g.writes) / slowParts
	if company == 0 {
		g.dismissAll(runApart)
		return
	}
	for _, member := range g.writes {
		member.company = company
	}
	g.dismissAll(again)
}

// separate deals with a group that conflicted, or failed with nobody to blame. It
// leaves the group empty or ready for another attempt.
func (w *Writer) separate(ctx context.Context, g *group, err error) {
	conflict := classify(err) != store.Rejected
	writes := g.writes
	slices.SortStableFunc(writes, func(a, b *write) int { return strings.Compare(a.Name, b.Name) })
	oneLease := writes[0].Name == writes[len(writes)-1].Name
	if conflict {
		// A sweep kills only what has been idle for a second, so asking early is safe.
		w.sweeps.Do(func() { w.store.Unblock("") })
		if oneLease && g.slot < firstApartSlot {
			w.contention.add(writes[0].Name)
		}
	}
	switch {
	case conflict && g.retries > 0:
		g.retries--
		_ = pause(ctx, rand.N(conflictPause)) // The next attempt notices a context that has ended.
	case len(writes) == 1, conflict && g.slot == mainSlot, oneLease && errors.Is(err, store.ErrAtFence):
		g.dismissAll(conflicted)
	default:
		g.writes = nil
		middle := cut(writes)
		for _, half := range [][]*write{writes[:middle:middle], writes[middle:]} {
			w.commit(ctx, &group{lane: g.lane, slot: g.slot, limit: g.limit, readReceipts: g.readReceipts, writes: half})
		}
	}
}

// cut halves sorted writes, between two leases if it can, which finds a contended
// fence in few steps.
func cut(writes []*write) int {
	pivot := writes[len(writes)/2].Name
	if first := slices.IndexFunc(writes, func(other *write) bool { return other.Name == pivot }); first > 0 {
		return first
	}
	if next := slices.IndexFunc(writes, func(other *write) bool { return other.Name != pivot }); next > 0 {
		return next
	}
	return len(writes) / 2
}

// contention remembers the leases whose writes have just conflicted.
type contention struct {
	mutex sync.Mutex
	until map[string]time.Time
}

func (c *contention) add(name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	if c.until == nil {
		c.until = map[string]time.Time{}
	}
	if _, known := c.until[name]; !known {
		for other, until := range c.until {
			if until.Before(now) {
				delete(c.until, other)
			}
		}
	}
	c.until[name] = now.Add(contendedTime)
}

func (c *contention) has(name string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	until, known := c.until[name]
	return known && time.Now().Before(until)
}
