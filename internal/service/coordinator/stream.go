package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// reopenPause keeps a stream that fails at once from spinning.
const reopenPause = 100 * time.Millisecond

// follow feeds the mirror and the watchers, through every way that a stream can end.
func (c *Coordinator) follow() {
	var from store.Time
	afterGap := false
	for c.life.Err() == nil {
		var err error
		if from == 0 {
			from, err = c.load(afterGap)
		}
		if err == nil {
			from, err = c.stream(from)
		}
		if errors.Is(err, store.ErrGap) {
			c.telemetry.Logger.Warn("reading all leases again", "error", err)
			from = 0
			afterGap = true
		}
		if err != nil {
			_ = c.telemetry.StoreFailed(err)
		}
		c.runtime.Sleep(c.life, reopenPause)
	}
}

// load fills the mirror from a snapshot, and returns its time or zero.
func (c *Coordinator) load(afterGap bool) (store.Time, error) {
	if afterGap {
		if err := c.store.Prepare(c.life); err != nil {
			return 0, err
		}
	}
	at, err := c.store.Now(c.life)
	if err != nil {
		return 0, err
	}
	// The snapshot leaves idle leases out, so it would not correct a seat that was read
	// as taken, and fell free before its time. Whatever is read from now on, the stream follows.
	c.step(instance.Gap{}, nil)
	bundlesThenLeases := []store.Selection{{Prefix: lease.BundleMark}, {}}
	for state, err := range store.LeasesIn(c.life, c.store, at, store.Scan{ActiveOnly: true}, bundlesThenLeases) {
		if err != nil {
			return 0, err
		}
		c.step(instance.Notice{Notice: &store.Notice{Kind: store.Revised, State: state}}, nil)
	}
	c.hub.Reset(at)
	return at, nil
}

// stream returns the time to resume from. The mirror and the hub ignore what they have had.
func (c *Coordinator) stream(from store.Time) (store.Time, error) {
	ctx, cancel := context.WithCancel(c.life)
	defer cancel()
	c.mutex.Lock()
	c.closeStream = cancel
	c.mutex.Unlock()

	var reads pacer
	err := c.store.Follow(ctx, from, func(notice *store.Notice) bool {
		from = notice.Time
		c.step(instance.Notice{Notice: notice}, nil)
		c.hub.Publish(notice)
		if notice.Kind == store.OwnHeartbeat {
			c.telemetry.StreamLag(notice.Lag)
		}
		reads.note(notice.Time)
		if !notice.EndsBatch {
			return true
		}
		if pause := reads.pause(c.runtime.Now(), c.alone()); pause > 0 {
			c.runtime.Sleep(ctx, pause)
		}
		return true
	})
	return from, err
}

func (c *Coordinator) alone() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.machine.Alone(c.runtime.Now())
}
