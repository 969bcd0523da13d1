package server

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	core "github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) RenewBundle(ctx context.Context, request *leasedv1.RenewBundleRequest) (*leasedv1.RenewBundleResponse, error) {
	if err := checkBundleRequest(request); err != nil {
		return nil, err
	}
	if s.store.Format() < store.Format2 {
		return nil, wire.NeedsUpgrade("a bundle")
	}
	caller := access.FromContext(ctx)
	renewal := &core.BundleRenewal{
		Principal: caller.Principal, TTL: request.GetTtl().AsDuration(), Claims: make([]core.Claim, 0, len(request.GetTenures())),
	}
	if request.GetBundle() != "" {
		renewal.Bundle = lease.BundleMark + request.GetBundle()
	}
	response := &leasedv1.RenewBundleResponse{
		RenewAfter: durationpb.New(wire.RenewAfter(renewal.TTL)), ValidFor: durationpb.New(wire.ValidFor(renewal.TTL)),
	}
	for _, tenure := range request.GetTenures() {
		if caller.May(access.Hold, tenure.GetName()) {
			renew := lease.Renew{Generation: tenure.GetGeneration(), Value: tenure.Value}
			renewal.Claims = append(renewal.Claims, core.Claim{Name: tenure.GetName(), Renew: renew})
		} else {
			response.Unrenewed = append(response.Unrenewed, &leasedv1.TenureID{Name: tenure.GetName(), Generation: tenure.GetGeneration()})
		}
	}
	if err := s.leases.RenewBundle(ctx, renewal); err != nil {
		return nil, err
	}
	response.Bundle = strings.TrimPrefix(renewal.Bundle, lease.BundleMark)
	addExceptions(response, renewal)
	return response, nil
}

// addExceptions lists the claims that were not simply renewed.
func addExceptions(response *leasedv1.RenewBundleResponse, renewal *core.BundleRenewal) {
	for _, claim := range renewal.Claims {
		outcome := claim.Outcome
		switch {
		case claim.Err != nil:
			response.Unrenewed = append(response.Unrenewed, &leasedv1.TenureID{Name: claim.Name, Generation: claim.Generation})
		case outcome == nil:
		case outcome.Refusal != nil:
			ended := &leasedv1.EndedTenure{Name: claim.Name, Generation: claim.Generation, EndReason: endReason(outcome.Refusal.EndReason)}
			response.Ended = append(response.Ended, ended)
		case outcome.Tenure.StopRequest != nil || outcome.Tenure.Bounds != nil || outcome.Tenure.TTL != renewal.TTL:
			response.Leases = append(response.Leases, leaseMessage(claim.Name, &outcome.Tenure))
		}
	}
}

func checkBundleRequest(request *leasedv1.RenewBundleRequest) error {
	if request.GetTtl() == nil {
		return wire.InvalidField("ttl", "is required")
	}
	_, err := duration("ttl", request.GetTtl(), 0, wire.MinTTL, wire.MaxTTL)
	if err = cmp.Or(wire.CheckLabel("bundle", request.GetBundle()), err); err != nil {
		return err
	}
	tenures := request.GetTenures()
	if len(tenures) == 0 || len(tenures) > wire.MaxBundle {
		return wire.InvalidField("tenures", "must list from 1 to %d, not %d", wire.MaxBundle, len(tenures))
	}
	for index, tenure := range tenures {
		err := cmp.Or(checkTenure(tenure), wire.CheckValue(tenure.GetValue()))
		if err != nil {
			details := wire.FromError(err).Details
			return wire.BrokenRule(wire.FieldInvalid, fmt.Sprintf("tenures[%d].%s", index, details["field"]), details["rule"])
		}
	}
	return nil
}
