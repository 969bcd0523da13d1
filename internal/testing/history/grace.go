package history

import (
	"slices"
	"time"
)

const (
	// holderGrace is how long an instance expires nothing after an outage, an election or its start.
	holderGrace = 5 * time.Second
	// standIn is how long the others leave an expiry to the instance of the first waiter.
	standIn = 340 * time.Millisecond
)

// afterGrace puts off the lapse of a tenure that was last heard of at since, for the graces
// that outlast their disturbances. One instance without a grace is enough to expire it.
func (l *lease) afterGrace(since, lapse time.Duration) time.Duration {
	due := lapse
	inGrace := map[int]bool{}
	for _, d := range l.disturbances {
		end := d.Recovered + l.history.longest(holderGrace)
		if d.Recovered > 0 && d.To < since && end > lapse {
			due = max(due, end)
			inGrace[d.Instance] = true
		}
	}
	soonest := lapse + l.history.longest(standIn)
	standsIn := func(call *Call) bool {
		return call.Kind != Read && !inGrace[call.Instance] && l.well(call.Instance, since, soonest)
	}
	if due > soonest && !inGrace[Everything] && slices.ContainsFunc(l.calls, standsIn) {
		return soonest
	}
	return due
}
