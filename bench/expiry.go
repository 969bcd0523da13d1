package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	// expiryTTL is the shortest that etcd grants with its default settings.
	expiryTTL = 2 * time.Second
	// expirySpread is the time over which a round's holders die. It is a multiple
	// of the 500 ms at which etcd looks for expired leases, so no phase is favoured.
	expirySpread = time.Second
	expiryRounds = 3
)

// A takeover lets a holder die and a standby succeed it. It returns the time from
// the sending of the holder's last renewal until the standby had the lock.
type takeover func(ctx context.Context, caller int) (time.Duration, error)

// takeovers makes rounds in which every caller does one, and the latency is its lateness.
func takeovers(callers int, do takeover) func(context.Context, time.Duration) (sample, error) {
	return func(ctx context.Context, _ time.Duration) (sample, error) {
		lateness := make([]time.Duration, callers)
		group, ctx := errgroup.WithContext(ctx)
		start := time.Now()
		for caller := range callers {
			group.Go(func() error {
				if err := pause(ctx, expirySpread*time.Duration(caller)/time.Duration(callers)); err != nil {
					return err
				}
				took, err := do(ctx, caller)
				if lateness[caller] = took - expiryTTL; err == nil && took < expiryTTL {
					return fmt.Errorf("a standby took over %v before the TTL had passed", expiryTTL-took)
				}
				return err
			})
		}
		err := group.Wait()
		return sample{elapsed: time.Since(start), operations: callers, latencies: lateness}, err
	}
}

func leasedExpiry(ctx context.Context, lab *lab) (contestant, error) {
	service, err := lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return contestant{}, err
	}
	return contestant{servers: service.servers(), round: takeovers(lab.callers, func(ctx context.Context, caller int) (time.Duration, error) {
		name := ownLock(caller)
		granted, err := service.stub.Acquire(ctx, &leasedv1.AcquireRequest{Name: name, Ttl: durationpb.New(expiryTTL), RequestId: rand.Text()})
		if err != nil {
			return 0, err
		}
		renewed := time.Now()
		if _, err := service.stub.Renew(ctx, &leasedv1.RenewRequest{Name: name, Generation: granted.GetLease().GetGeneration()}); err != nil {
			return 0, err
		}
		standby, err := service.client.Acquire(ctx, name, client.Wait(client.Forever))
		if err != nil {
			return 0, err
		}
		took := time.Since(renewed)
		return took, standby.Release(ctx)
	})}, nil
}

func etcdExpiry(ctx context.Context, lab *lab) (contestant, error) {
	cluster, err := lab.startEtcd(ctx)
	if err != nil {
		return contestant{}, err
	}
	standbys, err := cluster.sessions(lab.callers)
	return contestant{servers: cluster.servers(), round: takeovers(lab.callers, func(ctx context.Context, caller int) (time.Duration, error) {
		holder, err := concurrency.NewSession(cluster.client, concurrency.WithTTL(int(expiryTTL.Seconds())))
		if err != nil {
			return 0, err
		}
		err = concurrency.NewMutex(holder, ownLock(caller)).Lock(ctx)
		holder.Orphan()
		if err != nil {
			return 0, err
		}
		renewed := time.Now()
		if _, err := cluster.client.KeepAliveOnce(ctx, holder.Lease()); err != nil {
			return 0, err
		}
		standby := concurrency.NewMutex(standbys[caller], ownLock(caller))
		if err := standby.Lock(ctx); err != nil {
			return 0, err
		}
		took := time.Since(renewed)
		return took, standby.Unlock(ctx)
	})}, err
}
