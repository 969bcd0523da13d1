package client

import (
	"errors"
	"fmt"
	"slices"
)

// keepReleasing goes on with a release that got no answer, until it has one or the client
// is closed. A service that restarts counts a whole TTL afresh, so without the release every
// waiter, this client too, would stand behind a dead tenure for that long.
//
// It runs in the background, so that it holds up neither a shutdown nor the next wait.
// These do not pile up: no further tenure is granted until the service answers again.
func (l *Lease) keepReleasing() {
	c := l.client
	if !c.enter() {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.releasing[l] = struct{}{}
	go func() {
		defer c.background.Done()
		defer c.forgetRelease(l)
		for c.open.Err() == nil {
			if err := l.Release(c.open); !errors.Is(err, ErrUnavailable) {
				return
			}
		}
	}()
}

func (c *Client) forgetRelease(lease *Lease) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.releasing, lease)
}

// checkNotReleasing answers a caller's request id as the service will once its release has
// arrived. Until then the service would give the tenure back, only for that release to end it.
func (c *Client) checkNotReleasing(name, requestID string) error {
	if requestID == "" {
		return nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for lease := range c.releasing {
		covers := lease.name == name || slices.ContainsFunc(lease.also, func(other Tenure) bool { return other.Name == name })
		if covers && lease.settings.requestID == requestID {
			return fmt.Errorf("%w: the tenure of request id %q is being released", ErrLost, requestID)
		}
	}
	return nil
}
