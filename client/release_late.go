package client

import (
	"errors"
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
	go func() {
		defer c.background.Done()
		for c.open.Err() == nil {
			if err := l.Release(c.open); !errors.Is(err, ErrUnavailable) {
				return
			}
		}
	}()
}
