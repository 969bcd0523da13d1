// Package watch fans the change stream out to watchers.
//
// A watcher gets every event of its leases once and in order, or else a new
// snapshot: never a silent gap. Publishing never waits for a watcher, and queues
// nothing for one: all read from one list of recent events. A watcher that falls
// behind that list finds its own way back, from a change stream of its own or from
// a snapshot. What it reads for itself counts against the memory budget, and is
// taken away again if its caller stops reading.
package watch

import (
	"math"
	"sort"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxRecentBytes holds about 16,000 events of leases with short values.
	maxRecentBytes = 8 << 20

	maxWatchers = 10000
	// maxCatchUps bounds the change streams that watchers open for themselves.
	maxCatchUps = 8
	// heartbeatPause and the store's one heartbeat a second give watchers one every
	// 2 to 3 s, well inside the 5 s that the API promises.
	heartbeatPause = 1900 * time.Millisecond
)

// Hub serves one instance's watchers.
type Hub struct {
	store     store.Store
	budget    *budget.Budget
	telemetry *telemetry.Recorder
	now       func() time.Time
	admitted  *semaphore.Weighted
	catchUps  *semaphore.Weighted

	mutex sync.Mutex
	// recent holds every event after floor, up to latest.
	recent        []item
	recentBytes   int
	floor, latest position
	heartbeatAt   time.Time
	// subscriptions are keyed by name, or by "" if they select a prefix. What happens
	// to one does not depend on the others, so their order does not matter.
	subscriptions map[string]map[*subscription]struct{}
	refusal       error
}

// subscription is a watcher's place among the recent events.
type subscription struct {
	selection store.Selection
	after     position
	// event and heartbeat are the first of each that it has not taken, or zero.
	event, heartbeat position
	// dropped says that the hub has stopped feeding it. With an error the watch ends too.
	dropped bool
	err     error
	wake    chan<- struct{}
}

// NewHub makes a hub that knows no events until Reset. Now times the heartbeats.
func NewHub(source store.Store, memory *budget.Budget, recorder *telemetry.Recorder, now func() time.Time) *Hub {
	return &Hub{
		store: source, budget: memory, telemetry: recorder, now: now, floor: endOf(math.MaxUint64),
		admitted: semaphore.NewWeighted(maxWatchers), catchUps: semaphore.NewWeighted(maxCatchUps),
		subscriptions: map[string]map[*subscription]struct{}{},
	}
}

// Reset says that notices will follow from a time on, perhaps after a gap.
func (h *Hub) Reset(at store.Time) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.recent = nil
	h.recentBytes = 0
	h.floor = endOf(at)
	h.latest = endOf(at)
	h.each(func(s *subscription) { h.drop(s, nil) })
}

// Interrupt ends every open watch with an error.
func (h *Hub) Interrupt(err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.each(func(s *subscription) { h.drop(s, err) })
}

// Drain ends every watch, open or later.
func (h *Hub) Drain() {
	err := wire.Unavailable("this instance is shutting down")
	h.mutex.Lock()
	h.refusal = err
	h.mutex.Unlock()
	h.Interrupt(err)
}

// Publish takes the change stream's next notice. It ignores one that it has had.
func (h *Hub) Publish(notice *store.Notice) {
	published := items(notice)
	if len(published) == 0 {
		return
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, next := range published {
		if !next.position.after(h.latest) {
			continue
		}
		h.latest = next.position
		if next.state == nil {
			h.publishHeartbeat(next.position)
		} else {
			h.publishEvent(next)
		}
	}
}

func (h *Hub) publishHeartbeat(at position) {
	now := h.now()
	if now.Sub(h.heartbeatAt) < heartbeatPause {
		return
	}
	h.heartbeatAt = now
	h.each(func(s *subscription) { s.offer(&s.heartbeat, at) })
}

func (h *Hub) publishEvent(event item) {
	h.recent = append(h.recent, event)
	h.recentBytes += event.bytes()
	for h.recentBytes > maxRecentBytes {
		h.floor = h.recent[0].position
		h.recentBytes -= h.recent[0].bytes()
		h.recent[0] = item{}
		h.recent = h.recent[1:]
	}
	keys := []string{event.state.Name, ""}
	if owner, seat := lease.SplitSeat(event.state.Name); seat != 0 {
		keys = append(keys, owner)
	}
	for _, key := range keys {
		for s := range h.subscriptions[key] {
			if watches(s.selection, event.state) {
				s.offer(&s.event, event.position)
			}
		}
	}
}

// offer notes a position as the first of its kind, unless an earlier one is waiting.
func (s *subscription) offer(first *position, at position) {
	if first.isZero() && at.after(s.after) {
		*first = at
		s.signal()
	}
}

func (s *subscription) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (h *Hub) drop(s *subscription, err error) {
	s.dropped = true
	s.err = err
	delete(h.subscriptions[s.selection.Name], s)
	if len(h.subscriptions[s.selection.Name]) == 0 {
		delete(h.subscriptions, s.selection.Name)
	}
	s.signal()
}

func (h *Hub) each(visit func(*subscription)) {
	for _, group := range h.subscriptions {
		for s := range group {
			visit(s)
		}
	}
}

// subscribe returns nil if the recent events do not reach back to the position.
func (h *Hub) subscribe(selection store.Selection, after position, wake chan<- struct{}) (*subscription, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.refusal != nil || h.floor.after(after) {
		return nil, h.refusal
	}
	s := &subscription{selection: selection, after: after, event: h.firstEvent(selection, after), wake: wake}
	if h.subscriptions[selection.Name] == nil {
		h.subscriptions[selection.Name] = map[*subscription]struct{}{}
	}
	h.subscriptions[selection.Name][s] = struct{}{}
	return s, nil
}

func (h *Hub) unsubscribe(s *subscription) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.drop(s, nil)
}

// take returns a subscription's next item. Its position is zero if there is none.
func (h *Hub) take(s *subscription) (next item, dropped bool, err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	switch {
	case s.dropped:
	case !s.heartbeat.isZero() && (s.event.isZero() || s.event.after(s.heartbeat)):
		next = item{position: s.heartbeat, kind: heartbeat}
		s.heartbeat = position{}
	case s.event.isZero():
	case s.event.after(h.floor):
		next = h.recent[h.indexAfter(s.event)-1]
		s.event = h.firstEvent(s.selection, s.event)
	default:
		h.drop(s, nil)
	}
	return next, s.dropped, s.err
}

// firstEvent finds a selection's first recent event after a position, or returns zero.
func (h *Hub) firstEvent(selection store.Selection, after position) position {
	for _, event := range h.recent[h.indexAfter(after):] {
		if watches(selection, event.state) {
			return event.position
		}
	}
	return position{}
}

func (h *Hub) indexAfter(at position) int {
	return sort.Search(len(h.recent), func(i int) bool { return h.recent[i].position.after(at) })
}

func (h *Hub) reach() (floor, latest position) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.floor, h.latest
}
