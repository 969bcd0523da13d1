package statuspage

import (
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// waitersInList is how much of a queue the list of leases names.
const waitersInList = 2

// summary is the present state of one lease.
type summary struct {
	*leasedv1.LeaseState
	Now time.Time
}

// Status is held, delayed or free.
func (s summary) Status() string {
	switch {
	case s.GetLease() != nil:
		return "held"
	case s.GetDelay() != leasedv1.Delay_DELAY_UNSPECIFIED:
		return "delayed"
	default:
		return "free"
	}
}

// Age is how long the current tenure has lasted.
func (s summary) Age() time.Duration { return s.Now.Sub(s.GetLease().GetAcquiredAt().AsTime()) }

// Silence is how long ago the current tenure was last renewed.
func (s summary) Silence() time.Duration { return s.Now.Sub(s.GetLease().GetRenewedAt().AsTime()) }

// Left is the tenure's time left or, with no tenure, the delay's.
func (s summary) Left() time.Duration { return s.GetTimeLeft().AsDuration() }

// Fading reports whether the holder has missed renewals for half of its TTL.
func (s summary) Fading() bool { return s.Left() < s.GetLease().GetTtl().AsDuration()/2 }

// Stopping reports whether the lease waits for a holder that was revoked or overran.
func (s summary) Stopping() bool { return s.GetDelay() == leasedv1.Delay_DELAY_HOLDER_STOPPING }

// Reserved reports whether the lease waits only for its last tenure's at-least.
func (s summary) Reserved() bool { return s.GetDelay() == leasedv1.Delay_DELAY_AT_LEAST }

// Restricted reports whether something other than a holder may keep a caller from the lease, or end its tenure.
func (s summary) Restricted() bool {
	bounds := s.GetLease().GetBounds()
	bounded := bounds.GetAtLeast() != nil || bounds.GetAtMost() != nil
	return s.GetDisabled() || len(s.GetBans()) > 0 || s.Status() == "delayed" || s.Handover() != nil || bounded
}

// Handover is the request that the current holder make way, or nil.
func (s summary) Handover() *leasedv1.Handover { return s.GetLease().GetHandover() }

// GraceLeft is about how long the holder has to make way. The service times it on another clock.
func (s summary) GraceLeft() time.Duration {
	allowed := s.GetLease().GetRenewAfter().AsDuration() + s.Handover().GetGrace().AsDuration()
	return s.Handover().GetRequestedAt().AsTime().Add(allowed).Sub(s.Now)
}

// FirstWaiters is the head of the queue.
func (s summary) FirstWaiters() []*leasedv1.Waiter {
	return s.GetWaiters()[:min(len(s.GetWaiters()), waitersInList)]
}

// Last is the state's previous tenure.
func (s summary) Last() tenure { return pastTenure(s.GetPrevious()) }

// tenure is a past tenure or, with no end recorded, the current one.
type tenure struct {
	*leasedv1.PastTenure
	// End is released, expired, revoked or held.
	End         string
	From, Until time.Time
}

func tenureOf(past *leasedv1.PastTenure, end string, until time.Time) tenure {
	from := past.GetLease().GetAcquiredAt().AsTime()
	// The two times may come from different wall clocks.
	if until.Before(from) {
		until = from
	}
	return tenure{PastTenure: past, End: end, From: from, Until: until}
}

func pastTenure(past *leasedv1.PastTenure) tenure {
	return tenureOf(past, word(past.GetEndReason(), "END_REASON_"), past.GetEndedAt().AsTime())
}

// Length is how long the tenure lasted, or has so far.
func (t tenure) Length() time.Duration { return t.Until.Sub(t.From) }

// Silence is how long before its end the tenure was last renewed.
func (t tenure) Silence() time.Duration { return t.Until.Sub(t.GetLease().GetRenewedAt().AsTime()) }

// Work is how the work ended: completed, failed, stopped, timed out, or empty if nobody said.
func (t tenure) Work() string {
	switch {
	case t.GetOutcome() != nil:
		return word(t.GetOutcome().GetKind(), "OUTCOME_KIND_")
	case t.GetJobCompleted():
		return "completed"
	default:
		return ""
	}
}

// Result is the tenure in a word. A release says nothing about the work, so the outcome takes its place.
func (t tenure) Result() string {
	if t.End == "released" && t.Work() != "" {
		return t.Work()
	}
	return t.End
}
