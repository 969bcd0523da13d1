package coordinator

import (
	"time"

	"github.com/leasedhq/leased/internal/store"
)

// readInterval is the most that pacing delays an event, a fifth of what G7 allows.
const readInterval = 20 * time.Millisecond

// pacer spaces the reads of the change stream while it brings only this instance's
// own commits, each of one lease. They tell the mirror nothing, and a read for each
// costs a busy lease a tenth of its hand-offs. A group shares its read anyway.
type pacer struct {
	readAt time.Time
	// latest is the last notice's time, and grouped says that two of this batch shared theirs.
	latest  store.Time
	grouped bool
}

func (p *pacer) note(committed store.Time) {
	p.grouped = p.grouped || committed == p.latest
	p.latest = committed
}

// pause ends a batch, and returns how long to wait before reading the next.
// alone says that no other instance has changed a lease lately.
func (p *pacer) pause(now time.Time, alone bool) (pause time.Duration) {
	if !p.grouped && alone {
		pause = max(readInterval-now.Sub(p.readAt), 0)
	}
	p.readAt = now.Add(pause)
	p.grouped = false
	return pause
}
