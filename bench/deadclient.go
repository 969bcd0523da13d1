package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// deadTTL is short to save time. Only what comes after it is measured.
	deadTTL    = 4 * time.Second
	deadRounds = 3
	// deadLimit is G7's bound.
	deadLimit = time.Second
)

// A death lets a client die that holds keptPerClient leases under prefix. It returns the
// time from the sending of its last renewal until a watcher had seen them all end.
type death func(ctx context.Context, prefix string) (time.Duration, error)

// deadClients measures how long after the TTL a dead client's leases are all free.
func deadClients(ctx context.Context, lab *lab, service *service, cluster *etcdCluster) ([]result, error) {
	sides := []death{service.death(false), service.death(true), cluster.death}
	samples := make([][]sample, len(sides))
	for range min(lab.settings.rounds, deadRounds) {
		for side, die := range sides {
			took, err := die(ctx, "dead/"+rand.Text())
			if err != nil {
				return nil, blame("running", "a dead client", err)
			}
			if took < deadTTL {
				return nil, fmt.Errorf("a dead client's leases were free %v before the TTL had passed", deadTTL-took)
			}
			samples[side] = append(samples[side], sample{elapsed: took, latencies: []time.Duration{took - deadTTL}})
		}
	}
	var results []result
	for side, name := range []string{"keep-many/dead", "keep-many/dead-writer"} {
		beside := compare(target{Against: "etcd", LowerIsBetter: true}, "ms late", samples[side], samples[2])
		worst := judge(target{Against: "time-limit", LowerIsBetter: true, Floor: 1}, "ms late",
			beside.Leased.scoring(beside.Leased.Max), figure{}.scoring(float64(deadLimit.Milliseconds())), samples[side]...)
		beside.Workload = name
		worst.Workload = name
		results = append(results, beside, worst)
	}
	return results, nil
}

// death closes a Go client, which releases nothing. A writer has first written under
// each lease, so that each has a fence to close.
func (s *service) death(writer bool) death {
	return func(ctx context.Context, prefix string) (time.Duration, error) {
		dying, err := client.New(s.endpoints)
		if err != nil {
			return 0, err
		}
		defer dying.Close()
		leases, err := acquireAll(ctx, dying, prefix, keptPerClient, client.TTL(deadTTL))
		if err == nil && writer {
			err = inParallel(len(leases), func(index int) error {
				_, err := leases[index].Write(ctx, client.Insert(dataDatabase, "items", bson.M{}))
				return err
			})
		}
		if err != nil {
			return 0, err
		}
		if err := s.awaitBundled(ctx, prefix, leases); err != nil {
			return 0, err
		}
		next, stop := iter.Pull2(s.client.WatchPrefix(ctx, prefix+"/"))
		defer stop()
		if err := awaitEvent(next, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END); err != nil {
			return 0, err
		}

		renewed, err := nextRenewal(leases[0])
		if err := errors.Join(err, dying.Close()); err != nil {
			return 0, err
		}
		for range leases {
			if err := awaitEvent(next, leasedv1.EventType_EVENT_TYPE_ENDED); err != nil {
				return 0, err
			}
		}
		return time.Since(renewed), nil
	}
}

// nextRenewal waits for the answer to a renewal, and returns when that renewal was sent.
func nextRenewal(lease *client.Lease) (time.Time, error) {
	_, moved := lease.Deadline()
	select {
	case <-moved:
	case <-lease.Context().Done():
	}
	deadline, _ := lease.Deadline()
	return deadline.Add(-wire.ValidFor(deadTTL)), context.Cause(lease.Context())
}

func (c *etcdCluster) death(ctx context.Context, prefix string) (time.Duration, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session, err := c.holdKeys(ctx, prefix, deadTTL)
	if err != nil {
		return 0, err
	}
	deletions := c.client.Watch(ctx, prefix+"/", etcd.WithPrefix(), etcd.WithFilterPut())
	session.Orphan()
	renewed := time.Now()
	if _, err := c.client.KeepAliveOnce(ctx, session.Lease()); err != nil {
		return 0, err
	}
	deleted := 0
	for response := range deletions {
		deleted += len(response.Events)
		if deleted == keptPerClient {
			return time.Since(renewed), nil
		}
	}
	return 0, fmt.Errorf("etcd's watch ended after %d of %d keys", deleted, keptPerClient)
}
