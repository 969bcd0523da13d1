package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// A route is a driver's way to a replica set: straight, or through the gateway.
type route struct {
	// database is what the measured calls use. Data is loaded and verified on set.
	database *mongo.Database
	set      *replicaSet
	servers  processes
}

// A program uses the Go driver, and does not know its route.
type program func(ctx context.Context, lab *lab, via route) (contestant, error)

// againstDirect has a program take turns with itself, on the two routes.
func (p program) againstDirect(unit string, floor, goal float64) contest {
	return contest{unit: unit, leased: p.throughGateway, peers: []peer{{p.directly, target{Against: "mongo", Floor: floor, Goal: goal}}}}
}

func (p program) directly(ctx context.Context, lab *lab) (contestant, error) {
	set, err := lab.directMongo(ctx)
	if err != nil {
		return contestant{}, err
	}
	return p(ctx, lab, route{set.client.Database(dataDatabase), set, set.servers()})
}

func (p program) throughGateway(ctx context.Context, lab *lab) (contestant, error) {
	service, uri, err := lab.startGateway(ctx)
	if err != nil {
		return contestant{}, err
	}
	driver, err := lab.connect(ctx, uri)
	if err != nil {
		return contestant{}, err
	}
	return p(ctx, lab, route{driver.Database(dataDatabase), service.mongo, service.servers()})
}

// startGateway returns a service, and the URI of a tenure that its client keeps renewing.
func (l *lab) startGateway(ctx context.Context) (*service, string, error) {
	addresses, err := l.addresses(1)
	if err != nil {
		return nil, "", err
	}
	service, err := l.startLeased(ctx, serviceOptions{arguments: []string{"--gateway-listen", addresses[0]}})
	if err != nil {
		return nil, "", err
	}
	lease, err := service.client.Acquire(ctx, "program")
	if err != nil {
		return nil, "", err
	}
	fenced, err := service.stub.FencedURI(ctx, &leasedv1.FencedURIRequest{Name: lease.Name(), Generation: lease.Generation()})
	return service, fenced.GetUri(), err
}

const (
	// idleOpeners is how many idle connections are set up at a time. Each command
	// in progress does need a connection to MongoDB, which then stays in a pool.
	idleOpeners = 8
	// idleShare leaves room for those pools and the service's own.
	idleShare = 0.1
)

// idleConnections has each caller log in, write, read and fall silent, and then
// counts all of MongoDB's connections.
func idleConnections(ctx context.Context, lab *lab) ([]result, error) {
	service, uri, err := lab.startGateway(ctx)
	if err != nil {
		return nil, err
	}
	counters, err := service.mongo.newCounters(ctx, "counters", lab.callers, 1)
	if err != nil {
		return nil, err
	}
	var open atomic.Int64
	monitor := &event.PoolMonitor{Event: func(change *event.PoolEvent) {
		switch change.Type {
		case event.ConnectionCreated:
			open.Add(1)
		case event.ConnectionClosed:
			open.Add(-1)
		}
	}}
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		driver, err := lab.connect(ctx, uri, options.Client().SetPoolMonitor(monitor))
		if err != nil {
			return err
		}
		collection := driver.Database(dataDatabase).Collection(counters.Name())
		return errors.Join(matchedOne(collection.UpdateOne(ctx, byID(caller), increment())), collection.FindOne(ctx, byID(caller)).Err())
	})
	var openers errgroup.Group
	openers.SetLimit(idleOpeners)
	for caller := range lab.callers {
		load.counted[caller]++
		openers.Go(func() error { return load.call(ctx, caller) })
	}
	if err := openers.Wait(); err != nil {
		return nil, err
	}

	idle, err := meteredPause(ctx, service.servers(), time.Second)
	if err != nil {
		return nil, err
	}
	var status struct{ Connections struct{ Current float64 } }
	if err := counters.Database().RunCommand(ctx, bson.D{{Key: "serverStatus", Value: 1}}).Decode(&status); err != nil {
		return nil, err
	}
	judged := judge(target{Against: "idle-connections", LowerIsBetter: true, Floor: idleShare}, "connections",
		summarize([]sample{idle}, false).scoring(status.Connections.Current), figure{}.scoring(float64(open.Load())), idle)
	return []result{judged}, counters.verifier(load)(ctx)
}
