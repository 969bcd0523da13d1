package server

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	core "github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/service/operation"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxWriteLoad bounds the writes in progress by their bytes, each counted with
	// writeOverhead more. That admits about 8,000 small ones or 32 of the largest.
	maxWriteLoad  = 128 << 20
	writeOverhead = 16 << 10
)

func (s *service) FencedWrite(ctx context.Context, request *leasedv1.FencedWriteRequest) (*leasedv1.FencedWriteResponse, error) {
	if err := cmp.Or(checkTenure(request), wire.CheckLabel("request_id", request.GetRequestId())); err != nil {
		return nil, err
	}
	operations, err := operation.Parse(request)
	if err != nil {
		return nil, err
	}
	for i := range operations {
		if i > 0 && operations[i].Database == operations[i-1].Database && operations[i].Collection == operations[i-1].Collection {
			continue
		}
		if err := s.policy.Check(request.GetName(), operations[i].Database, operations[i].Collection, s.database); err != nil {
			return nil, wire.Errorf(wire.WriteRejected, "operation %d: %v", i, err).With("operation", i)
		}
	}
	write := &core.Write{
		Write:       store.Write{Name: request.GetName(), Generation: request.GetGeneration(), Statements: operations.Statements()},
		CompleteJob: request.GetCompleteJob(), RequestID: request.GetRequestId(), Judge: operations,
	}
	if write.RequestID != "" {
		write.Digest = operation.Digest(request)
	}

	load := int64(writeOverhead)
	for i := range operations {
		load += int64(operations[i].Size())
	}
	if !s.writeLoad.TryAcquire(load) {
		return nil, wire.Busy("writes in progress", 250*time.Millisecond)
	}
	defer s.writeLoad.Release(load)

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
