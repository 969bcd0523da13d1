package leasectl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// handoverPoll paces the reads of a lease that is changing hands. Watch would not do,
	// since a waiter's leaving is no event.
	handoverPoll = 200 * time.Millisecond
	// placeKeptFor is how long the service keeps a waiter's place for its retry.
	placeKeptFor = 10 * time.Second
)

// Handover has the lease's holder make way for a waiter, and returns once that one leads.
func (s *Session) Handover(ctx context.Context, name, to, reason string, grace time.Duration) error {
	err := cmp.Or(wire.CheckLabel("--to", to), wire.CheckReason(reason), wire.CheckRange("--grace", grace, 0, wire.MaxHandoverGrace))
	if err != nil {
		return err
	}
	h := &handover{Session: s, name: name, to: to}
	code := untilInterrupted(ctx, func(ctx context.Context) { err = h.run(ctx, reason, grace) })
	if code != 0 && err != nil {
		return &ExitError{code, fmt.Errorf("interrupted; a handover that was asked for goes on, and `leasectl get %s` shows it", name)}
	}
	return err
}

// handover follows one request to its end. It only looks on: the service does the rest.
type handover struct {
	*Session
	name, to string
	// generation is the highest from before the handover.
	generation int64
	// request is what the holder was asked. It is nil if there was no holder.
	request *leasedv1.Handover
	// queuedAt is when the waiter was last seen in the queue.
	queuedAt time.Time
	// said is the latest message about what is being waited for.
	said string
}

func (h *handover) run(ctx context.Context, reason string, grace time.Duration) error {
	state, err := h.read(ctx, h.name)
	if err != nil {
		return err
	}
	h.generation = latestTenure(state).GetGeneration()
	// With the generation, a copy that is sent again cannot ask the successor to stop.
	response, err := send(ctx, h.Session, h.call(h.name), leasedv1.AdminServiceClient.Handover, &leasedv1.HandoverRequest{
		Name: h.name, To: h.to, Reason: reason, Grace: durationpb.New(grace), Generation: state.GetLease().GetGeneration(),
	})
	switch refusal := wire.ReasonOf(err); {
	case refusal == wire.NoSuchWaiter && state.GetLease().GetHolder() == h.to:
		return h.print.HandedOver(state, state.GetLease(), "already leads")
	case refusal == wire.LeaseLost:
		// An earlier copy may have been applied. Who leads next tells.
	case err != nil:
		return err
	default:
		h.generation = latestTenure(response.GetState()).GetGeneration()
		h.request = response.GetState().GetLease().GetHandover()
		h.announce(response.GetState())
	}
	return h.await(ctx)
}

func (h *handover) await(ctx context.Context) error {
	h.queuedAt = time.Now()
	for pause(ctx, handoverPoll) {
		state, successor, err := h.look(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("the handover goes on, but cannot be followed: %w", err)
		case successor.GetHolder() == h.to:
			return h.print.HandedOver(state, successor, "now leads")
		case successor != nil:
			return h.failed("%s took it first, as generation %d", successor.GetHolder(), successor.GetGeneration())
		}
		owner, err := h.queueOwner(ctx, state)
		if err != nil {
			return fmt.Errorf("the handover goes on, but cannot be followed: %w", err)
		}
		if err := h.checkStanding(state, owner); err != nil {
			return err
		}
		h.announce(state)
	}
	return ctx.Err()
}

// look reads the lease, and finds the first tenure since the handover if there is one yet.
func (h *handover) look(ctx context.Context) (state *leasedv1.LeaseState, successor *leasedv1.Lease, err error) {
	state, err = h.read(ctx, h.name)
	if err != nil || latestTenure(state).GetGeneration() == h.generation {
		return state, nil, err
	}
	// A short tenure can have come and gone between two reads.
	past, err := send(ctx, h.Session, h.call(h.name), leasedv1.LeaseServiceClient.History, &leasedv1.HistoryRequest{Name: h.name})
	newestFirst := []*leasedv1.Lease{state.GetLease()}
	for _, tenure := range past.GetTenures() {
		newestFirst = append(newestFirst, tenure.GetLease())
	}
	for _, tenure := range newestFirst {
		// A restart of the old holder has a new generation, and the same request.
		restart := h.request != nil && proto.Equal(tenure.GetHandover(), h.request)
		earliest := successor == nil || tenure.GetGeneration() < successor.GetGeneration()
		if tenure.GetGeneration() > h.generation && earliest && !restart {
			successor = tenure
		}
	}
	return state, successor, err
}

