// Package watch fans the change stream out to watchers.
//
// A watcher gets every event of its leases once and in order, or else a new
// snapshot: never a silent gap. Publishing never waits for a watcher. One that
// falls behind is dropped from the fan-out and finds its own way back, from the
// recent events kept here, from a change stream of its own, or from a snapshot.
package watch

import (
	"math"
	"sort"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// Both bounds are in units of about half a kilobyte; see item.weight.
	maxRecent = 16384
	maxQueued = 4096

	maxWatchers = 10000
	// maxCatchUps bounds the change streams that watchers open for themselves.
	maxCatchUps = 8
	// heartbeatPause and the store's one heartbeat a second give watchers one every
	// 2 to 3 s, well inside the 5 s that the API promises.
	heartbeatPause = 1900 * time.Millisecond
)

// item is an event or, with no state, a heartbeat. Watchers share it.
type item struct {
	position position
	kind     lease.EventKind
	state    *lease.State
}

func (i item) weight() int {
	if i.state == nil {
		return 1
	}
	return 1 + len(i.state.Queue)/4 + len(i.state.Tenure.Value)/512
}

// items turns a notice into what watchers get.
func items(notice *store.Notice) []item {
	if notice.Kind == store.OwnHeartbeat {
		return []item{{position: endOf(notice.Time)}}
	}
	result := make([]item, len(notice.Events))
	for i, event := range notice.Events {
		state := event.State(notice.State)
		result[i] = item{position: position{notice.Time, notice.FirstEvent + int32(i)}, kind: event.Kind, state: &state}
	}
	return result
}

// Hub serves one instance's watchers.
type Hub struct {
	store     store.Store
	telemetry *telemetry.Recorder
	admitted  *semaphore.Weighted
	catchUps  *semaphore.Weighted

	mutex sync.Mutex
	// recent holds every event after floor, up to latest.
	recent        []item
	recentWeight  int
	floor, latest position
	heartbeatAt   time.Time
	// subscriptions are keyed by name, or by "" if they select a prefix.
	subscriptions map[string]map[*subscription]struct{}
	refusal       error
}

type subscription struct {
	selection store.Selection
	after     position
	queue     []item
	weight    int
	// dropped says that the hub no longer feeds it. With an error the watch ends too.
	dropped bool
	err     error
	wake    chan struct{}
}

// NewHub makes a hub that knows no events until Reset.
func NewHub(source store.Store, recorder *telemetry.Recorder) *Hub {
	return &Hub{
		store: source, telemetry: recorder, floor: endOf(math.MaxUint64),
		admitted: semaphore.NewWeighted(maxWatchers), catchUps: semaphore.NewWeighted(maxCatchUps),
		subscriptions: map[string]map[*subscription]struct{}{},
	}
}

// Reset says that notices will follow from a time on, perhaps after a gap.
func (h *Hub) Reset(at store.Time) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.recent, h.recentWeight, h.floor, h.latest = nil, 0, endOf(at), endOf(at)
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
		if next.state != nil {
			h.publishEvent(next)
		} else if time.Since(h.heartbeatAt) >= heartbeatPause {
			h.heartbeatAt = time.Now()
			h.each(func(s *subscription) { h.offer(s, next) })
		}
	}
}

func (h *Hub) publishEvent(event item) {
	h.recent, h.recentWeight = append(h.recent, event), h.recentWeight+event.weight()
	for h.recentWeight > maxRecent {
		h.floor, h.recentWeight = h.recent[0].position, h.recentWeight-h.recent[0].weight()
		h.recent[0], h.recent = item{}, h.recent[1:]
	}
	for _, key := range []string{event.state.Name, ""} {
		for s := range h.subscriptions[key] {
			if s.selection.Matches(event.state.Name) {
				h.offer(s, event)
			}
		}
	}
}

func (h *Hub) offer(s *subscription, next item) {
	if !next.position.after(s.after) {
		return
	}
	if s.weight += next.weight(); s.weight > maxQueued {
		h.drop(s, nil)
		return
	}
	s.queue = append(s.queue, next)
	s.signal()
}

func (s *subscription) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (h *Hub) drop(s *subscription, err error) {
	s.dropped, s.err, s.queue = true, err, nil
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
func (h *Hub) subscribe(selection store.Selection, after position) (*subscription, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.refusal != nil || h.floor.after(after) {
		return nil, h.refusal
	}
	s := &subscription{selection: selection, after: after, wake: make(chan struct{}, 1)}
	first := sort.Search(len(h.recent), func(i int) bool { return h.recent[i].position.after(after) })
	for _, event := range h.recent[first:] {
		if selection.Matches(event.state.Name) {
			s.queue = append(s.queue, event)
		}
	}
	if h.subscriptions[selection.Name] == nil {
		h.subscriptions[selection.Name] = map[*subscription]struct{}{}
	}
	h.subscriptions[selection.Name][s] = struct{}{}
	s.signal()
	return s, nil
}

func (h *Hub) unsubscribe(s *subscription) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.drop(s, nil)
}

func (h *Hub) take(s *subscription) (queue []item, dropped bool, err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	queue, s.queue, s.weight = s.queue, nil, 0
	return queue, s.dropped, s.err
}

func (h *Hub) reach() (floor, latest position) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.floor, h.latest
}
