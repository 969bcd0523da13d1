package server

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	core "github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/service/operation"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) FencedWrite(ctx context.Context, request *leasedv1.FencedWriteRequest) (*leasedv1.FencedWriteResponse, error) {
	return s.write(ctx, request, nil)
}

// write applies a request under its own tenure and any others.
func (s *service) write(ctx context.Context, request *leasedv1.FencedWriteRequest, also []store.TenureID) (*leasedv1.FencedWriteResponse, error) {
	if err := cmp.Or(checkTenure(request), wire.CheckLabel("request_id", request.GetRequestId())); err != nil {
		return nil, err
	}
	operations, err := operation.Parse(request)
	if err != nil {
		return nil, err
	}
	names := append([]string{request.GetName()}, store.Names(also)...)
	for i := range operations {
		if i > 0 && operations[i].Database == operations[i-1].Database && operations[i].Collection == operations[i-1].Collection {
			continue
		}
		if err := s.policy.Check(names, operations[i].Database, operations[i].Collection, s.database); err != nil {
			return nil, wire.Errorf(wire.WriteRejected, "operation %d: %v", i, err).With("operation", i)
		}
	}
	write := &core.Write{
		Write:       store.Write{Name: request.GetName(), Generation: request.GetGeneration(), Also: also, Statements: operations.Statements()},
		CompleteJob: request.GetCompleteJob(), RequestID: request.GetRequestId(), Judge: operations,
	}
	if write.RequestID != "" {
		write.Digest = operation.Digest(request, also...)
	}

	encoded, refusal, err := s.leases.Write(ctx, write)
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		return nil, refusalError(refusal)
	}
	response := &leasedv1.FencedWriteResponse{}
	return response, proto.Unmarshal(encoded, response)
}