// queueOwner is the state that has the lease's queue: for a seat, that of its name.
func (h *handover) queueOwner(ctx context.Context, state *leasedv1.LeaseState) (*leasedv1.LeaseState, error) {
	if latestTenure(state).GetSeat() == 0 {
		return state, nil
	}
	name, _ := wire.SplitSeat(h.name)
	return h.read(ctx, name)
}

// checkStanding fails if a handover that has no successor yet can no longer succeed.
func (h *handover) checkStanding(state, owner *leasedv1.LeaseState) error {
	if slices.ContainsFunc(owner.GetWaiters(), func(waiter *leasedv1.Waiter) bool { return waiter.GetHolder() == h.to }) {
		h.queuedAt = time.Now()
	}
	held := state.GetLease() != nil
	request := state.GetLease().GetHandover()
	switch {
	case state.GetDisabled() || owner.GetDisabled():
		return h.failed("an operator has disabled it")
	case request != nil && request.GetTo() != h.to:
		return h.failed("%s has since asked for a handover to %s", request.GetActor(), request.GetTo())
	case held && request == nil, !held && time.Since(h.queuedAt) > placeKeptFor:
		for _, seat := range owner.GetSeatStates() {
			if seat.GetLease().GetHolder() == h.to {
				return h.failed("that waiter has left the queue, and holds %s", seat.GetName())
			}
		}
		return h.failed("that waiter has left the queue")
	default:
		return nil
	}
}

// announce says what is being waited for, each time that it changes.
func (h *handover) announce(state *leasedv1.LeaseState) {
	var awaited, detail string
	lease := state.GetLease()
	left := state.GetTimeLeft().AsDuration().Round(100 * time.Millisecond)
	switch {
	case lease != nil:
		awaited = fmt.Sprintf("%s (generation %d) to stop", lease.GetHolder(), lease.GetGeneration())
		detail = fmt.Sprintf("it hears of this at its next renewal, due within %v, and is revoked %v after that",
			lease.GetRenewAfter().AsDuration().Round(time.Millisecond), lease.GetHandover().GetGrace().AsDuration())
	case state.GetDelay() == leasedv1.Delay_DELAY_AT_LEAST:
		awaited = "the last holder's at-least"
		detail = fmt.Sprintf("%v more, or `leasectl revoke --force` to lift it", left)
	case state.GetDelay() == leasedv1.Delay_DELAY_HOLDER_STOPPING && state.GetPrevious().GetOverran():
		awaited = state.GetPrevious().GetLease().GetHolder() + ", whose at-most has passed, to release"
		detail = fmt.Sprintf("at most %v more", left)
	case state.GetDelay() == leasedv1.Delay_DELAY_HOLDER_STOPPING:
		awaited = state.GetPrevious().GetLease().GetHolder() + ", which was revoked, to release"
		detail = fmt.Sprintf("at most %v more, or `leasectl revoke --force` if it is known to have stopped", left)
	case state.GetDelay() == leasedv1.Delay_DELAY_LOCK_DELAY:
		awaited = "the lock delay"
		detail = fmt.Sprintf("%v more", left)
	default:
		return
	}
	if awaited != h.said {
		h.said = awaited
		h.print.Notef("waiting for %s: %s", awaited, detail)
	}
}

func (h *handover) failed(why string, arguments ...any) error {
	return &ExitError{exitNotAcquired, fmt.Errorf("%s was not handed to %s: %s", h.name, h.to, fmt.Sprintf(why, arguments...))}
}

func (h *handover) read(ctx context.Context, name string) (*leasedv1.LeaseState, error) {
	response, err := send(ctx, h.Session, h.call(name), leasedv1.LeaseServiceClient.Get, &leasedv1.GetRequest{Name: name})
	return response.GetState(), err
}

// latestTenure is nil for a name that has had none.
func latestTenure(state *leasedv1.LeaseState) *leasedv1.Lease {
	return cmp.Or(state.GetLease(), state.GetPrevious().GetLease())
}
