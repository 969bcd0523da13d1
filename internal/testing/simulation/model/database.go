// Package model is a model of the store, for the simulation. It is a test tool, and
// never a back end. Its tests also run on real MongoDB, so that it cannot drift.
//
// A [Database] keeps every version of every record, each as the Go value that was
// saved. A [Store] is one instance's connection to it, on which each call takes
// simulated time. A commit takes effect at one moment, which stands for reaching a
// majority. Records do not expire, and there are no shards.
//
// To add a kind of record, give it a collection and use the transaction's get, put and insert.
package model

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

// The service's own collections, and what each holds.
const (
	leases   = "$leases"   // *lease.State
	fences   = "$fences"   // true
	receipts = "$receipts" // *store.Receipt
	jobs     = "$jobs"     // *lease.Job
	tenures  = "$tenures"  // *lease.Tenure
	actions  = "$actions"  // []lease.Action, all of one lease, oldest first
	floors   = "$floors"   // int64
)

// key names a record. The name is a lease's, or the _id of a caller's document.
type key struct {
	collection, name, part string
	number                 int64
}

type record struct {
	// versions are oldest first.
	versions []version
	// writer is the open transaction that has written the record.
	writer *transaction
}

// version has a nil value if it is a deletion.
type version struct {
	time  store.Time
	value any
}

// primary is a member for as long as it leads.
type primary struct {
	// latest is the time of its last commit.
	latest store.Time
}

// Database is a replica set.
type Database struct {
	// Committed, if set, is told of each change of a lease at the moment of its commit.
	Committed func(*store.Notice)

	clock   *scheduler.Scheduler
	random  *rand.Rand
	primary *primary

	records map[key]*record
	// names is every lease that has been stored, and ended the generations in each one's history, in order.
	names []string
	ended map[string][]int64
	open  []*transaction

	// log is what change streams read. It has lost everything up to forgotten.
	log       []*store.Notice
	forgotten store.Time
	streams   []*scheduler.Signal
}

// New makes an empty database.
func New(clock *scheduler.Scheduler, random *rand.Rand) *Database {
	return &Database{clock: clock, random: random, primary: &primary{latest: 1 << 32}, records: map[key]*record{}, ended: map[string][]int64{}}
}

// Elect deposes the primary, which goes on answering reads and can commit nothing.
// Each Store stays with it until FindPrimary.
func (d *Database) Elect() {
	d.primary = &primary{latest: d.primary.latest}
	for len(d.open) > 0 {
		d.open[0].unlock()
	}
}

// ForgetLog makes a gap for every change stream that is behind, or is opened at an earlier time.
func (d *Database) ForgetLog() {
	d.log = nil
	d.forgotten = d.primary.latest
}

// List reads a caller's document as it stands now.
func (d *Database) List(collection, id string) []string {
	list, _ := d.read(key{collection: collection, name: id}, d.primary.latest).([]string)
	return list
}

func (d *Database) read(k key, at store.Time) any {
	if found := d.records[k]; found != nil {
		for _, v := range slices.Backward(found.versions) {
			if v.time <= at {
				return v.value
			}
		}
	}
	return nil
}

// commit stores values under a new time, and passes their notices to the streams.
func (d *Database) commit(values []written, notices []*store.Notice) store.Time {
	now := max(d.primary.latest+1, store.Time(1+d.clock.Now()/time.Second)<<32)
	d.primary.latest = now
	for _, w := range values {
		stored := d.records[w.key]
		if w.key.collection == leases && len(stored.versions) == 0 {
			place, _ := slices.BinarySearch(d.names, w.key.name)
			d.names = slices.Insert(d.names, place, w.key.name)
		}
		if w.key.collection == tenures && len(stored.versions) == 0 {
			d.ended[w.key.name] = append(d.ended[w.key.name], w.key.number)
		}
		stored.versions = append(stored.versions, version{now, w.value})
	}
	for _, notice := range notices {
		notice.Time = now
		if d.Committed != nil {
			d.Committed(notice)
		}
	}
	d.log = append(d.log, notices...)
	if len(notices) > 0 {
		for _, stream := range d.streams {
			stream.Raise()
		}
	}
	return now
}

func (d *Database) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.random.Int64N(int64(most-least)))
}

func (d *Database) roundTrip() time.Duration {
	return d.between(200*time.Microsecond, time.Millisecond)
}
