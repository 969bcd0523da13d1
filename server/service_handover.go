package server

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) Handover(ctx context.Context, request *leasedv1.HandoverRequest) (*leasedv1.HandoverResponse, error) {
	grace, graceErr := duration("grace", request.GetGrace(), wire.DefaultHandoverGrace, 0, wire.MaxHandoverGrace)
	err := cmp.Or(wire.CheckName(request.GetName()), wire.CheckLabel("to", request.GetTo()), graceErr, wire.CheckReason(request.GetReason()))
	if request.GetGeneration() != 0 {
		err = cmp.Or(err, wire.CheckGeneration(request.GetGeneration()))
	}
	if err != nil {
		return nil, err
	}
	if request.GetTo() == "" {
		return nil, wire.InvalidField("to", "is required")
	}
	if s.store.Format() < store.Format2 {
		return nil, wire.NeedsUpgrade("a handover")
	}
	outcome, err := refused(s.leases.Do(ctx, request.GetName(), lease.Handover{
		To: request.GetTo(), Generation: request.GetGeneration(), Grace: grace, RenewAfter: wire.RenewAfter,
		Reason: request.GetReason(), By: actor(ctx),
	}))
	if err != nil {
		return nil, err
	}
	return &leasedv1.HandoverResponse{State: s.timedStateMessage(outcome.State, outcome.TimeLeft)}, nil
}

func handoverMessage(request *lease.StopRequest) *leasedv1.Handover {
	if request == nil {
		return nil
	}
	return &leasedv1.Handover{
		To: request.To, Grace: durationpb.New(request.Grace), Reason: request.Reason, Actor: request.By, RequestedAt: timestamp(request.At),
	}
}
