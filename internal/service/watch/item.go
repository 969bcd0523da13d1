package watch

import (
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// The kinds of item that are no change of a lease.
const (
	heartbeat     = leasedv1.EventType_EVENT_TYPE_HEARTBEAT
	snapshotBegin = leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN
	snapshotLease = leasedv1.EventType_EVENT_TYPE_SNAPSHOT
	snapshotEnd   = leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END
	// skip moves a watcher's cursor past other leases' events, and is not sent.
	skip = leasedv1.EventType_EVENT_TYPE_UNSPECIFIED
)

// item is a message before it has a cursor, so that watchers can share it.
type item struct {
	position position
	kind     leasedv1.EventType
	state    *lease.State
}

// bytes is about what the item takes in memory.
func (i item) bytes() int {
	const itemBytes, waiterBytes, scheduleBytes = 512, 128, 2048
	if i.state == nil {
		return itemBytes
	}
	bytes := itemBytes + len(i.state.Tenure.Value)
	if report := i.state.Tenure.Report; report != nil {
		bytes += len(report.Error)
	}
	if i.state.Schedule != nil {
		bytes += scheduleBytes
	}
	for _, waiter := range i.state.Queue {
		bytes += waiterBytes + len(waiter.Key) + len(waiter.Holder)
	}
	return bytes
}

// items turns a notice into what watchers get.
func items(notice *store.Notice) []item {
	if notice.Kind == store.OwnHeartbeat {
		return []item{{position: endOf(notice.Time), kind: heartbeat}}
	}
	result := make([]item, len(notice.Events))
	for i, event := range notice.Events {
		state := event.State(notice.State)
		result[i] = item{position: position{notice.Time, notice.FirstEvent + int32(i)}, kind: eventType(event.Kind), state: &state}
	}
	return result
}

func eventType(kind lease.EventKind) leasedv1.EventType {
	switch kind {
	case lease.EventAcquired:
		return leasedv1.EventType_EVENT_TYPE_ACQUIRED
	case lease.EventUpdated:
		return leasedv1.EventType_EVENT_TYPE_UPDATED
	case lease.EventEnded:
		return leasedv1.EventType_EVENT_TYPE_ENDED
	case lease.EventReported:
		return leasedv1.EventType_EVENT_TYPE_REPORTED
	case lease.EventDisabled:
		return leasedv1.EventType_EVENT_TYPE_DISABLED
	case lease.EventEnabled:
		return leasedv1.EventType_EVENT_TYPE_ENABLED
	default:
		return heartbeat
	}
}
