package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// A workload measures leased, and compares it with one or more other things.
type workload struct {
	name          string
	callers       int
	oneMemberOnly bool
	run           func(context.Context, *lab) ([]result, error)
}

// workloads is the whole benchmark, with the floor and goal of each comparison.
func workloads() []workload {
	const many = 256
	return []workload{
		{name: "write-one-lease", callers: many, run: contest{
			unit: "writes/s", leased: leasedWrites{oneLease: true, batch: 1}.prepare,
			peers: []peer{
				{mongoWrites(1), target{Against: "mongo", Floor: 2, Goal: 5}},
				{etcdWrites, target{Against: "etcd", Floor: 0.8, floorOnThree: 0.7, Goal: 1}},
			},
		}.run},
		{name: "write-many-leases", callers: many, run: contest{
			unit: "writes/s", leased: leasedWrites{batch: 1}.prepare,
			peers: []peer{
				{mongoWrites(1), target{Against: "mongo", Floor: 1.5, Goal: 4}},
				{mongoFencedWrites, target{Against: "mongo-fenced", Floor: 3, Goal: 8}},
			},
		}.run},
		{name: "write-alone", callers: 1, run: contest{
			unit: "ms", leased: leasedWrites{batch: 1}.prepare,
			peers: []peer{{mongoFencedWrites, target{Against: "mongo-fenced", LowerIsBetter: true, Floor: 2, Goal: 1.2}}},
		}.run},
		// 256 callers would queue 256,000 updates: more than either side finishes
		// in a round, or in the 5 s that a write may take.
		{name: "write-batches", callers: 4, run: contest{
			unit: "writes/s", leased: leasedWrites{batch: 1000}.prepare,
			peers: []peer{{mongoWrites(1000), target{Against: "mongo", Floor: 0.7, Goal: 1}}},
		}.run},
		{name: "lock-cycle", callers: many, run: contest{
			unit: "cycles/s", leased: leasedLocks(ownLock),
			peers: []peer{
				{mongoLocks, target{Against: "mongo", Floor: 1.5, Goal: 5}},
				{etcdLocks(ownLock), target{Against: "etcd", Floor: 0.6, Goal: 1}},
			},
		}.run},
		{name: "handoff", callers: 16, run: contest{
			unit: "hand-offs/s", leased: leasedLocks(sharedLock), narrow: true,
			peers: []peer{{etcdLocks(sharedLock), target{Against: "etcd", Floor: 1.5, floorOnThree: 1, Goal: 3}}},
		}.run},
		{name: "long-queue", callers: 1000, run: longQueue},
		{name: "renew", callers: many, run: contest{
			unit: "renewals/s", leased: leasedRenewals,
			peers: []peer{
				{mongoRenewals, target{Against: "mongo", Floor: 2.5, Goal: 10}},
				{etcdRenewals, target{Against: "etcd", Goal: 1}},
			},
		}.run},
		{name: "renew-bundle", callers: many, run: contest{
			unit: "renewals/s", leased: bundleRenewals,
			peers: []peer{{etcdRenewals, target{Against: "etcd", Goal: 1}}},
		}.run},
		{name: "expiry", callers: many, run: contest{
			unit: "ms late", leased: leasedExpiry, fixedRounds: expiryRounds,
			peers: []peer{{etcdExpiry, target{Against: "etcd", LowerIsBetter: true, Floor: 0.1, Goal: 0.02, P99Limit: 100}}},
		}.run},
		{name: "overhead", callers: many, run: contest{
			unit: "writes/s", leased: observedWrites, narrow: true,
			peers: []peer{{bareWrites, target{Against: "leased-bare", Floor: 0.85}}},
		}.run},
		{name: "hot-leases", callers: many, run: contest{
			unit: "cycles/s", leased: besideHotLeases(4),
			peers: []peer{{besideHotLeases(0), target{Against: "leased-quiet", Floor: 0.5}}},
		}.run},
		{name: "gateway-write", callers: many, run: program(updateOne).againstDirect("writes/s", 1.5, 3).run},
		{name: "gateway-claim", callers: 16, run: program(claim).againstDirect("claims/s", 0.8, 2).run},
		{name: "gateway-transaction", callers: 16, run: program(transact).againstDirect("commits/s", 0.5, 0.8).run},
		{name: "gateway-read", callers: many, run: program(findOne).againstDirect("reads/s", 0.5, 0.8).run},
		{name: "gateway-read-scan", callers: 1, run: scan(bulkDocuments).againstDirect("documents/s", 0.5, 0.8).run},
		{name: "gateway-bulk", callers: 1, run: updateMany(bulkDocuments).againstDirect("documents/s", 0.4, 0.8).withFixedRounds(bulkRounds).run},
		{name: "gateway-bulk-insert", callers: 1, run: insertDuplicates(insertedDocuments).againstDirect("documents/s", 0.2, 0.8).withFixedRounds(bulkRounds).run},
		{name: "gateway-alone", callers: 1, run: contest{
			unit: "ms", leased: program(updateOne).throughGateway,
			peers: []peer{
				{mongoFencedWrites, target{Against: "mongo-fenced", LowerIsBetter: true, Floor: 2, Goal: 1.2}},
				{program(updateOne).directly, target{Against: "mongo", LowerIsBetter: true}},
			},
		}.run},
		{name: "gateway-growth-scan", callers: 1, oneMemberOnly: true, run: bulk(scan).growth(bulkDocuments)},
		{name: "gateway-growth-update", callers: 1, oneMemberOnly: true, run: bulk(updateMany).growth(bulkDocuments)},
		{name: "gateway-growth-insert", callers: 1, oneMemberOnly: true, run: bulk(insertDuplicates).growth(insertedDocuments)},
		{name: "gateway-idle", callers: 1000, oneMemberOnly: true, run: idleConnections},
		{name: "beside-duplicates", callers: 128, oneMemberOnly: true, run: neighbours{prepare: duplicates, operations: 1, floor: 2}.run},
		{name: "beside-16-duplicates", callers: 16, oneMemberOnly: true, run: neighbours{prepare: duplicates, operations: 1, floor: 2}.run},
		{name: "beside-expectations", callers: 128, oneMemberOnly: true, run: neighbours{prepare: expectations, operations: 1, floor: 2}.run},
		{name: "beside-blocked", callers: 1000, oneMemberOnly: true, run: neighbours{
			prepare: blocked, operations: 1, conflict: 20 * time.Millisecond, floor: 5,
		}.run},
		{name: "beside-scans", callers: 16, oneMemberOnly: true, run: neighbours{prepare: scans, operations: 100, limit: time.Second}.run},
		{name: "beside-crawls", callers: 4, oneMemberOnly: true, run: neighbours{prepare: crawls, operations: 1, floor: 5}.run},
		{name: "narrow-listing", callers: 1, oneMemberOnly: true, run: narrowListing},
		{name: "prefix-watchers", callers: 1000, oneMemberOnly: true, run: prefixWatchers{until: leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END}.run},
		{name: "stalled-watchers", callers: 1000, oneMemberOnly: true, run: prefixWatchers{until: leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN}.run},
		{name: "large-writes", callers: 40, oneMemberOnly: true, run: largeWrites},
		{name: "saturation", callers: many, run: saturation},
		{name: "scale", callers: many, oneMemberOnly: true, run: scale},
		{name: "keep-many", callers: 100, run: keepMany},
	}
}

// A turn is one workload on one number of members.
type turn struct {
	workload workload
	members  int
}

func (t turn) String() string { return fmt.Sprintf("%s (members: %d)", t.workload.name, t.members) }

// measure gives the workload servers of its own, so that none inherits another's
// data, memory or backlog.
func (t turn) measure(ctx context.Context, settings settings, parent string) ([]result, error) {
	// Only a server that hangs gets near this.
	limit := 8*time.Minute + 2*settings.hold + 10*time.Duration(settings.rounds)*settings.round
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	lab := &lab{settings: settings, dir: dir, members: t.members, callers: cmp.Or(settings.callers, t.workload.callers)}
	results, err := t.workload.run(ctx, lab)
	lab.close()
	for index := range results {
		// A workload of several parts names them itself.
		results[index].Workload = cmp.Or(results[index].Workload, t.workload.name)
		results[index].Members = t.members
		results[index].Callers = lab.callers
	}
	return results, errors.Join(err, os.RemoveAll(dir))
}
