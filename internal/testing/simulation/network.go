package simulation

import (
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

const (
	// patience is a call's usual deadline beyond its wait. It lies past the delay that
	// G10 allows, so that a call which is held up shows as one.
	patience = 5 * time.Second
	// maxMessageDelay is how late a lossy network delivers.
	maxMessageDelay = 2 * time.Second
	// maxAttempts is how often a client sends one request.
	maxAttempts = 8
)

// carry takes a message between a client and an instance, or loses it.
func (w *world) carry(s *server, deliver func()) {
	delay := w.between(100*time.Microsecond, 500*time.Microsecond)
	if s.lossy && w.chance(6) {
		return
	}
	if s.lossy && w.chance(3) {
		delay = w.between(delay, maxMessageDelay)
	}
	w.clock.After(delay, deliver)
}

// send makes one call and records it. A copy that the network makes is a call of its own.
func (w *world) send(r request, timeout time.Duration) history.Call {
	s := w.instances[r.Instance]
	if s.lossy && w.chance(4) {
		w.start(func() { w.exchange(s, r, timeout) })
	}
	return w.exchange(s, r, timeout)
}

func (w *world) exchange(s *server, r request, timeout time.Duration) history.Call {
	r.Sent = w.clock.Now()
	var reply *history.Call
	var replied scheduler.Signal
	abandon := func() {}
	gone := false

	w.carry(s, func() {
		if s.process.Killed() {
			replied.Raise() // The connection is refused.
		}
		s.process.AfterFunc(0, func() {
			abandon = w.serve(s, &r, func(call history.Call) {
				w.carry(s, func() {
					reply = &call
					replied.Raise()
				})
			})
			if gone {
				// A late request runs for a moment before its instance finds the caller gone.
				s.process.AfterFunc(w.between(0, 10*time.Millisecond), abandon)
			}
		})
	})
	w.outside.Wait(&replied, timeout)

	call := r.Call
	call.Outcome = history.Unknown
	if reply != nil {
		call = *reply
	} else {
		s.process.AfterFunc(0, func() {
			gone = true
			abandon()
		})
	}
	call.Answered = w.clock.Now()
	w.History.Record(call)
	return call
}

// insist sends a request to one instance after another until its outcome is known.
// Now and then the client is impatient, and retries while its first call is running.
func (w *world) insist(r request) (call history.Call) {
	for range maxAttempts {
		timeout := r.Wait + patience
		if r.Slow {
			timeout += 2 * patience
		}
		if r.Kind != history.Acquire && w.chance(100) {
			timeout = w.between(0, 5*time.Millisecond)
		}
		call = w.send(r, timeout)
		if call.Outcome != history.Unknown {
			break
		}
		w.outside.Pause(w.between(0, 50*time.Millisecond))
		r.Instance = (r.Instance + 1) % len(w.instances)
	}
	return call
}
