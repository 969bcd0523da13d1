package server

import (
	"context"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/access"
)

type service struct {
	leasedv1.UnimplementedLeaseServiceServer
	leasedv1.UnimplementedAdminServiceServer
}

func openService(context.Context, Config, access.WritePolicy) (*service, error) {
	return &service{}, nil
}

func (s *service) ready() bool { return true }
func (s *service) drain()      {}
func (s *service) close()      {}
