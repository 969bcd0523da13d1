package server

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/wire"
)

// duration reads an optional field. One too long for Go counts as the longest.
func duration(field string, message *durationpb.Duration, unset, least, most time.Duration) (time.Duration, error) {
	if message == nil {
		return unset, nil
	}
	if !message.IsValid() {
		return 0, wire.InvalidField(field, "is not a valid duration")
	}
	return message.AsDuration(), wire.CheckRange(field, message.AsDuration(), least, most)
}

// timestamp rounds as MongoDB does, so that a time reads the same from any instance.
func timestamp(t time.Time) *timestamppb.Timestamp {
	return timestamppb.New(t.Truncate(time.Millisecond))
}

func leaseMessage(name string, tenure *lease.Tenure) *leasedv1.Lease {
	message := &leasedv1.Lease{
		Name: name, Holder: tenure.Holder, Generation: tenure.Generation, Value: tenure.Value, JobKey: tenure.JobKey,
		Slot: slotMessage(tenure.Slot), TryNumber: tenure.Try, Seat: tenure.Seat,
		Ttl:        durationpb.New(tenure.TTL),
		AcquiredAt: timestamp(tenure.AcquiredAt), RenewedAt: timestamp(tenure.RenewedAt), ExpiresAt: timestamp(tenure.RenewedAt.Add(tenure.Term())),
		RenewAfter: durationpb.New(renewAfter(tenure)), ValidFor: durationpb.New(wire.ValidFor(tenure.Term())),
	}
	message.Handover = handoverMessage(tenure.StopRequest)
	message.Bounds = boundsMessage(tenure.Bounds)
	if tenure.LockDelay > 0 {
		message.LockDelay = durationpb.New(tenure.LockDelay)
	}
	return message
}

// pastMessage is nil unless the tenure has ended.
func pastMessage(name string, tenure *lease.Tenure) *leasedv1.PastTenure {
	if tenure.EndReason == "" {
		return nil
	}
	return &leasedv1.PastTenure{
		Lease: leaseMessage(name, tenure), Principal: tenure.Principal, Peer: tenure.Peer,
		EndedAt: timestamp(tenure.EndedAt), EndReason: endReason(tenure.EndReason), EndedBy: tenure.EndedBy,
		RevokeReason: tenure.RevokeReason, JobCompleted: tenure.JobCompleted, Overran: tenure.Overran,
		Outcome: outcomeMessage(tenure.Report), Duration: durationpb.New(tenure.Duration()),
	}
}

func endReason(reason lease.EndReason) leasedv1.EndReason {
	return leasedv1.EndReason(leasedv1.EndReason_value["END_REASON_"+wire.EndReasonName(string(reason))])
}

func releaseOutcome(outcome *lease.Outcome) leasedv1.ReleaseOutcome {
	switch {
	case outcome.Released:
		return leasedv1.ReleaseOutcome_RELEASE_OUTCOME_RELEASED
	case outcome.EndReason != "":
		return leasedv1.ReleaseOutcome_RELEASE_OUTCOME_ALREADY_ENDED
	default:
		return leasedv1.ReleaseOutcome_RELEASE_OUTCOME_NOT_FOUND
	}
}

func (s *service) stateMessage(state *lease.State) *leasedv1.LeaseState {
	message := &leasedv1.LeaseState{
		Name: state.Name, Disabled: state.Disabled, DisabledReason: state.DisabledReason, Previous: pastMessage(state.Name, &state.Tenure),
		Seats: state.Seats,
	}
	if state.Phase == lease.Held {
		tenure := state.Tenure
		tenure.RenewedAt = s.leases.RenewedAt(state)
		message.Lease = leaseMessage(state.Name, &tenure)
	}
	for _, waiter := range state.Queue {
		if waiter.Present() {
			message.Waiters = append(message.Waiters, &leasedv1.Waiter{Holder: waiter.Holder, Since: timestamp(waiter.Since)})
		}
	}
	return message
}

