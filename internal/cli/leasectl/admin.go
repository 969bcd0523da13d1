package leasectl

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Revoke ends a tenure. Without a generation, a request that may have taken
// effect is not sent again, because the second copy could end the successor's.
func (s *Session) Revoke(ctx context.Context, request *leasedv1.RevokeRequest) error {
	if err := wire.CheckReason(request.GetReason()); err != nil {
		return err
	}
	var response *leasedv1.RevokeResponse
	var doubt error
	err := s.pool.Do(ctx, s.slowCall(request.GetName()), func(ctx context.Context, connection *endpoints.Connection) (err error) {
		var reached peer.Peer
		response, err = connection.Admin.Revoke(ctx, request, grpc.Peer(&reached))
		refused := wire.FromError(err) != nil && wire.ReasonOf(err) != wire.StoreUnavailable
		if err != nil && !refused && reached.Addr != nil && request.GetGeneration() == 0 {
			doubt = err
			return nil
		}
		return err
	})
	switch {
	case doubt != nil:
		return fmt.Errorf("the outcome is unknown; look with get, and repeat with --generation: %w", doubt)
	case err != nil:
		return explain(err)
	default:
		return s.print.Revoked(request.GetName(), response)
	}
}

// Disable stops grants of a name.
func (s *Session) Disable(ctx context.Context, name, reason string) error {
	if err := wire.CheckReason(reason); err != nil {
		return err
	}
	response, err := send(ctx, s, s.call(name), leasedv1.AdminServiceClient.Disable, &leasedv1.DisableRequest{Name: name, Reason: reason})
	if err != nil {
		return err
	}
	return s.print.Disabled(name, response)
}

// Enable allows grants of a name again.
func (s *Session) Enable(ctx context.Context, name, reason string) error {
	if err := wire.CheckReason(reason); err != nil {
		return err
	}
	response, err := send(ctx, s, s.call(name), leasedv1.AdminServiceClient.Enable, &leasedv1.EnableRequest{Name: name, Reason: reason})
	if err != nil {
		return err
	}
	return s.print.Enabled(name, response)
}

// ForgetJob lets a completed job run again.
func (s *Session) ForgetJob(ctx context.Context, name, key, reason string) error {
	if err := cmp.Or(wire.CheckName(name), wire.CheckLabel("KEY", key), wire.CheckReason(reason)); err != nil {
		return err
	}
	request := &leasedv1.ForgetJobRequest{Name: name, JobKey: key, Reason: reason}
	response, err := send(ctx, s, s.call(name), leasedv1.AdminServiceClient.ForgetJob, request)
	if err != nil {
		return err
	}
	return s.print.Forgotten(request, response)
}

// Purge removes idle leases.
func (s *Session) Purge(ctx context.Context, prefix string, idle time.Duration) error {
	if err := wire.CheckLabel("--prefix", prefix); err != nil {
		return err
	}
	request := &leasedv1.PurgeRequest{Prefix: prefix, Idle: durationpb.New(idle)}
	response, err := send(ctx, s, s.slowCall(prefix), leasedv1.AdminServiceClient.Purge, request)
	if err != nil {
		return err
	}
	return s.print.Purged(response)
}
