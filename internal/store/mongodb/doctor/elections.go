package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// reconnection is how long an instance needs to find the next primary when the last
	// one refuses connections.
	reconnection = 3 * time.Second
	// stuckFetch is how long a secondary goes on trying to copy from a frozen primary,
	// whoever has been elected meanwhile. Until then there is no majority.
	stuckFetch = 17500 * time.Millisecond
	// advisedCatchUp is the longest catch-up that ends within stuckFetch at MongoDB's
	// other defaults, in round figures.
	advisedCatchUp = 5 * time.Second
)

type electionSettings struct {
	ElectionMillis          int64 `bson:"electionTimeoutMillis"`
	CatchUpMillis           int64 `bson:"catchUpTimeoutMillis"`
	HeartbeatMillis         int64 `bson:"heartbeatIntervalMillis"`
	HeartbeatTimeoutSeconds int64 `bson:"heartbeatTimeoutSecs"`
}

func (e *examination) shortestTTL(context.Context) Finding {
	if e.config == nil {
		return e.noConfig
	}
	return e.config.Settings.judge(e.rediscovery)
}

func (s electionSettings) judge(rediscovery time.Duration) Finding {
	killed, frozen := s.outages(rediscovery)
	seen := fmt.Sprintf("about %s to outlast the election after a primary is killed, %s after one freezes", outlast(killed), outlast(frozen))
	if outlast(frozen) <= wire.DefaultTTL {
		return ok(seen)
	}
	remedy := "lower electionTimeoutMillis"
	s.CatchUpMillis = advisedCatchUp.Milliseconds()
	if _, frozen := s.outages(rediscovery); outlast(frozen) <= wire.DefaultTTL {
		remedy = fmt.Sprintf("set catchUpTimeoutMillis to %d", s.CatchUpMillis)
	}
	if rediscovery > stuckFetch {
		remedy = "lower connectTimeoutMS in the URI"
	}
	return warning(seen, fmt.Sprintf("the default TTL, %s, can lapse in a failover: use a longer one, or %s", wire.DefaultTTL, remedy))
}

// outages estimates how long renewals stop when the primary is killed or frozen.
func (s electionSettings) outages(rediscovery time.Duration) (killed, frozen time.Duration) {
	// Each member adds up to 15% to the timeout, so that they do not stand at once.
	election := time.Duration(s.ElectionMillis) * time.Millisecond * 115 / 100
	// The winner then waits to hear how far every member got, and a frozen one, unlike
	// a dead one, does not refuse the connection.
	catchUp := time.Duration(s.HeartbeatTimeoutSeconds) * time.Second
	if s.CatchUpMillis >= 0 {
		catchUp = min(catchUp, time.Duration(s.CatchUpMillis)*time.Millisecond)
	}
	// It may learn of a majority only from the next heartbeat. After a freeze that goes
	// on for a while, and a renewal can just miss the first.
	heartbeat := time.Duration(s.HeartbeatMillis) * time.Millisecond
	return max(election+heartbeat, reconnection), max(election+catchUp, stuckFetch, rediscovery) + 2*heartbeat
}

// outlast is the shortest TTL, in whole seconds, whose holder is still leading after
// an outage that began just before a renewal was due.
func outlast(outage time.Duration) time.Duration {
	ttl := time.Second
	for ttl < wire.MaxTTL && wire.ValidFor(ttl)-wire.RenewAfter(ttl) < outage {
		ttl += time.Second
	}
	return ttl
}
