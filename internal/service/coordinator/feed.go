package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// lostAfter is three missed heartbeats.
	lostAfter = 3 * time.Second
	// grace lets holders renew after an outage, before anything expires.
	grace = 2 * time.Second
	// checkInterval is how often contact is judged, and a failed stream reopened.
	checkInterval = 100 * time.Millisecond
)

// contact is what this instance knows of its own link to MongoDB.
type contact struct {
	// echoAt is when a heartbeat, written at echoTime, last came back.
	echoAt   time.Time
	echoTime store.Time
	// graceUntil follows an outage or an election.
	graceUntil time.Time
	elections  int64
	// othersAt is when the stream last brought another instance's change.
	othersAt time.Time

	// reopen ends the change stream, which was opened at openedAt.
	reopen   context.CancelFunc
	openedAt time.Time
}

func (k *contact) echo(written store.Time, now time.Time) {
	if written <= k.echoTime {
		return // A reopened stream repeats its last notice.
	}
	if !k.echoAt.IsZero() && !k.ready(now) {
		k.graceUntil = now.Add(grace)
	}
	k.echoAt, k.echoTime = now, written
}

func (k *contact) ready(now time.Time) bool { return now.Sub(k.echoAt) < lostAfter }

// Ready reports whether this instance can write to MongoDB and read its changes.
func (c *Coordinator) Ready() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.contact.ready(time.Now())
}

// trustedFrom is the earliest time at which a silence may be blamed on others.
func (c *Coordinator) trustedFrom(now time.Time) time.Time {
	c.noteElections(now)
	if !c.contact.ready(now) {
		return now.Add(grace)
	}
	return c.contact.graceUntil
}

func (c *Coordinator) noteElections(now time.Time) {
	if elections := c.store.Elections(); elections != c.contact.elections {
		c.contact.elections, c.contact.graceUntil = elections, now.Add(grace)
		c.contact.reopenStream(now)
	}
}

// reopenStream is needed because a stream from a frozen or deposed primary does
// not fail. It only falls silent.
func (k *contact) reopenStream(now time.Time) {
	if k.openedAt = now; k.reopen != nil {
		k.reopen()
	}
}

// supervise sends waiters and watchers elsewhere while this instance is deaf.
func (c *Coordinator) supervise(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for wasReady, everReady := false, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		ready := c.checkContact(everReady)
		if ready != wasReady && everReady {
			if ready {
				c.telemetry.Logger.Info("regained MongoDB")
			} else {
				c.telemetry.Logger.Error("lost MongoDB: this instance cannot write to it or read its changes")
			}
		}
		wasReady, everReady = ready, everReady || ready
	}
}

func (c *Coordinator) checkContact(everReady bool) (ready bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	c.noteElections(now)
	if c.contact.ready(now) {
		return true
	}
	if now.Sub(c.contact.openedAt) > lostAfter {
		c.contact.reopenStream(now)
	}
	if everReady {
		err := wire.Unavailable("this instance has lost MongoDB")
		c.dismissWaiters(err)
		c.hub.Interrupt(err)
	}
	return false
}

// follow feeds the mirror and the watchers, through every way that a stream can end.
func (c *Coordinator) follow(ctx context.Context) {
	var from store.Time
	for err := error(nil); ctx.Err() == nil; {
		if errors.Is(err, store.ErrGap) {
			c.telemetry.Logger.Warn("reading all leases again", "error", err)
			from = 0
		}
		if from == 0 {
			from, err = c.load(ctx)
		}
		if from != 0 {
			from, err = c.stream(ctx, from)
		}
		_ = c.telemetry.StoreFailed(err)
		select {
		case <-ctx.Done():
		case <-time.After(checkInterval):
		}
	}
}

// stream returns the time to resume from. Both receivers ignore what they have had.
func (c *Coordinator) stream(ctx context.Context, from store.Time) (store.Time, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mutex.Lock()
	c.contact.reopen, c.contact.openedAt = cancel, time.Now()
	c.mutex.Unlock()
	var progressAt time.Time
	var reads pacer
	err := c.store.Follow(ctx, from, func(notice *store.Notice) bool {
		if notice.Time > from && time.Since(progressAt) > checkInterval {
			// A stream that is working through a backlog is not silent.
			progressAt = time.Now()
			c.mutex.Lock()
			c.contact.openedAt = progressAt
			c.mutex.Unlock()
		}
		from = notice.Time
		c.mirror(notice)
		c.hub.Publish(notice)
		if notice.Kind == store.Echo {
			c.telemetry.StreamLag(notice.Lag)
		}
		if reads.note(notice.Time); notice.EndsBatch {
			time.Sleep(reads.pause(time.Now(), c.othersChangedAt()))
		}
		return true
	})
	return from, err
}

func (c *Coordinator) othersChangedAt() time.Time {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.contact.othersAt
}

// load fills the mirror from a snapshot, and returns its time or zero.
func (c *Coordinator) load(ctx context.Context) (store.Time, error) {
	c.mutex.Lock()
	reloading := c.contact.reopen != nil
	if reloading {
		for _, e := range c.entries {
			c.forget(e, time.Now())
		}
	}
	c.mutex.Unlock()
	if reloading {
		if err := c.store.Prepare(ctx); err != nil {
			return 0, err
		}
	}
	at, err := c.store.Now(ctx)
	if err != nil {
		return 0, err
	}
	for state, err := range c.store.Leases(ctx, at, store.Scan{ActiveOnly: true}) {
		if err != nil {
			return 0, err
		}
		c.mirror(&store.Notice{Kind: store.Revised, State: state})
	}
	c.hub.Reset(at)
	return at, nil
}
