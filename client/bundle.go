package client

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

// minBundle is how many handles it takes for a bundle to be renewed. Fewer cost little by
// themselves, and are free sooner after a crash, since no bundle has to end first.
const minBundle = 10

// bundle is handles with one TTL, which one call renews. Each handle keeps a renewal timer
// of its own. A round that has renewed it stops that timer, and anything else starts it again.
type bundle struct {
	client *Client
	ttl    time.Duration
	// id is the service's, and belongs to the round that is running.
	id string

	// The client's mutex guards the rest.
	leases  map[*Lease]struct{}
	tenures int
	// timer starts the next round. It is nil while no round is due or running.
	timer *time.Timer
	// hurried asks for a round as soon as the running one is over.
	hurried bool
}

// bundleLocked puts a handle in the first bundle of its TTL that has room.
func (c *Client) bundleLocked(l *Lease) {
	ttl := l.settings.ttl
	hasRoom := func(b *bundle) bool { return b.tenures+l.tenures() <= wire.MaxBundle }
	index := slices.IndexFunc(c.bundles[ttl], hasRoom)
	if index < 0 {
		index = len(c.bundles[ttl])
		c.bundles[ttl] = append(c.bundles[ttl], &bundle{client: c, ttl: ttl, leases: map[*Lease]struct{}{}})
	}
	b := c.bundles[ttl][index]
	l.bundle = b
	b.leases[l] = struct{}{}
	b.tenures += l.tenures()
	if b.timer == nil && len(b.leases) >= minBundle {
		// This comes before the new handles' own turns, and after the end of those that are held only briefly.
		b.timer = time.AfterFunc(wire.RenewAfter(ttl)/2, b.round)
	}
}

func (c *Client) heldLocked() (held []*Lease) {
	for _, bundles := range c.bundles {
		for _, b := range bundles {
			held = slices.AppendSeq(held, maps.Keys(b.leases))
		}
	}
	return held
}

func (l *Lease) tenures() int { return 1 + len(l.also) }

func (b *bundle) removeLocked(l *Lease) {
	delete(b.leases, l)
	b.tenures -= l.tenures()
	if len(b.leases) > 0 {
		return
	}
	if b.timer != nil {
		b.timer.Stop()
	}
	bundles := b.client.bundles
	bundles[b.ttl] = slices.DeleteFunc(bundles[b.ttl], func(other *bundle) bool { return other == b })
	if len(bundles[b.ttl]) == 0 {
		delete(bundles, b.ttl)
	}
}

// hurry is for a tenure that was given up without a release. Its last TTL starts with the
// first round that leaves it out.
func (b *bundle) hurry() {
	b.client.mutex.Lock()
	defer b.client.mutex.Unlock()
	switch {
	case b.timer == nil:
	case b.timer.Stop():
		b.timer.Reset(0)
	default:
		b.hurried = true
	}
}

// round renews the bundle once, and schedules the next round. Only one runs at a time.
func (b *bundle) round() {
	if !b.client.enter() {
		return
	}
	defer b.client.background.Done()

	leases, enough := b.handles()
	if !enough {
		for _, l := range leases {
			l.roundEnded(grant{}, errNotCovered)
		}
		return
	}
	sent := b.renew(leases)

	b.client.mutex.Lock()
	defer b.client.mutex.Unlock()
	if b.hurried {
		b.timer.Reset(0)
	} else {
		b.timer.Reset(jitter(wire.RenewAfter(b.ttl)) - time.Since(sent))
	}
}

// handles also ends the rounds if there are too few.
func (b *bundle) handles() (leases []*Lease, enough bool) {
	b.client.mutex.Lock()
	defer b.client.mutex.Unlock()
	b.hurried = false
	enough = len(b.leases) >= minBundle
	if !enough {
		b.timer = nil
		// The service's bundle is left to lapse. To take it up again would prolong the tenures given up meanwhile.
		b.id = ""
	}
	return slices.Collect(maps.Keys(b.leases)), enough
}

// errNotCovered says that a round has not renewed a handle, which must do so itself.
var errNotCovered = errors.New("its bundle has not renewed it")

// roundEnded takes what a round has done for the handle.
func (l *Lease) roundEnded(renewal grant, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch {
	case l.causeLocked() != nil:
	case errors.Is(err, ErrLost):
		l.endLocked(err)
	case err != nil:
		l.scheduleRenewalLocked()
	default:
		l.extendLocked(renewal)
		// Only the handle's own renewals repeat a value. A round could overtake a newer one with it.
		if l.value == nil {
			l.renewal.Stop()
		}
	}
}
