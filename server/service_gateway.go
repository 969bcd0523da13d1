package server

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway"
	"github.com/leasedhq/leased/internal/service/gateway/plain"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// gateways says what stands in a URI.
type gateways struct {
	// own is this instance's address, or empty if it has no gateway.
	own        string
	advertised []string
	tls        bool
}

func newGateways(config Config, listener net.Listener) (found gateways, err error) {
	found = gateways{advertised: config.GatewayAdvertise, tls: config.TLSCert != ""}
	if listener != nil {
		found.own, err = gateway.Address(listener)
	}
	return found, err
}

func (s *service) FencedURI(ctx context.Context, request *leasedv1.FencedURIRequest) (*leasedv1.FencedURIResponse, error) {
	if err := cmp.Or(checkTenure(request), checkURIDatabase(request.GetDatabase())); err != nil {
		return nil, err
	}
	if s.store.Format() < store.Format2 {
		return nil, wire.NeedsUpgrade("the gateway")
	}
	hosts, err := s.gatewayHosts(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := refused(s.leases.Do(ctx, request.GetName(), lease.Check{Generation: request.GetGeneration()})); err != nil {
		return nil, err
	}
	key, err := s.store.TokenKey(ctx)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	uri, err := gateway.URI{
		Hosts: hosts, TLS: s.gateways.tls, Database: request.GetDatabase(), Caller: access.FromContext(ctx),
		Tenure: gateway.Tenure{Name: request.GetName(), Generation: request.GetGeneration()},
	}.Seal(key)
	if err != nil {
		return nil, err
	}
	return &leasedv1.FencedURIResponse{Uri: uri}, nil
}

func (s *service) gatewayHosts(ctx context.Context) ([]string, error) {
	if len(s.gateways.advertised) > 0 {
		return s.gateways.advertised, nil
	}
	hosts, err := s.store.Gateways(ctx)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	if own := s.gateways.own; own != "" && !slices.Contains(hosts, own) {
		hosts = append(hosts, own)
	}
	if len(hosts) == 0 {
		return nil, wire.Errorf(wire.NoGateway, "no instance has a gateway: start leased with --gateway-listen")
	}
	return hosts, nil
}

func checkURIDatabase(database string) error {
	if len(database) > maxDatabaseBytes || strings.ContainsAny(database, notInDatabase) {
		return wire.InvalidField("database", `must be at most %d bytes, with no space and none of /\."$*<>:|?`, maxDatabaseBytes)
	}
	return wire.CheckLabel("database", database)
}

func (i *instance) openGateway(ctx context.Context, reads access.ReadPolicy) (*gateway.Gateway, error) {
	s := i.service
	if s.store.Format() < store.Format2 {
		i.config.Logger.Warn(wire.NeedsUpgrade("the gateway").Message)
	}
	return gateway.Open(ctx, gateway.Config{
		MongoURI: i.config.MongoURI, Database: s.database, WritePolicy: s.policy, ReadPolicy: reads, Gate: i.gate,
		Store: s.store, Leases: s.leases, Writes: plain.Writes{Leases: s.leases}, Budget: s.budget,
		Telemetry: s.telemetry, Meters: i.config.MeterProvider, Tracers: i.config.TracerProvider,
	})
}
