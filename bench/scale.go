package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	smallFleet, largeFleet = 1_000, 10_000
	leasesPerWatcher       = 5
	// leasesPerClient gives the large fleet a hundred connections.
	leasesPerClient = 100
	memoryLimitMB   = 250
	// saturationBatch keeps thousands of updates waiting at all times.
	saturationBatch = 20
)

// scale holds a small and a large fleet of leases, each on a new service.
func scale(ctx context.Context, lab *lab) ([]result, error) {
	// Whole renewal intervals, so that the mean CPU is a fair one.
	smallSample, _, err := holdFleet(ctx, lab, smallFleet, min(lab.settings.hold, 3*wire.RenewAfter(wire.DefaultTTL)))
	lab.close()
	if err != nil {
		return nil, err
	}
	largeSample, kept, err := holdFleet(ctx, lab, largeFleet, lab.settings.hold)
	if err != nil {
		return nil, err
	}
	small, large := summarize([]sample{smallSample}, false), summarize([]sample{largeSample}, false)
	memory := large.scoring(large.Memory["leased"])
	const linear = largeFleet / smallFleet
	return []result{
		judgeKept(large, kept, largeFleet, largeSample),
		judge(target{Against: "memory-limit", LowerIsBetter: true, Floor: 1}, "MB", memory, figure{}.scoring(memoryLimitMB), largeSample),
		judge(target{Against: "memory-at-1000", LowerIsBetter: true, Floor: linear}, "MB", memory, small.scoring(small.Memory["leased"]), largeSample),
		judge(target{Against: "cpu-at-1000", LowerIsBetter: true, Floor: linear}, "cores",
			large.scoring(large.Cores["leased"]), small.scoring(small.Cores["leased"]), largeSample),
	}, nil
}

// holdFleet keeps leases at the default TTL, some of them watched, and counts those that last.
func holdFleet(ctx context.Context, lab *lab, size int, length time.Duration) (held sample, kept int, err error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return held, 0, err
	}
	var leases []*client.Lease
	var watchers []watcher
	for index := range size / leasesPerClient {
		through, err := lab.newClient(service.endpoints)
		if err != nil {
			return held, 0, err
		}
		own, err := acquireAll(ctx, through, numbered("fleet", index), leasesPerClient)
		if err != nil {
			return held, 0, err
		}
		leases = append(leases, own...)
		for _, lease := range own[:leasesPerClient/leasesPerWatcher] {
			watchers = append(watchers, startWatcher(ctx, lab, through, lease))
		}
	}
	if err := inParallel(len(watchers), func(index int) error { return <-watchers[index].reached }); err != nil {
		return held, 0, err
	}

	held, err = meteredPause(ctx, service.servers(), length)
	if err != nil {
		return held, 0, err
	}
	if kept, err = countKept(ctx, service, "fleet", leases); err != nil {
		return held, 0, err
	}
	// A watcher has counted only if it still hears of a change.
	return held, kept, inParallel(len(watchers), func(index int) error {
		if err := watchers[index].lease.Release(ctx); err != nil {
			return err
		}
		return <-watchers[index].reached
	})
}

type watcher struct {
	lease *client.Lease
	// reached reports the end of the snapshot, and then the end of the tenure.
	reached chan error
}

func startWatcher(ctx context.Context, lab *lab, through *client.Client, lease *client.Lease) watcher {
	ctx, cancel := context.WithCancel(ctx)
	started := watcher{lease, make(chan error, 2)}
	done := make(chan struct{})
	go func() {
		defer close(done)
		next, stop := iter.Pull2(through.Watch(ctx, lease.Name()))
		defer stop()
		started.reached <- awaitEvent(next, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END)
		started.reached <- awaitEvent(next, leasedv1.EventType_EVENT_TYPE_ENDED)
	}()
	lab.onClose(func() {
		cancel()
		<-done
	})
	return started
}

func awaitEvent(next func() (*leasedv1.WatchResponse, error, bool), wanted leasedv1.EventType) error {
	for {
		event, err, open := next()
		switch {
		case err != nil || !open:
			return errors.Join(fmt.Errorf("a watch ended before %v", wanted), err)
		case event.GetType() == wanted:
			return nil
		}
	}
}

func judgeKept(leased figure, kept, taken int, measured sample) result {
	return judge(target{Against: "leases-taken", Floor: 1}, "leases", leased.scoring(float64(kept)), figure{}.scoring(float64(taken)), measured)
}

// saturation keeps fenced writes queued for as long as a default TTL may be trusted,
// so that a holder whose renewals they starved would lose its lease.
func saturation(ctx context.Context, lab *lab) ([]result, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return nil, err
	}
	// They share the writers' client, and so its connection, and are renewed as a bundle.
	holders, err := acquireAll(ctx, service.client, "holder", smallFleet)
	if err != nil {
		return nil, err
	}
	writers, err := leasedWrites{batch: saturationBatch}.prepareOn(ctx, service, lab.callers)
	if err != nil {
		return nil, err
	}
	measured, err := metered(writers.servers, func() (sample, error) {
		return writers.round(ctx, min(lab.settings.hold, wire.ValidFor(wire.DefaultTTL)))
	})
	if err != nil {
		return nil, err
	}
	kept, err := countKept(ctx, service, "holder", holders)
	if err != nil {
		return nil, err
	}
	return []result{judgeKept(summarize([]sample{measured}, false), kept, len(holders), measured)}, writers.verify(ctx)
}
