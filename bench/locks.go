package main

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/client/v3/concurrency"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// A lockChoice names the lock that a caller takes.
type lockChoice func(caller int) string

func ownLock(caller int) string { return numbered("lock", caller) }

func sharedLock(int) string { return "lock" }

// leasedLocks has each caller wait for its lease and release it at once.
func leasedLocks(lock lockChoice) preparer {
	return func(ctx context.Context, lab *lab) (contestant, error) {
		service, err := lab.startLeased(ctx, serviceOptions{})
		if err != nil {
			return contestant{}, err
		}
		load := cycles(lab.callers, lock, service.client)
		return contestant{servers: service.servers(), round: load.round, verify: service.historyVerifier(load, lock)}, nil
	}
}

// cycles deals the callers out to the clients in turn.
func cycles(callers int, lock lockChoice, clients ...*client.Client) *load {
	return newLoad(callers, 1, func(ctx context.Context, caller int) error {
		lease, err := clients[caller%len(clients)].Acquire(ctx, lock(caller), client.Wait(client.Forever))
		if err != nil {
			return err
		}
		return lease.Release(ctx)
	})
}

// historyVerifier checks that every counted cycle is on record as a released tenure.
func (s *service) historyVerifier(load *load, lock lockChoice) func(context.Context) error {
	return func(ctx context.Context) error {
		counted := map[string]int64{}
		for caller, count := range load.counted {
			counted[lock(caller)] += count
		}
		for name, count := range counted {
			released, err := s.releasedTenures(ctx, name)
			if err == nil {
				err = sameCount("released tenures of "+name, released, count)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func (s *service) releasedTenures(ctx context.Context, name string) (released int64, err error) {
	request := &leasedv1.HistoryRequest{Name: name, PageSize: wire.MaxPageSize}
	for {
		page, err := s.stub.History(ctx, request)
		if err != nil {
			return 0, err
		}
		for _, tenure := range page.GetTenures() {
			if tenure.GetEndReason() == leasedv1.EndReason_END_REASON_RELEASED {
				released++
			}
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return released, nil
		}
	}
}

// besideHotLeases measures lock cycles on three instances, while callers at every
// instance fight over a few other leases.
func besideHotLeases(hot int) preparer {
	const instances, rivalsAtEach = 3, 2
	return func(ctx context.Context, lab *lab) (contestant, error) {
		service, err := lab.startLeased(ctx, serviceOptions{instances: instances})
		if err != nil {
			return contestant{}, err
		}
		// A client that knew every instance would send all of a lease's calls to one.
		pinned := make([]*client.Client, instances)
		for index := range pinned {
			if pinned[index], err = lab.newClient(service.endpoints[index : index+1]); err != nil {
				return contestant{}, err
			}
		}
		hotLock := func(caller int) string { return numbered("hot", caller/(instances*rivalsAtEach)) }
		rivals := cycles(hot*instances*rivalsAtEach, hotLock, pinned...)
		others := cycles(lab.callers, ownLock, service.client)
		round := func(ctx context.Context, length time.Duration) (sample, error) {
			fought := make(chan error, 1)
			go func() {
				_, err := rivals.round(ctx, length)
				fought <- err
			}()
			measured, err := others.round(ctx, length)
			return measured, errors.Join(err, <-fought)
		}
		verify := func(ctx context.Context) error {
			return errors.Join(service.historyVerifier(others, ownLock)(ctx), service.historyVerifier(rivals, hotLock)(ctx))
		}
		return contestant{servers: service.servers(), round: round, verify: verify}, nil
	}
}

// mongoLocks is the usual lock document: findAndModify takes it if it is free or
// expired and returns the next generation, n, and an update frees it.
func mongoLocks(ctx context.Context, lab *lab) (contestant, error) {
	set, err := lab.directMongo(ctx)
	if err != nil {
		return contestant{}, err
	}
	locks, err := set.newCounters(ctx, "locks", lab.callers, 1)
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		now := time.Now()
		free := append(byID(caller), bson.E{Key: "expires", Value: bson.D{{Key: "$not", Value: bson.D{{Key: "$gt", Value: now}}}}})
		take := append(increment(), setting(bson.D{{Key: "holder", Value: caller}, {Key: "expires", Value: now.Add(wire.DefaultTTL)}}))
		var taken struct {
			Generation int64 `bson:"n"`
		}
		err := locks.FindOneAndUpdate(ctx, free, take, options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&taken)
		if err != nil {
			return err
		}
		held := append(byID(caller), bson.E{Key: "n", Value: taken.Generation})
		return matchedOne(locks.UpdateOne(ctx, held, bson.D{setting(bson.D{{Key: "holder"}, {Key: "expires"}})}))
	})
	return contestant{servers: set.servers(), round: load.round, verify: locks.verifier(load)}, err
}

func setting(fields bson.D) bson.E { return bson.E{Key: "$set", Value: fields} }

// etcdLocks keeps each caller's session open, so that a cycle grants no etcd lease.
func etcdLocks(lock lockChoice) preparer {
	return func(ctx context.Context, lab *lab) (contestant, error) {
		cluster, err := lab.startEtcd(ctx)
		if err != nil {
			return contestant{}, err
		}
		sessions, err := cluster.sessions(lab.callers)
		load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
			mutex := concurrency.NewMutex(sessions[caller], lock(caller))
			if err := mutex.Lock(ctx); err != nil {
				return err
			}
			return mutex.Unlock(ctx)
		})
		verify := func(ctx context.Context) error {
			response, err := cluster.client.Get(ctx, lock(0))
			if err != nil {
				return err
			}
			// A new cluster is at revision 1, and a cycle is a put and a delete.
			return sameCount("revisions", response.Header.GetRevision()-1, 2*load.total())
		}
		return contestant{servers: cluster.servers(), round: load.round, verify: verify}, err
	}
}
