package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	keptPrefix     = "kept"
	keptPerClient  = 1000
	keptLimitCores = 0.25
	// electionHold is MongoDB's 10 s to notice a dead primary, and then a whole TTL.
	electionHold = 10*time.Second + wire.DefaultTTL
	// bundledInterval is long, because each look reads all the leases.
	bundledInterval = time.Second
	// keysPerTransaction is within etcd's limit of 128 operations.
	keysPerTransaction = 100
)

// keepMany has each caller, a client of its own, hold many leases at the default TTL.
// One member shows what that costs. Three show whether the leases outlast an election.
func keepMany(ctx context.Context, lab *lab) ([]result, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return nil, err
	}
	var leases []*client.Lease
	for caller := range lab.callers {
		through, err := lab.newClient(service.endpoints)
		if err != nil {
			return nil, err
		}
		own, err := acquireAll(ctx, through, numbered(keptPrefix, caller), keptPerClient)
		if err != nil {
			return nil, err
		}
		leases = append(leases, own...)
	}
	if err := service.awaitBundled(ctx, keptPrefix, leases); err != nil {
		return nil, err
	}
	if lab.members > 1 {
		return keepThroughElection(ctx, service, leases)
	}
	return keepBesideEtcd(ctx, lab, service, leases)
}

func keepBesideEtcd(ctx context.Context, lab *lab, service *service, leases []*client.Lease) ([]result, error) {
	cluster, err := lab.startEtcd(ctx)
	if err != nil {
		return nil, err
	}
	for caller := range lab.callers {
		if _, err := cluster.holdKeys(ctx, numbered(keptPrefix, caller), wire.DefaultTTL); err != nil {
			return nil, err
		}
	}
	// Both are nearly idle, so they can be measured at the same time.
	sides := []processes{service.servers(), cluster.servers()}
	held := make([]sample, len(sides))
	err = inParallel(len(sides), func(side int) (err error) {
		held[side], err = meteredPause(ctx, sides[side], min(lab.settings.hold, wire.DefaultTTL))
		return err
	})
	if err != nil {
		return nil, err
	}
	deaths, err := deadClients(ctx, lab, service, cluster)
	if err != nil {
		return nil, err
	}
	kept, err := countKept(ctx, service, keptPrefix, leases)
	if err != nil {
		return nil, err
	}
	keys, err := cluster.client.Get(ctx, keptPrefix+"/", etcd.WithPrefix(), etcd.WithCountOnly())
	if err != nil {
		return nil, err
	}
	return slices.Concat(judgeKeeping(held[0], held[1], kept, len(leases)), deaths), sameCount("etcd's keys", keys.Count, int64(len(leases)))
}

func judgeKeeping(leasedSample, etcdSample sample, kept, taken int) []result {
	leased, other := summarize([]sample{leasedSample}, false), summarize([]sample{etcdSample}, false)
	cores := leased.scoring(leased.Cores["leased"] + leased.Cores["mongod"])
	memory := leased.scoring(leased.Memory["leased"])
	return []result{
		judgeKept(leased, kept, taken, leasedSample),
		judge(target{Against: "cpu-limit", LowerIsBetter: true, Floor: 1}, "cores", cores, figure{}.scoring(keptLimitCores), leasedSample),
		judge(target{Against: "etcd-cpu", LowerIsBetter: true}, "cores", cores, other.scoring(other.Cores["etcd"]), leasedSample),
		judge(target{Against: "memory-limit", LowerIsBetter: true, Floor: 1}, "MB", memory, figure{}.scoring(crowdedLimitMB), leasedSample),
		judge(target{Against: "etcd-memory", LowerIsBetter: true}, "MB", memory, other.scoring(other.Memory["etcd"]), leasedSample),
	}
}

func keepThroughElection(ctx context.Context, service *service, leases []*client.Lease) ([]result, error) {
	if err := service.mongo.killPrimary(ctx); err != nil {
		return nil, err
	}
	held, err := meteredPause(ctx, processes{"leased": service.ids}, electionHold)
	if err != nil {
		return nil, err
	}
	kept, err := countKept(ctx, service, keptPrefix, leases)
	if err != nil {
		return nil, err
	}
	judged := judgeKept(summarize([]sample{held}, false), kept, len(leases), held)
	judged.Workload = "keep-many/election"
	return []result{judged}, nil
}

// awaitBundled returns once all the leases, which are those under prefix, have joined a bundle.
// It reads the service's private documents, because the API does not show that.
func (s *service) awaitBundled(ctx context.Context, prefix string, leases []*client.Lease) error {
	filter := bson.M{"_id": bson.Regex{Pattern: "^" + prefix + "/"}, "bundle": bson.M{"$exists": true}}
	for {
		bundled, err := s.storedLeases().CountDocuments(ctx, filter)
		if err != nil || bundled == int64(len(leases)) {
			return err
		}
		for _, lease := range leases {
			if cause := context.Cause(lease.Context()); cause != nil {
				return fmt.Errorf("%s ended before all had joined a bundle: %w", lease.Name(), cause)
			}
		}
		if err := pause(ctx, bundledInterval); err != nil {
			return fmt.Errorf("%d of %d leases have joined a bundle: %w", bundled, len(leases), err)
		}
	}
}

// countKept counts those of the leases under prefix that both their holder and the service take for current.
func countKept(ctx context.Context, service *service, prefix string, leases []*client.Lease) (int, error) {
	current := map[string]int64{}
	request := &leasedv1.ListRequest{Prefix: prefix + "/", PageSize: wire.MaxPageSize}
	for {
		page, err := service.stub.List(ctx, request)
		if err != nil {
			return 0, err
		}
		for _, state := range page.GetStates() {
			current[state.GetName()] = state.GetLease().GetGeneration()
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			break
		}
	}
	kept := 0
	for _, lease := range leases {
		if lease.Context().Err() == nil && current[lease.Name()] == lease.Generation() {
			kept++
		}
	}
	return kept, nil
}

// holdKeys puts one client's keys under one etcd lease, which the session keeps alive.
func (c *etcdCluster) holdKeys(ctx context.Context, prefix string, ttl time.Duration) (*concurrency.Session, error) {
	session, err := concurrency.NewSession(c.client, concurrency.WithTTL(int(ttl.Seconds())))
	if err != nil {
		return nil, err
	}
	return session, inParallel(keptPerClient/keysPerTransaction, func(batch int) error {
		puts := make([]etcd.Op, keysPerTransaction)
		for index := range puts {
			puts[index] = etcd.OpPut(numbered(prefix, batch*keysPerTransaction+index), "", etcd.WithLease(session.Lease()))
		}
		_, err := c.client.Txn(ctx).Then(puts...).Commit()
		return err
	})
}
