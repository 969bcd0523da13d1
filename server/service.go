package server

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store/mongodb"
)

// startTimeout outlasts an election, and the reading of many live leases.
const startTimeout = 45 * time.Second

// service holds the handlers. They check fields, call one package and convert its answer.
type service struct {
	leasedv1.UnsafeLeaseServiceServer
	leasedv1.UnsafeAdminServiceServer

	database  string
	policy    access.WritePolicy
	gateways  gateways
	budget    *budget.Budget
	telemetry *telemetry.Recorder
	store     *mongodb.Store
	leases    *coordinator.Coordinator
	watchers  *watch.Hub

	runtime *coordinator.System
	stop    context.CancelFunc
	running sync.WaitGroup
}

// openService returns once the service is ready. It then runs until close.
func openService(ctx context.Context, config Config, policy access.WritePolicy, gateways gateways) (*service, error) {
	recorder, err := telemetry.New(config.MeterProvider, config.TracerProvider, config.Logger)
	if err != nil {
		return nil, err
	}
	source, err := mongodb.Open(ctx, mongodb.Config{
		URI: config.MongoURI, Database: config.Database, Telemetry: recorder, Gateway: gateways.own,
		HistoryRetention: config.HistoryRetention, JobRetention: config.JobRetention,
	})
	if err != nil {
		return nil, err
	}
	s := &service{database: config.Database, policy: policy, gateways: gateways, telemetry: recorder, store: source, budget: budget.New()}
	s.watchers = watch.NewHub(source, s.budget, recorder, time.Now)

	// Calls still need the background work while they drain, after ctx has ended.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.running.Go(func() { source.Run(background) })
	s.runtime = coordinator.NewSystem()
	s.leases = coordinator.Start(coordinator.Config{
		Store: source, Hub: s.watchers, Telemetry: recorder,
		Runtime: s.runtime, Random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	})
	if err := s.awaitReady(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *service) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !s.ready() {
		select {
		case <-ctx.Done():
			return errors.New("cannot write to MongoDB with a majority, or cannot read its change stream: run `leased doctor`")
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

func (s *service) ready() bool { return s.leases.Ready() }

// drain ends the calls that would otherwise never return. It ends no tenure.
func (s *service) drain() {
	s.leases.ShutDown()
	s.watchers.Drain()
}

func (s *service) close() {
	s.leases.Stop()
	s.runtime.Close()
	s.stop()
	s.running.Wait()
	s.store.Close()
}

// storeError is the caller's view of a failed read.
func (s *service) storeError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.telemetry.StoreFailed(err)
}
