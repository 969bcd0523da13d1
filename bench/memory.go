package main

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	crowdedLimitMB = 400
	watchedLeases  = 300
	watchedPrefix  = "watched"
)

func judgeMemory(measured sample) []result {
	leased := summarize([]sample{measured}, false)
	return []result{judge(target{Against: "memory-limit", LowerIsBetter: true, Floor: 1}, "MB",
		leased.scoring(leased.Memory["leased"]), figure{}.scoring(crowdedLimitMB), measured)}
}

// largeWrites has every caller send writes of nearly the largest size.
func largeWrites(ctx context.Context, lab *lab) ([]result, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return nil, err
	}
	counters, err := service.mongo.newCounters(ctx, "counters", lab.callers, 1)
	if err != nil {
		return nil, err
	}
	leases, err := acquireAll(ctx, service.client, "writer", lab.callers)
	if err != nil {
		return nil, err
	}
	content := make([]byte, wire.MaxWriteBytes-1<<10)
	_, _ = rand.Read(content) // It never fails.
	update := append(increment(), bson.E{Key: "$set", Value: bson.M{"content": content}})
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		_, err := leases[caller].Write(ctx, client.Update(dataDatabase, counters.Name(), byID(caller), update))
		return err
	})
	measured, err := metered(service.servers(), func() (sample, error) {
		return load.round(ctx, time.Duration(lab.settings.rounds)*lab.settings.round)
	})
	if err != nil {
		return nil, err
	}
	return judgeMemory(measured), counters.verifier(load)(ctx)
}

// prefixWatchers has every caller watch the same leases, which have the longest values.
type prefixWatchers struct {
	// until is the last message that they read.
	until leasedv1.EventType
}

func (p prefixWatchers) run(ctx context.Context, lab *lab) ([]result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return nil, err
	}
	leases, err := acquireAll(ctx, service.client, watchedPrefix, watchedLeases, client.Value(strings.Repeat("v", wire.MaxValueBytes)))
	if err != nil {
		return nil, err
	}
	// With the smallest window, what a watcher leaves unread stays with the service.
	stub, err := lab.newStub(service.endpoints[0], grpc.WithStaticStreamWindowSize(64<<10))
	if err != nil {
		return nil, err
	}
	measured, err := metered(service.servers(), func() (sample, error) {
		began := time.Now()
		var watchers errgroup.Group
		for range lab.callers {
			watchers.Go(func() error { return watchUntil(ctx, stub, p.until) })
		}
		if err := watchers.Wait(); err != nil {
			return sample{}, err
		}
		// With all of them open, the service must still serve others.
		if _, err := leases[0].Write(ctx, client.Insert(dataDatabase, "items", bson.M{})); err != nil {
			return sample{}, err
		}
		err := watchUntil(ctx, stub, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END)
		return sample{elapsed: time.Since(began)}, err
	})
	if err != nil {
		return nil, err
	}
	return judgeMemory(measured), nil
}

// watchUntil leaves a watch open and unread after a message. It tries again when told to.
func watchUntil(ctx context.Context, stub leasedv1.LeaseServiceClient, last leasedv1.EventType) error {
	for {
		err := watchOnce(ctx, stub, last)
		if wire.ReasonOf(err) != wire.Overloaded {
			return err
		}
		if err := pause(ctx, wire.FromError(err).RetryAfter()); err != nil {
			return err
		}
	}
}

func watchOnce(ctx context.Context, stub leasedv1.LeaseServiceClient, last leasedv1.EventType) error {
	stream, err := stub.Watch(ctx, &leasedv1.WatchRequest{Prefix: watchedPrefix})
	if err != nil {
		return err
	}
	for received := int64(0); ; received++ {
		message, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case message.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END:
			return sameCount("the leases in a snapshot", watchedLeases, received-1)
		case message.GetType() == last:
			return nil
		}
	}
}
