package server

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// shortestRenewAfter keeps a holder from renewing ever faster as its at-most comes near.
const shortestRenewAfter = 100 * time.Millisecond

func (s *service) AcquireBounded(ctx context.Context, request *leasedv1.AcquireBoundedRequest) (*leasedv1.AcquireBoundedResponse, error) {
	limits, err := s.parseLimits(request)
	if err != nil {
		return nil, err
	}
	if request.GetAcquire().GetNonce() != "" {
		// A takeover is a grant, which the at-least forbids.
		return nil, wire.InvalidField("nonce", "cannot be given together with at_least or at_most")
	}
	granted, err := s.acquire(ctx, request.GetAcquire(), terms{keepSlot: true, limits: &limits})
	if err != nil {
		return nil, err
	}
	return &leasedv1.AcquireBoundedResponse{Lease: granted}, nil
}

func (s *service) Extend(ctx context.Context, request *leasedv1.ExtendRequest) (*leasedv1.ExtendResponse, error) {
	limits, err := s.parseLimits(request)
	if err = cmp.Or(checkTenure(request), err); err != nil {
		return nil, err
	}
	if request.GetSequence() < 0 {
		return nil, wire.InvalidField("sequence", "must not be negative")
	}
	extend := lease.Extend{Generation: request.GetGeneration(), Limits: limits, Sequence: int64(request.GetSequence())}
	outcome, err := refused(s.leases.Do(ctx, request.GetName(), extend))
	if err != nil {
		return nil, err
	}
	return &leasedv1.ExtendResponse{Lease: leaseMessage(request.GetName(), &outcome.Tenure)}, nil
}

type bounded interface {
	GetAtLeast() *durationpb.Duration
	GetAtMost() *durationpb.Duration
}

func (s *service) parseLimits(request bounded) (lease.Limits, error) {
	atLeast, leastErr := duration("at_least", request.GetAtLeast(), 0, 0, wire.MaxBound)
	atMost, mostErr := duration("at_most", request.GetAtMost(), 0, wire.MinTTL, wire.MaxBound)
	err := cmp.Or(leastErr, mostErr)
	switch {
	case err != nil:
		return lease.Limits{}, err
	case atMost > 0 && atLeast > atMost:
		return lease.Limits{}, wire.InvalidField("at_least", "must not be longer than at_most, but %v is longer than %v", atLeast, atMost)
	case s.store.Format() < store.Format2:
		return lease.Limits{}, wire.NeedsUpgrade("a lease with at_least or at_most")
	default:
		return lease.Limits{AtLeast: atLeast, AtMost: atMost}, nil
	}
}

// renewAfter comes sooner in a term that the at-most has shortened, so that it lies within valid_for.
func renewAfter(tenure *lease.Tenure) time.Duration {
	return min(wire.RenewAfter(tenure.TTL), max(tenure.Term()/2, shortestRenewAfter))
}

func boundsMessage(bounds *lease.Bounds) *leasedv1.Bounds {
	if bounds == nil {
		return nil
	}
	message := &leasedv1.Bounds{SetAt: timestamp(bounds.SetAt)}
	if bounds.AtLeast > 0 {
		message.AtLeast = durationpb.New(bounds.AtLeast)
	}
	if bounds.AtMost > 0 {
		message.AtMost = durationpb.New(bounds.AtMost)
	}
	return message
}
