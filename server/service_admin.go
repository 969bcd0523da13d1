package server

import (
	"cmp"
	"context"
	"math"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) Revoke(ctx context.Context, request *leasedv1.RevokeRequest) (*leasedv1.RevokeResponse, error) {
	ban, err := duration("ban", request.GetBan(), 0, 0, wire.MaxBan)
	if request.GetGeneration() != 0 {
		err = cmp.Or(wire.CheckGeneration(request.GetGeneration()), err)
	}
	if err = cmp.Or(wire.CheckName(request.GetName()), wire.CheckReason(request.GetReason()), err); err != nil {
		return nil, err
	}
	outcome, err := refused(s.leases.Do(ctx, request.GetName(), lease.Revoke{
		Generation: request.GetGeneration(), Reason: request.GetReason(), By: actor(ctx), Ban: ban, Force: request.GetForce(),
	}))
	if err != nil {
		return nil, err
	}
	return &leasedv1.RevokeResponse{Revoked: pastMessage(request.GetName(), &outcome.Tenure)}, nil
}

func (s *service) Disable(ctx context.Context, request *leasedv1.DisableRequest) (*leasedv1.DisableResponse, error) {
	if err := wire.CheckReason(request.GetReason()); err != nil {
		return nil, err
	}
	state, err := s.stateAfter(ctx, request.GetName(), lease.Disable{Reason: request.GetReason(), By: actor(ctx)})
	if err != nil {
		return nil, err
	}
	return &leasedv1.DisableResponse{State: state}, nil
}

func (s *service) Enable(ctx context.Context, request *leasedv1.EnableRequest) (*leasedv1.EnableResponse, error) {
	if err := wire.CheckReason(request.GetReason()); err != nil {
		return nil, err
	}
	state, err := s.stateAfter(ctx, request.GetName(), lease.Enable{Reason: request.GetReason(), By: actor(ctx)})
	if err != nil {
		return nil, err
	}
	return &leasedv1.EnableResponse{State: state}, nil
}

func (s *service) ForgetJob(ctx context.Context, request *leasedv1.ForgetJobRequest) (*leasedv1.ForgetJobResponse, error) {
	if err := cmp.Or(wire.CheckName(request.GetName()), wire.CheckLabel("job_key", request.GetJobKey()), wire.CheckReason(request.GetReason())); err != nil {
		return nil, err
	}
	if request.GetJobKey() == "" {
		return nil, wire.InvalidField("job_key", "is required")
	}
	outcome, err := s.leases.Do(ctx, request.GetName(), lease.ForgetJob{JobKey: request.GetJobKey(), Reason: request.GetReason(), By: actor(ctx)})
	if err != nil {
		return nil, err
	}
	return &leasedv1.ForgetJobResponse{Forgotten: outcome.Found}, nil
}

func (s *service) RetireJob(ctx context.Context, request *leasedv1.RetireJobRequest) (*leasedv1.RetireJobResponse, error) {
	if err := cmp.Or(wire.CheckName(request.GetName()), wire.CheckReason(request.GetReason())); err != nil {
		return nil, err
	}
	outcome, err := s.leases.Do(ctx, request.GetName(), lease.RetireJob{Reason: request.GetReason(), By: actor(ctx)})
	if err != nil {
		return nil, err
	}
	return &leasedv1.RetireJobResponse{Retired: outcome.Found}, nil
}

func (s *service) Purge(ctx context.Context, request *leasedv1.PurgeRequest) (*leasedv1.PurgeResponse, error) {
	if request.GetIdle() == nil {
		return nil, wire.InvalidField("idle", "is required")
	}
	idle, err := duration("idle", request.GetIdle(), 0, 0, math.MaxInt64)
	if err = cmp.Or(err, wire.CheckLabel("prefix", request.GetPrefix())); err != nil {
		return nil, err
	}
	caller := access.FromContext(ctx)
	// The auth file may be reloaded during a long purge.
	stillAllowed := func(name string) bool { return caller.May(access.Admin, name) }
	response := &leasedv1.PurgeResponse{}
	for _, part := range caller.Narrow(access.Admin, store.Selection{Prefix: request.GetPrefix()}) {
		purged, err := s.store.Purge(ctx, part, idle, stillAllowed)
		if err != nil {
			return nil, s.storeError(ctx, err)
		}
		response.Purged += purged
	}
	return response, nil
}
