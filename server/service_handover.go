package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func (s *service) Handover(context.Context, *leasedv1.HandoverRequest) (*leasedv1.HandoverResponse, error) {
	return nil, status.Error(codes.Unimplemented, "this instance has no handovers")
}
