package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func (s *service) JointWrite(context.Context, *leasedv1.JointWriteRequest) (*leasedv1.JointWriteResponse, error) {
	return nil, status.Error(codes.Unimplemented, "this instance has no joint writes")
}

func (s *service) JointURI(context.Context, *leasedv1.JointURIRequest) (*leasedv1.JointURIResponse, error) {
	return nil, status.Error(codes.Unimplemented, "this instance has no joint writes")
}
