// Package store is what the service needs of a database, in the service's own terms:
// transactions, a change stream, and reads at one cluster time. Package mongodb
// provides it, and the simulation has a model of it.
//
// A store retries nothing by itself: callers decide by [Classify]. Nothing read in a
// transaction is an answer until that transaction has committed, because a deposed
// primary serves stale reads and only a commit exposes it.
package store

import (
	"context"
	"iter"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

const (
	// AttemptTimeout bounds one try at the service's own collections. A call to a
	// frozen primary would otherwise hang for a minute, long after the election.
	AttemptTimeout = 2 * time.Second
	// HeartbeatInterval lets an instance miss two heartbeats within the 3 s after
	// which it takes MongoDB for lost.
	HeartbeatInterval = time.Second
	// OrphanAge is how long a transaction must have been idle to be killed. A live
	// instance leaves one idle for milliseconds; left alone, an orphan blocks for
	// over a minute.
	OrphanAge = time.Second
	// FenceParts is how many documents make up a tenure's fence. A data transaction
	// locks one and the tenure's end deletes them all, so the end conflicts with
	// every write while a slow write does not hold up the others. The number is
	// part of the stored format.
	FenceParts = 5
)

// Format is a version of the stored format.
type Format int

const (
	// Format1 may be shared with older instances, which erase the fields that they do
	// not know and close only a fence's own parts.
	Format1 Format = 1
	// Format2 shuts them out. Whatever they would damage may be stored only in it.
	Format2 Format = 2
)

// Store is one instance's connection to the database. While it is open, it writes
// the instance's heartbeat every HeartbeatInterval.
type Store interface {
	// Instance names this process in queues and heartbeats.
	Instance() string
	// Epoch changes when the database is restored or made anew. Times from
	// different epochs cannot be compared.
	Epoch() int64
	// Format is the format that the database has finished switching to. It costs no I/O,
	// follows `leased upgrade` within a second, and goes back only with a restore.
	Format() Format
	// Elections counts the primaries that this instance has seen. Behind mongos it stays zero.
	Elections() int64
	// Latency is how long the latest heartbeat took.
	Latency() time.Duration
	// Prepare checks the stored format, reads the epoch and creates what is missing.
	Prepare(ctx context.Context) error

	// Transact runs body once in a transaction, and commits unless it fails. The
	// statements get the limit, and the commit a time of its own.
	Transact(ctx context.Context, limit time.Duration, body func(Transaction) error) error
	// Unblock asks for this service's abandoned transactions to be killed soon. If
	// ending names a lease, its running writes are killed too.
	Unblock(ending string)

	// Now returns a majority-committed time that is later than everything
	// acknowledged before the call.
	Now(ctx context.Context) (Time, error)
	// Follow passes on every write from a time onward, that time included, in order,
	// until receive returns false or the stream fails. The Notice is reused.
	Follow(ctx context.Context, from Time, receive func(*Notice) bool) error
	// Leases yields leases in name order, as they all stood at one time. An error
	// ends the sequence.
	Leases(ctx context.Context, at Time, scan Scan) iter.Seq2[lease.State, error]
	// History returns up to limit of a name's past tenures below a generation, newest first.
	History(ctx context.Context, at Time, name string, below int64, limit int) ([]lease.Tenure, error)
	// Actions returns up to limit of the actions on a name before a position, newest first.
	Actions(ctx context.Context, at Time, name string, below lease.Position, limit int) ([]lease.Action, error)

	// Purge removes the selected idle leases that allow accepts. It returns
	// how many it has removed, even with an error.
	Purge(ctx context.Context, selection Selection, idle time.Duration, allow func(name string) bool) (int64, error)
}

// Transaction is one attempt, on one snapshot. After any error it cannot commit.
type Transaction interface {
	// ReadLeases returns the state of each name, stored or not.
	ReadLeases(names []string) (map[string]lease.State, error)
	// ReadFacts adds to each lease's facts the ones that it needs.
	ReadFacts(needs map[string]lease.Needs, facts map[string]lease.Facts) error
	// Save stores changes to different leases, each by compare-and-swap, and sets the
	// Stamp of their new states and the Rank of their waiters. It opens and closes their
	// fences, and deletes a bundle that ends.
	Save(changes []*lease.Change) error

	// Apply locks one part of each tenure's fence, and then runs the writes in order.
	// It returns each write's results, as far as they are known even with an error.
	Apply(writes []Write, fencePart int) ([][]Result, error)
	// ReadReceipts returns those of the receipts that exist.
	ReadReceipts(requests []RequestKey) (map[RequestKey]*Receipt, error)
	// PutReceipts inserts receipts, and fails as a Replay if one of them exists. One
	// without a request id gets an id that nobody will ask for.
	PutReceipts(receipts []Receipt) error

	// Committed is for after Transact has returned without an error.
	Committed() Commit
}
