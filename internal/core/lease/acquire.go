package lease

import (
	"bytes"
	"slices"
	"time"
)

// MaxWaiters bounds a queue, and so the size of a lease's document.
const MaxWaiters = 1000

// Acquire asks for a tenure. A waiter's instance applies the same command again
// to claim an offer, to take back its place, and, without Wait, to give up.
type Acquire struct {
	// Key is the RequestKey or, if Digest is nil, a value that nobody else uses.
	Key string
	// Digest is set only for a request with an id, and leaves out Wait and the nonce.
	Digest   []byte
	Instance string
	Wait     bool

	Holder, Value, JobKey, Principal, Peer string
	TTL, LockDelay                         time.Duration
	// Slot, if set, needs a JobKey.
	Slot *Slot
	// Seats, if set, asks for any one of so many. It allows no JobKey and no nonce.
	Seats int32
	// Limits, if set, gives the tenure Bounds. It allows no Seats and no nonce.
	Limits *Limits

	// seat is the one that is being granted.
	seat int32
}

func (a Acquire) apply(c *Change) Outcome {
	place := c.place(a.Key)
	if place < 0 && a.hasNonce() {
		place = a.inheritedPlace(c)
	}
	if place >= 0 && !bytes.Equal(c.State.Queue[place].Digest, a.Digest) {
		return Outcome{Refusal: &Refusal{Cause: CauseIDReused}}
	}
	if a.Digest != nil {
		if receipt := c.receipt(a.Key, c.ReadReceipts || a.hasNonce()); receipt != nil {
			c.dequeue(c.place(a.Key))
			return a.replay(c, receipt)
		}
	}
	if a.hasNonce() {
		if place >= 0 && c.State.Queue[place].Key != a.Key {
			a.takePlace(c, place)
		}
		if inherited := a.inheritance(c); inherited != nil {
			c.dequeue(place)
			return a.takeOver(c, inherited)
		}
	}

	refusal := a.barred(c)
	switch {
	case refusal != nil:
	case a.inTurn(c, place) && a.Seats > 0:
		return a.takeSeat(c, place)
	case a.inTurn(c, place):
		c.dequeue(place)
		return a.record(c, Outcome{Tenure: a.grant(c)})
	case a.Wait:
		return a.enqueue(c, place)
	}
	c.dequeue(place)
	if refusal == nil {
		refusal = c.unavailable()
	}
	return a.record(c, Outcome{Refusal: refusal})
}

func (a Acquire) replay(c *Change, receipt *Receipt) Outcome {
	switch {
	case !bytes.Equal(receipt.Digest, a.Digest):
		return Outcome{Refusal: &Refusal{Cause: CauseIDReused}}
	case receipt.Refusal != nil:
		return Outcome{Refusal: receipt.Refusal}
	case receipt.Seat == 0:
		return Check{Generation: receipt.Generation}.apply(c)
	}
	seat := c.seat(receipt.Seat)
	if seat == nil {
		return Outcome{}
	}
	return Check{Generation: receipt.Generation}.apply(seat)
}

func (a Acquire) record(c *Change, outcome Outcome) Outcome {
	if a.Digest != nil {
		c.addReceipt(a.Key, a.Digest, outcome)
	}
	if a.hasNonce() && c.receipt(requestID(a.Key), true) == nil {
		c.addReceipt(requestID(a.Key), a.Digest, outcome)
	}
	return outcome
}

// barred gives the refusals that waiting does not cure.
func (a Acquire) barred(c *Change) *Refusal {
	if a.Slot != nil && a.Slot.earliest().After(c.Now) {
		return &Refusal{Cause: CauseAhead, TimeLeft: a.Slot.earliest().Sub(c.Now), At: c.Now}
	}
	if job := c.job(a.JobKey); job != nil {
		if a.Slot != nil {
			c.noteCompleted(a.Slot, job)
		}
		return &Refusal{Cause: CauseJobCompleted, Holder: job.Holder, Generation: job.Generation, At: job.CompletedAt}
	}
	if refusal := a.banned(c); refusal != nil {
		return refusal
	}
	if refusal := a.seatsBarred(c); refusal != nil {
		return refusal
	}
	return a.slotBarred(c)
}

func (a Acquire) banned(c *Change) *Refusal {
	for _, ban := range c.State.BansAt(c.Now) {
		if ban.Holder == a.Holder {
			return &Refusal{Cause: CauseBanned, Holder: ban.Holder, Reason: ban.Reason, At: ban.Until}
		}
	}
	return nil
}

func (a Acquire) inTurn(c *Change, place int) bool {
	ahead := c.State.Queue
	if place >= 0 {
		ahead = ahead[:place]
	}
	return c.State.Grantable() && !slices.ContainsFunc(ahead, Waiter.Present)
}

func (a Acquire) grant(c *Change) Tenure {
	state := c.revise()
	if state.Tenure.EndReason == Expired {
		c.Failovers = append(c.Failovers, state.Tenure)
	}
	state.Generation++
	state.Seats = 0
	state.Bundle = ""
	state.Phase, state.Silence = Held, Silence{}
	state.Tenure = Tenure{
		Generation: state.Generation, Holder: a.Holder, Value: a.Value, JobKey: a.JobKey,
		Principal: a.Principal, Peer: a.Peer, TTL: a.TTL, LockDelay: a.LockDelay,
		AcquiredAt: c.Now, RenewedAt: c.Now, Seat: a.seat,
	}
	if a.Limits != nil {
		state.Tenure.Bounds = a.Limits.from(c.Now, 0).promising(a.TTL, 0, 0)
	}
	if a.Slot != nil {
		state.Tenure.Slot = a.Slot
		state.Tenure.Try = c.beginTry(a.Slot, a.JobKey)
	}
	c.emit(EventAcquired)
	return state.Tenure
}

func (a Acquire) enqueue(c *Change, place int) Outcome {
	if place >= 0 {
		if waiter := c.State.Queue[place]; !waiter.Present() || waiter.Instance != a.Instance {
			waiter.Instance, waiter.LeftAt = a.Instance, 0
			c.revise().Queue[place] = waiter
			c.State.Seats = a.Seats
		}
		return Outcome{Queued: true}
	}
	if len(c.State.Queue) >= MaxWaiters {
		vacant := slices.IndexFunc(c.State.Queue, func(waiter Waiter) bool { return !waiter.Present() })
		if vacant < 0 {
			if a.Digest != nil {
				c.receipt(a.Key, true) // A replay gets its answer even from a full queue.
			}
			return Outcome{Refusal: &Refusal{Cause: CauseQueueFull}}
		}
		c.dequeue(vacant)
	}
	if a.Digest != nil {
		c.Unanswered = append(c.Unanswered, a.Key)
	}
	state := c.revise()
	state.Seats = a.Seats
	state.Queue = append(state.Queue, Waiter{Key: a.Key, Digest: a.Digest, Holder: a.Holder, Instance: a.Instance, Since: c.Now})
	return Outcome{Queued: true}
}

func (c *Change) unavailable() *Refusal {
	if c.State.Disabled {
		return &Refusal{Cause: CauseDisabled, Reason: c.State.DisabledReason}
	}
	refusal := &Refusal{Cause: CauseHeld, TimeLeft: c.timeLeft(), Waiters: c.State.Waiting(), Seats: c.State.Seats}
	refusal.Reserved = c.State.Phase == Reserved
	if c.State.Phase == Held {
		refusal.Holder, refusal.Generation = c.State.Tenure.Holder, c.State.Generation
	}
	return refusal
}
