package endpoints

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// Acquire asks for the lease or, if it has several seats, for one of those.
func (c *Connection) Acquire(ctx context.Context, request *leasedv1.AcquireRequest, seats int, options ...grpc.CallOption) (*leasedv1.Lease, error) {
	if seats <= 1 {
		response, err := c.Leases.Acquire(ctx, request, options...)
		return response.GetLease(), err
	}
	seatRequest := &leasedv1.AcquireSeatRequest{Acquire: request, Seats: int32(seats)} //nolint:gosec // Callers keep to wire.MaxSeats.
	response, err := c.Leases.AcquireSeat(ctx, seatRequest, options...)
	return response.GetLease(), explainOlder("seats", err)
}

// explainOlder turns the answer of an instance that does not know a call into a refusal.
func explainOlder(feature string, err error) error {
	if status.Code(err) != codes.Unimplemented {
		return err
	}
	return wire.Errorf(wire.UpgradeNeeded, "the service is too old for %s: update every instance, then run `leased upgrade`", feature).With("feature", feature)
}
