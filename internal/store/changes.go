package store

import (
	"errors"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// Time is a cluster time: a place in the database's one order of commits. Its upper
// half is seconds of the database's wall clock.
type Time uint64

// Since is roughly how long after an earlier time this one is.
func (t Time) Since(earlier Time) time.Duration {
	return time.Duration(int64(t>>32)-int64(earlier>>32)) * time.Second
}

// ErrGap means that a change stream cannot go on from where it was: the oplog has
// moved past that point, or the collection was dropped or renamed.
var ErrGap = errors.New("the change stream has a gap")

// NoticeKind says which fields of a Notice are set.
type NoticeKind int

const (
	// Revised sets State, Events and FirstEvent.
	Revised NoticeKind = iota
	// Renewed sets the State's Name, Renewals and perhaps Tenure.RenewedAt.
	Renewed
	// Purged sets the State's Name. It is also the end of a bundle.
	Purged
	// OwnHeartbeat sets Lag.
	OwnHeartbeat
	// PeerHeartbeat is another instance's, and sets Instance.
	PeerHeartbeat
)

// Notice is one majority-committed write to the leases, or a heartbeat.
type Notice struct {
	Kind NoticeKind
	// Time is shared by the writes of a transaction.
	Time   Time
	State  lease.State
	Events []lease.Event
	// FirstEvent is the number of Events[0] among the events at Time.
	FirstEvent int32
	// Lag is how long the heartbeat took to come back.
	Lag      time.Duration
	Instance string
	// EndsBatch says that the next notice takes another request to the database.
	EndsBatch bool
}
