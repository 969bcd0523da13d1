package main

import (
	"context"
	"errors"
	"strconv"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/fencing"
)

// leasedWrites has each caller update its batch of counters in one fenced write.
type leasedWrites struct {
	oneLease bool
	batch    int
	options  serviceOptions
}

func (w leasedWrites) prepare(ctx context.Context, lab *lab) (contestant, error) {
	service, err := lab.startLeased(ctx, w.options)
	if err != nil {
		return contestant{}, err
	}
	return w.prepareOn(ctx, service, lab.callers)
}

func (w leasedWrites) prepareOn(ctx context.Context, service *service, callers int) (contestant, error) {
	counters, err := service.mongo.newCounters(ctx, "counters", callers, w.batch)
	if err != nil {
		return contestant{}, err
	}
	count := callers
	if w.oneLease {
		count = 1
	}
	leases, err := acquireAll(ctx, service.client, "writer", count)
	load := newLoad(callers, w.batch, func(ctx context.Context, caller int) error {
		operations := make([]client.Operation, w.batch)
		for index := range operations {
			operations[index] = counters.increment(caller*w.batch + index)
		}
		_, err := leases[caller%count].Write(ctx, operations...)
		return err
	})
	return contestant{servers: service.servers(), round: load.round, verify: counters.verifier(load)}, err
}

// mongoWrites is the same updates with no fence and no transaction.
func mongoWrites(batch int) preparer {
	return func(ctx context.Context, lab *lab) (contestant, error) {
		set, err := lab.directMongo(ctx)
		if err != nil {
			return contestant{}, err
		}
		counters, err := set.newCounters(ctx, "counters", lab.callers, batch)
		load := newLoad(lab.callers, batch, func(ctx context.Context, caller int) error {
			if batch == 1 {
				return matchedOne(counters.UpdateOne(ctx, byID(caller), increment()))
			}
			updates := make([]mongo.WriteModel, batch)
			for index := range updates {
				updates[index] = mongo.NewUpdateOneModel().SetFilter(byID(caller*batch + index)).SetUpdate(increment())
			}
			_, err := counters.BulkWrite(ctx, updates, options.BulkWrite().SetOrdered(false))
			return err
		})
		return contestant{servers: set.servers(), round: load.round, verify: counters.verifier(load)}, err
	}
}

// mongoFencedWrites is a transaction for each write. Every caller has a fence of
// its own, which is this method's best case: no transaction conflicts.
func mongoFencedWrites(ctx context.Context, lab *lab) (contestant, error) {
	set, err := lab.directMongo(ctx)
	if err != nil {
		return contestant{}, err
	}
	const generation = 1
	fences := set.client.Database(dataDatabase).Collection("fences")
	opened := make([]fencing.Fence, lab.callers)
	for caller := range opened {
		opened[caller] = fencing.Fence{ID: numbered("writer", caller), Generation: generation}
	}
	if _, err := fences.InsertMany(ctx, opened); err != nil {
		return contestant{}, err
	}
	counters, err := set.newCounters(ctx, "fenced_counters", lab.callers, 1)
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		session, err := set.client.StartSession()
		if err != nil {
			return err
		}
		defer session.EndSession(ctx)
		_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			filter, update := fencing.Guard(opened[caller].ID, generation)
			if err := matchedOne(fences.UpdateOne(ctx, filter, update)); err != nil {
				return nil, err
			}
			return nil, matchedOne(counters.UpdateOne(ctx, byID(caller), increment()))
		})
		return err
	})
	return contestant{servers: set.servers(), round: load.round, verify: counters.verifier(load)}, err
}

// etcdWrites puts a key for each caller, in a transaction that checks one mutex.
func etcdWrites(ctx context.Context, lab *lab) (contestant, error) {
	cluster, err := lab.startEtcd(ctx)
	if err != nil {
		return contestant{}, err
	}
	session, err := concurrency.NewSession(cluster.client)
	if err != nil {
		return contestant{}, err
	}
	mutex := concurrency.NewMutex(session, "writer")
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		put := etcd.OpPut(numbered("counters", caller), strconv.Itoa(caller))
		response, err := cluster.client.Txn(ctx).If(mutex.IsOwner()).Then(put).Commit()
		if err == nil && !response.Succeeded {
			return errors.New("the mutex was lost")
		}
		return err
	})
	verify := func(ctx context.Context) error {
		response, err := cluster.client.Get(ctx, "counters/", etcd.WithPrefix())
		if err != nil {
			return err
		}
		var versions int64
		for _, stored := range response.Kvs {
			versions += stored.Version
		}
		return sameCount("the keys' versions", versions, load.total())
	}
	return contestant{servers: cluster.servers(), round: load.round, verify: verify}, mutex.Lock(ctx)
}
