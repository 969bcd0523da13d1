// Package server runs one instance of leased inside a Go program.
//
// An instance keeps nothing that matters: any number may share a MongoDB
// deployment, and stopping one ends no tenure.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway"
	"github.com/leasedhq/leased/internal/version"
	"github.com/leasedhq/leased/internal/wire"
)

// drainTimeout lets the slowest permitted write finish and be answered.
const drainTimeout = wire.MaxWriteTime + 2*time.Second

// Run serves until ctx ends. It then stops taking calls, tells waiters and
// watchers to move to another instance, gives calls in flight up to 7 s, and
// returns nil. It returns an error if the instance cannot start or a listener
// fails; losing MongoDB later only makes the instance not ready.
func Run(ctx context.Context, config Config) error {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return err
	}
	policy, err := access.ParseWritePolicy(config.AllowWrite)
	if err != nil {
		return err
	}
	reads, err := access.ParseReadPolicy(config.AllowRead)
	if err != nil {
		return err
	}
	gate, err := access.Open(access.Files{Cert: config.TLSCert, Key: config.TLSKey, ClientCA: config.TLSClientCA, Auth: config.AuthFile})
	if err != nil {
		return err
	}

	// Binding comes first, so that a port in use is reported at once.
	grpcListener, err := listen(config, "--listen", config.Listen, maxGRPCConnections)
	if err != nil {
		return err
	}
	defer func() { _ = grpcListener.Close() }()
	httpListener, err := listenHTTP(config)
	if err != nil {
		return err
	}
	defer func() { _ = httpListener.Close() }()
	var gatewayListener net.Listener
	if config.GatewayListen != "" {
		if gatewayListener, err = listen(config, "--gateway-listen", config.GatewayListen, gateway.MaxConnections); err != nil {
			return err
		}
		defer func() { _ = gatewayListener.Close() }()
	}
	gateways, err := newGateways(config, gatewayListener)
	if err != nil {
		return err
	}

	service, err := openService(ctx, config, policy, gateways)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer service.close()

	running := &instance{config: config, service: service, gate: gate, readiness: newReadiness(), jobs: &jobMetrics{service: service}}
	if gatewayListener != nil {
		if running.gateway, err = running.openGateway(ctx, reads); err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		defer running.gateway.Close()
	}
	return running.serve(ctx, grpcListener, httpListener, gatewayListener)
}

// instance is what stands between the listeners and the service.
type instance struct {
	config    Config
	service   *service
	gate      *access.Gate
	readiness *readiness
	observer  *observer
	jobs      *jobMetrics
	// gateway is nil if the instance has none.
	gateway *gateway.Gateway
}

func (i *instance) serve(ctx context.Context, grpcListener, httpListener, gatewayListener net.Listener) error {
	meter := i.config.MeterProvider.Meter("github.com/leasedhq/leased/server")
	methods, err := newCallMetrics(meter)
	if err != nil {
		return fmt.Errorf("creating metrics: %w", err)
	}
	i.observer = newObserver(i.config.Logger, methods)
	if err := errors.Join(i.publishMetrics(meter), i.jobs.publish(meter)); err != nil {
		return fmt.Errorf("creating metrics: %w", err)
	}

	if secured := i.gate.TLS("http/1.1"); secured != nil {
		httpListener = tls.NewListener(httpListener, secured)
	}
	httpServer, err := i.newHTTPServer()
	if err != nil {
		return fmt.Errorf("routing HTTP: %w", err)
	}
	grpcServer := i.newGRPCServer()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		i.gate.Follow(ctx, i.config.Logger)
		return nil
	})
	group.Go(func() error {
		if err := grpcServer.Serve(grpcListener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			return fmt.Errorf("serving gRPC: %w", err)
		}
		return nil
	})
	group.Go(func() error {
		if err := httpServer.Serve(httpListener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serving HTTP: %w", err)
		}
		return nil
	})
	if i.gateway != nil {
		group.Go(func() error {
			i.gateway.Serve(ctx, gatewayListener, drainTimeout)
			return nil
		})
	}

	i.readiness.follow(ctx, i.service.ready, func() {
		address, httpAddress := grpcListener.Addr().String(), httpListener.Addr().String()
		build := version.Current()
		i.config.Logger.Info("serving", "address", address, "http_address", httpAddress, "database", i.config.Database,
			"gateway_address", i.service.gateways.own, "tls", i.config.TLSCert != "", "authentication", i.config.authenticates(),
			"http_api", i.config.HTTPAPI, "version", build.Version, "commit", build.Commit)
		if i.config.OnReady != nil {
			i.config.OnReady(address, httpAddress)
		}
	})

	i.drain(grpcServer, httpServer)
	return group.Wait()
}

func (i *instance) drain(grpcServer *grpc.Server, httpServer *http.Server) {
	i.config.Logger.Info("draining")
	i.service.drain()
	cutOff := time.AfterFunc(drainTimeout, func() {
		i.config.Logger.Warn("closing connections that did not finish draining", "waited", drainTimeout)
		_ = httpServer.Close()
		grpcServer.Stop()
	})
	defer cutOff.Stop()
	grpcServer.GracefulStop()
	// HTTP answers probes to the last. Only the API's requests are worth waiting for.
	if i.config.HTTPAPI {
		_ = httpServer.Shutdown(context.Background())
	}
	_ = httpServer.Close()
}