// timedStateMessage adds what holds only at this moment, and so has no place in an event.
func (s *service) timedStateMessage(state *lease.State, timeLeft time.Duration) *leasedv1.LeaseState {
	message := s.stateMessage(state)
	if state.Phase != lease.Free {
		message.TimeLeft = durationpb.New(timeLeft)
	}
	switch state.Phase {
	case lease.Stopping:
		message.Delay = leasedv1.Delay_DELAY_HOLDER_STOPPING
	case lease.Delayed:
		message.Delay = leasedv1.Delay_DELAY_LOCK_DELAY
	case lease.Reserved:
		message.Delay = leasedv1.Delay_DELAY_AT_LEAST
	case lease.Free, lease.Held:
	}
	now := time.Now()
	message.Job = jobMessage(state.Name, state.Schedule, now)
	for _, ban := range state.BansAt(now) {
		message.Bans = append(message.Bans, &leasedv1.Ban{Holder: ban.Holder, Reason: ban.Reason, Until: timestamp(ban.Until)})
	}
	return message
}

// refused turns an outcome's refusal into the API's error.
func refused(outcome lease.Outcome, err error) (lease.Outcome, error) {
	if err == nil && outcome.Refusal != nil {
		err = refusalError(outcome.Refusal)
	}
	return outcome, err
}

func refusalError(refusal *lease.Refusal) *wire.Error {
	at := refusal.At.UTC().Format(time.RFC3339)
	switch refusal.Cause {
	case lease.CauseHeld:
		return heldError(refusal)
	case lease.CauseLost:
		return wire.NotCurrent(wire.LeaseLost, refusal.Generation, string(refusal.EndReason))
	case lease.CauseDisplaced:
		return wire.Errorf(wire.LeaseLost, "another process with the same request_id has taken this one's place in the queue").
			With("generation", 0).With("end_reason", wire.EndReasonName(""))
	case lease.CauseDisabled:
		return wire.Errorf(wire.LeaseDisabled, "an operator has disabled the lease%s", because(refusal.Reason)).With("reason", refusal.Reason)
	case lease.CauseBanned:
		return wire.Errorf(wire.HolderBanned, "an operator has banned %q until %s%s", refusal.Holder, at, because(refusal.Reason)).
			With("reason", refusal.Reason).With("until", at)
	case lease.CauseJobCompleted:
		return wire.Errorf(wire.JobCompleted, "%q completed the job at %s", refusal.Holder, at).
			With("holder", refusal.Holder).With("generation", refusal.Generation).With("completed_at", at)
	case lease.CauseAhead, lease.CauseSuperseded, lease.CauseExhausted, lease.CauseBackoff:
		return slotError(refusal)
	case lease.CauseNoSuchWaiter:
		return wire.Errorf(wire.NoSuchWaiter, "%q is not waiting for the lease; nothing was changed", refusal.Holder).With("holder", refusal.Holder)
	case lease.CauseSeatsDiffer, lease.CauseIsSeat, lease.CauseHasSeats:
		return seatsError(refusal)
	case lease.CauseNoJob:
		return wire.NoJob()
	case lease.CauseNoBounds:
		return wire.InvalidField("generation", "names a tenure without bounds: only one from AcquireBounded can be extended")
	case lease.CauseIDReused:
		return wire.ReusedID()
	case lease.CauseQueueFull:
		return wire.Busy("waiters for this lease", time.Second)
	case lease.CauseStale, lease.CauseExpectationFailed, lease.CauseDuplicateKey, lease.CauseRejected, lease.CauseTimeout:
		return &wire.Error{Reason: wire.ParseReason(strings.ToUpper(string(refusal.Cause))), Message: refusal.Message, Details: refusal.Details}
	default:
		return wire.Unavailable("a later release has stored a refusal that this instance does not know")
	}
}

func heldError(refusal *lease.Refusal) *wire.Error {
	left := refusal.TimeLeft.Round(time.Millisecond)
	var held *wire.Error
	switch {
	case refusal.Generation != 0:
		held = wire.Errorf(wire.LeaseHeld, "%q holds the lease, for another %v unless it renews", refusal.Holder, left).
			With("holder", refusal.Holder).With("generation", refusal.Generation)
	case refusal.Seats > 0:
		held = wire.Errorf(wire.LeaseHeld, "all %d seats are taken, or promised to waiters", refusal.Seats).With("seats", refusal.Seats)
	case refusal.Reserved:
		held = wire.Errorf(wire.LeaseHeld, "the lease stays free for another %v, until its last holder's at-least has passed", left)
	case left == 0 && refusal.Waiters > 0:
		held = wire.Errorf(wire.LeaseHeld, "the lease is promised to a waiter")
	default:
		held = wire.Errorf(wire.LeaseHeld, "the lease stays free for another %v, so that its last holder can stop", left)
	}
	return held.With("time_left_ms", left.Milliseconds()).With("waiters", refusal.Waiters)
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}
