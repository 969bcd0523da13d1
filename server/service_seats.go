package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func (s *service) AcquireSeat(context.Context, *leasedv1.AcquireSeatRequest) (*leasedv1.AcquireSeatResponse, error) {
	return nil, status.Error(codes.Unimplemented, "this instance has no seats")
}
