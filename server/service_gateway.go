package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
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
	uri, err := s.uri(ctx, request, nil)
	if err != nil {
		return nil, err
	}
	return &leasedv1.FencedURIResponse{Uri: uri}, nil
}

// uri makes the connection string of a request's own tenure and any others.
func (s *service) uri(ctx context.Context, request *leasedv1.FencedURIRequest, also []store.TenureID) (string, error) {
	if err := cmp.Or(checkTenure(request), checkURIDatabase(request.GetDatabase())); err != nil {
		return "", err
	}
	if s.store.Format() < store.Format2 {
		return "", wire.NeedsUpgrade("the gateway")
	}
	hosts, err := s.gatewayHosts(ctx)
	if err != nil {
		return "", err
	}
	tenures := append([]store.TenureID{{Name: request.GetName(), Generation: request.GetGeneration()}}, also...)
	lost, err := s.leases.Check(ctx, tenures)
	if err != nil {
		return "", err
	}
	if lost != nil {
		refusal := refusalError(lost.Refusal)
		if len(also) > 0 {
			refusal.Message = fmt.Sprintf("lease %q: %s", lost.Name, refusal.Message)
			refusal = refusal.With("name", lost.Name)
		}
		return "", refusal
	}
	key, err := s.store.TokenKey(ctx)
	if err != nil {
		return "", s.storeError(ctx, err)
	}
	return gateway.URI{
		Hosts: hosts, TLS: s.gateways.tls, Database: request.GetDatabase(), Caller: access.FromContext(ctx), Tenures: tenures,
	}.Seal(key)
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
