package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	etcd "go.etcd.io/etcd/client/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// renewalTTL outlasts the others' turns, and keeps the client's own renewals out
// of the count.
const renewalTTL = 12 * time.Hour

// leasedRenewals calls the stub, since the client renews only on its own timer.
func leasedRenewals(ctx context.Context, lab *lab) (contestant, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return contestant{}, err
	}
	leases, err := acquireAll(ctx, service.client, "renewed", lab.callers, client.TTL(renewalTTL))
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		_, err := service.stub.Renew(ctx, &leasedv1.RenewRequest{Name: leases[caller].Name(), Generation: leases[caller].Generation()})
		return err
	})
	verify := func(ctx context.Context) error {
		stored, err := service.storedRenewals(ctx)
		if err != nil {
			return err
		}
		return sameCount("renewals", stored, load.total())
	}
	return contestant{servers: service.servers(), round: load.round, verify: verify}, err
}

// tenuresPerBundle is far below the most that fit, since each must first be acquired.
const tenuresPerBundle = 50

// bundleRenewals has each caller renew a bundle of its own, and counts each tenure in it.
func bundleRenewals(ctx context.Context, lab *lab) (contestant, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return contestant{}, err
	}
	requests := make([]*leasedv1.RenewBundleRequest, lab.callers)
	err = inParallel(lab.callers, func(caller int) (err error) {
		requests[caller], err = service.openBundle(ctx, numbered("bundled", caller))
		return err
	})
	if err != nil {
		return contestant{}, err
	}
	load := newLoad(lab.callers, tenuresPerBundle, func(ctx context.Context, caller int) error {
		response, err := service.stub.RenewBundle(ctx, requests[caller])
		if missed := len(response.GetEnded()) + len(response.GetUnrenewed()); missed > 0 {
			return fmt.Errorf("%d tenures of a bundle were not renewed", missed)
		}
		return err
	})
	before, err := service.storedRenewals(ctx)
	verify := func(ctx context.Context) error {
		stored, err := service.storedRenewals(ctx)
		if err != nil {
			return err
		}
		return sameCount("renewals of bundles", stored-before, load.total())
	}
	return contestant{servers: service.servers(), round: load.round, verify: verify}, err
}

// openBundle takes leases under prefix. Once all have joined a bundle, it returns the request that renews it.
func (s *service) openBundle(ctx context.Context, prefix string) (*leasedv1.RenewBundleRequest, error) {
	request := &leasedv1.RenewBundleRequest{Ttl: durationpb.New(renewalTTL)}
	for index := range tenuresPerBundle {
		lease, err := s.client.Acquire(ctx, numbered(prefix, index), client.TTL(renewalTTL))
		if err != nil {
			return nil, err
		}
		request.Tenures = append(request.Tenures, &leasedv1.RenewRequest{Name: lease.Name(), Generation: lease.Generation()})
	}
	for {
		response, err := s.stub.RenewBundle(ctx, request)
		if err != nil {
			return nil, err
		}
		request.Bundle = response.GetBundle()
		if len(response.GetUnrenewed()) == 0 {
			return request, nil
		}
	}
}

func (s *service) storedLeases() *mongo.Collection {
	return s.mongo.client.Database("leased").Collection("leases")
}

// storedRenewals reads the service's private documents, because the API does not
// show how often a tenure was renewed.
func (s *service) storedRenewals(ctx context.Context) (total int64, err error) {
	cursor, err := s.storedLeases().Find(ctx, bson.D{})
	if err != nil {
		return 0, err
	}
	var leases []struct {
		Renewals int64 `bson:"renewals"`
	}
	err = cursor.All(ctx, &leases)
	for _, lease := range leases {
		total += lease.Renewals
	}
	return total, err
}

func mongoRenewals(ctx context.Context, lab *lab) (contestant, error) {
	set, err := lab.directMongo(ctx)
	if err != nil {
		return contestant{}, err
	}
	locks, err := set.newCounters(ctx, "locks", lab.callers, 1)
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		extend := append(increment(), setting(bson.D{{Key: "expires", Value: time.Now().Add(renewalTTL)}}))
		return matchedOne(locks.UpdateOne(ctx, byID(caller), extend))
	})
	return contestant{servers: set.servers(), round: load.round, verify: locks.verifier(load)}, err
}

// etcdRenewals keeps a stream open for each caller, where KeepAliveOnce would open
// one for each call. etcd stores no keep-alive, so there is nothing to verify but
// each answer.
func etcdRenewals(ctx context.Context, lab *lab) (contestant, error) {
	cluster, err := lab.startEtcd(ctx)
	if err != nil {
		return contestant{}, err
	}
	ids := make([]int64, lab.callers)
	streams := make([]etcdserverpb.Lease_LeaseKeepAliveClient, lab.callers)
	err = inParallel(lab.callers, func(caller int) error {
		granted, err := cluster.client.Grant(ctx, int64(renewalTTL.Seconds()))
		if err != nil {
			return err
		}
		ids[caller] = int64(granted.ID)
		streams[caller], err = etcd.RetryLeaseClient(cluster.client).LeaseKeepAlive(ctx)
		return err
	})
	load := newLoad(lab.callers, 1, func(_ context.Context, caller int) error {
		if err := streams[caller].Send(&etcdserverpb.LeaseKeepAliveRequest{ID: ids[caller]}); err != nil {
			return err
		}
		response, err := streams[caller].Recv()
		if err == nil && response.GetTTL() <= 0 {
			return errors.New("the lease has expired")
		}
		return err
	})
	return contestant{servers: cluster.servers(), round: load.round}, err
}
