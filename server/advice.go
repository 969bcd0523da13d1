package server

import (
	"context"

	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// adviseUnary adds to STORE_UNAVAILABLE what it means for this request. The error's
// source cannot: one failed transaction answers reads and changes alike.
func adviseUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	response, err := next(ctx, request)
	if wire.ReasonOf(err) != wire.StoreUnavailable {
		return response, err
	}
	advised := *wire.FromError(err)
	advised.Message += advice(request)
	return nil, &advised
}

func advice(request any) string {
	switch request := request.(type) {
	case *leasedv1.GetRequest, *leasedv1.ListRequest, *leasedv1.ListJobsRequest, *leasedv1.HistoryRequest, *leasedv1.CheckRequest:
		return ""
	case acquiring:
		return advice(request.GetAcquire())
	case interface{ GetRequestId() string }:
		if request.GetRequestId() != "" {
			return "; the outcome is unknown, so only a copy with the same request_id is safe to send, to any instance"
		}
	}
	return "; the outcome is unknown"
}
