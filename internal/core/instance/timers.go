package instance

import (
	"container/heap"
	"time"
)

// timer is something to do at a time. Its zero value is stopped.
type timer struct {
	at time.Time
	// order breaks ties, so that timers fire in the order in which they were set.
	order uint64
	// position is one more than its index in the heap, and zero while it is stopped.
	position int
	fire     func()
}

func (t *timer) running() bool { return t.position != 0 }

// timers holds the running timers, the next one first.
type timers struct {
	queue timerHeap
	count uint64
}

func (ts *timers) set(t *timer, at time.Time) {
	ts.count++
	t.at = at
	t.order = ts.count
	if t.running() {
		heap.Fix(&ts.queue, t.position-1)
	} else {
		heap.Push(&ts.queue, t)
	}
}

func (ts *timers) stop(t *timer) {
	if t.running() {
		heap.Remove(&ts.queue, t.position-1)
	}
}

// next is zero if no timer is running.
func (ts *timers) next() time.Time {
	if len(ts.queue) == 0 {
		return time.Time{}
	}
	return ts.queue[0].at
}

func (ts *timers) fire(now time.Time) {
	for len(ts.queue) > 0 && !ts.queue[0].at.After(now) {
		heap.Pop(&ts.queue).(*timer).fire()
	}
}

type timerHeap []*timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if h[i].at.Equal(h[j].at) {
		return h[i].order < h[j].order
	}
	return h[i].at.Before(h[j].at)
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position = i + 1
	h[j].position = j + 1
}

func (h *timerHeap) Push(added any) {
	t := added.(*timer)
	*h = append(*h, t)
	t.position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	t.position = 0
	(*h)[last] = nil
	*h = (*h)[:last]
	return t
}
