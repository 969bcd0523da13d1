package server

import (
	"context"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) AcquireSeat(ctx context.Context, request *leasedv1.AcquireSeatRequest) (*leasedv1.AcquireSeatResponse, error) {
	if err := checkSeatRequest(request); err != nil {
		return nil, err
	}
	if s.store.Format() < store.Format2 {
		return nil, wire.NeedsUpgrade("a name with seats")
	}
	granted, err := s.acquire(ctx, request.GetAcquire(), terms{seats: request.GetSeats()})
	if err != nil {
		return nil, err
	}
	return &leasedv1.AcquireSeatResponse{Lease: granted}, nil
}

func checkSeatRequest(request *leasedv1.AcquireSeatRequest) error {
	const rule = "cannot be given together with seats"
	acquire := request.GetAcquire()
	switch {
	case acquire.GetSlot() != nil:
		return wire.InvalidField("slot", rule)
	case acquire.GetJobKey() != "":
		return wire.InvalidField("job_key", rule)
	case acquire.GetNonce() != "":
		return wire.InvalidField("nonce", rule)
	default:
		return wire.CheckSeats(acquire.GetName(), int(request.GetSeats()))
	}
}

// seatMessages leave the values out, since 1,000 of them would not fit in a reply.
func (s *service) seatMessages(seats []lease.SeatState) []*leasedv1.LeaseState {
	var messages []*leasedv1.LeaseState
	for _, seat := range seats {
		seat.State.Tenure.Value = ""
		messages = append(messages, s.timedStateMessage(seat.State, seat.TimeLeft))
	}
	return messages
}

func seatsError(refusal *lease.Refusal) *wire.Error {
	var refused *wire.Error
	switch {
	case refusal.Cause == lease.CauseHasSeats:
		return wire.InvalidField("name", "has %d seats and no tenure of its own: add %s and a seat's number", refusal.Seats, wire.SeatMark)
	case refusal.Cause == lease.CauseIsSeat:
		refused = wire.Errorf(wire.SeatsDiffer, "the lease is a seat of a name with %d seats: ask that name for a seat", refusal.Seats)
	case refusal.Seats == 1:
		refused = wire.Errorf(wire.SeatsDiffer, "the name is in use as a plain lease, with 1 seat; the number can change once it is idle")
	default:
		refused = wire.Errorf(wire.SeatsDiffer, "the name is in use with %d seats; the number can change once it is idle", refusal.Seats)
	}
	return refused.With("seats", refusal.Seats)
}
