package lease

import (
	"fmt"
	"slices"
	"time"
)

// StopRequest asks a tenure's holder to make way for one waiter. It is never altered,
// only replaced. It stands while that waiter has a place and the lease is enabled.
type StopRequest struct {
	// Position is that of its action in the history, and tells one request from another.
	Position
	// To and Key are the waiter's.
	To, Key string
	// Notice is how long the holder may take to hear of it. Grace follows that.
	Notice, Grace time.Duration
	Reason, By    string
	At            time.Time
}

// Handover puts the first waiter with the label To at the front of the queue, and asks the
// current tenure, if there is one, to stop. If Generation is set, that tenure must be current.
// A seat's queue is that of its name.
type Handover struct {
	To         string
	Generation int64
	Grace      time.Duration
	// RenewAfter is how often the holder of a tenure with that TTL is told to renew.
	RenewAfter func(ttl time.Duration) time.Duration
	Reason, By string
}

func (h Handover) apply(c *Change) Outcome {
	if c.State.Seats > 0 {
		return Outcome{Refusal: &Refusal{Cause: CauseHasSeats, Seats: c.State.Seats}}
	}
	if h.Generation != 0 && !c.State.Current(h.Generation) {
		return c.lost(h.Generation)
	}
	if c.State.Disabled {
		return Outcome{Refusal: c.unavailable()}
	}
	owner := c.queueOwner()
	if owner == nil {
		return Outcome{}
	}
	if owner.State.Disabled {
		return Outcome{Refusal: owner.unavailable()}
	}
	place := slices.IndexFunc(owner.State.Queue, func(waiter Waiter) bool { return waiter.Present() && waiter.Holder == h.To })
	if place < 0 {
		return Outcome{Refusal: &Refusal{Cause: CauseNoSuchWaiter, Holder: h.To}}
	}
	if tenure := c.State.Tenure; c.State.Phase == Held {
		// Nobody could take up a slot's last try, once it had been stopped.
		if refusal := (Acquire{Slot: tenure.Slot, JobKey: tenure.JobKey}).exhausted(c); refusal != nil {
			return Outcome{Refusal: refusal}
		}
	}
	waiter := owner.State.Queue[place]
	if place == 0 && h.alreadyAsked(&c.State, waiter) {
		return Read{}.apply(c)
	}
	owner.promote(place)
	c.act(Action{Kind: ActionHandover, By: h.By, Reason: h.Reason, Holder: h.To})
	if c.State.Phase == Held {
		c.setStopRequest(&StopRequest{
			Position: c.Actions[len(c.Actions)-1].Position, To: h.To, Key: waiter.Key,
			Notice: h.RenewAfter(c.State.Tenure.TTL), Grace: h.Grace, Reason: h.Reason, By: h.By, At: c.Now,
		})
	}
	return Read{}.apply(c)
}

// alreadyAsked keeps a repeated call from starting the grace again.
func (h Handover) alreadyAsked(state *State, waiter Waiter) bool {
	if state.Phase != Held {
		return true
	}
	request := state.StopRequest()
	return request != nil && request.Key == waiter.Key && request.Grace == h.Grace && request.Reason == h.Reason
}

// Enforce says that a stop request's notice and grace have passed, and revokes the tenure.
// Only the chosen waiter's instance sends it, since no other can tell that the waiter is still there.
type Enforce struct {
	Request  Position
	Instance string
}

func (e Enforce) apply(c *Change) Outcome {
	request := c.State.StopRequest()
	if request == nil || request.Position != e.Request {
		return Outcome{}
	}
	owner := c.queueOwner()
	if owner == nil || owner.State.Disabled || !request.ChosenWaitsAt(&owner.State, e.Instance) {
		return Outcome{}
	}
	reason := fmt.Sprintf("it did not stop within %v of a handover to %s", request.Grace, request.To)
	return Revoke{Reason: reason, By: request.By}.apply(c)
}

// StopRequest is that of the current tenure, or nil.
func (s *State) StopRequest() *StopRequest {
	if s.Phase != Held {
		return nil
	}
	return s.Tenure.StopRequest
}

// ChosenWaitsAt reports whether the waiter that the holder must make way for is present at an
// instance. The owner is the lease that has the queue.
func (r *StopRequest) ChosenWaitsAt(owner *State, instance string) bool {
	return slices.ContainsFunc(owner.Queue, func(waiter Waiter) bool {
		return waiter.Key == r.Key && waiter.Present() && waiter.Instance == instance
	})
}

func (c *Change) promote(place int) {
	queue := c.revise().Queue
	waiter := queue[place]
	copy(queue[1:], queue[:place])
	queue[0] = waiter
}

func (c *Change) setStopRequest(request *StopRequest) {
	c.revise().Tenure.StopRequest = request
	c.emit(EventUpdated)
}

// rekeyStopRequest follows a place that another process has taken over.
func (c *Change) rekeyStopRequest(from, to string) {
	request := c.State.StopRequest()
	if request != nil && request.Key == from {
		moved := *request
		moved.Key = to
		c.revise().Tenure.StopRequest = &moved
	}
}

// dropFutileStopRequest spares a holder whose stopping would no longer bring the chosen waiter in.
// A seat finds that out from its name with its next command, such as the renewal that would tell its holder.
func (c *Change) dropFutileStopRequest() {
	request := c.State.StopRequest()
	if request == nil {
		return
	}
	owner := c.queueOwner()
	if owner != nil && (c.State.Disabled || owner.State.Disabled || owner.place(request.Key) < 0) {
		c.setStopRequest(nil)
	}
}
