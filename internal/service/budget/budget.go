// Package budget bounds the memory that an instance spends on its callers' data.
//
// Whoever is about to hold a request or the result of a read takes its bytes from the
// budget first. The budget is divided into shares that do not lend to each other, so a
// crowd of one kind cannot starve another kind. Within a share callers wait in order,
// for a short while, and are then refused with OVERLOADED.
//
// Other lease commands take nothing, so no load of writes or watchers delays a renewal here.
// They are small, and their queues are bounded by count.
package budget

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// SmallBytes is the largest message that counts as small. It is also all that
	// gRPC accepts of a message whose caller is still waiting for the budget.
	SmallBytes = wire.RequestWindow

	// A message is held as it arrived, decoded, as a MongoDB command and in the
	// driver's buffer. Its call also has a goroutine and a stream.
	messageCopies = 4
	callBytes     = 16 << 10

	// maxWait leaves a write its own time before a client gives up on the attempt,
	// and keeps a watcher's first message inside a heartbeat interval.
	maxWait    = 2 * time.Second
	retryAfter = 250 * time.Millisecond
)

// Budget is one instance's 256 MiB.
type Budget struct {
	small, large, bundles, reads share
}

// New makes a budget of which nothing is taken.
func New() *Budget {
	return &Budget{
		// About 4,000 of the smallest writes.
		small: newShare("writes in progress", 64<<20, 256),
		// Five of the largest writes, which is more than MongoDB is given at once.
		large: newShare("large requests in progress", 96<<20, 256),
		// About 300 full bundles with short names.
		bundles: newShare("bundles being renewed", 48<<20, 4096),
		// A waiting reader holds no data, so every watcher may wait.
		reads: newShare("snapshots and listings in progress", 48<<20, 16384),
	}
}

// TakeMessage makes room for a request of this encoded size, and for the copies that
// serving it makes. Its errors are OVERLOADED or the context's. Release must be
// called once.
func (b *Budget) TakeMessage(ctx context.Context, size int) (release func(), err error) {
	bytes := messageBytes(size)
	if size <= SmallBytes {
		return b.small.take(ctx, bytes)
	}
	return b.large.take(ctx, bytes)
}

// TakeBundle is TakeMessage for a bundle's renewal, which no load of writes may delay.
func (b *Budget) TakeBundle(ctx context.Context, size int) (release func(), err error) {
	return b.bundles.take(ctx, messageBytes(size))
}

func messageBytes(size int) int64 { return callBytes + messageCopies*int64(size) }

// TakeRead is TakeMessage for bytes that are read from the store for a caller.
func (b *Budget) TakeRead(ctx context.Context, bytes int) (release func(), err error) {
	return b.reads.take(ctx, int64(bytes))
}

type share struct {
	// name completes "too many".
	name           string
	size           int64
	bytes, waiting *semaphore.Weighted
}

func newShare(name string, size, maxWaiting int64) share {
	return share{name: name, size: size, bytes: semaphore.NewWeighted(size), waiting: semaphore.NewWeighted(maxWaiting)}
}

func (s *share) take(ctx context.Context, bytes int64) (release func(), err error) {
	// What is larger than the share has it to itself.
	bytes = min(bytes, s.size)
	if !s.bytes.TryAcquire(bytes) {
		if err := s.wait(ctx, bytes); err != nil {
			return nil, err
		}
	}
	return func() { s.bytes.Release(bytes) }, nil
}

func (s *share) wait(ctx context.Context, bytes int64) error {
	if !s.waiting.TryAcquire(1) {
		return wire.Busy(s.name, retryAfter)
	}
	defer s.waiting.Release(1)
	limited, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	err := s.bytes.Acquire(limited, bytes)
	if err != nil && ctx.Err() == nil {
		return wire.Busy(s.name, retryAfter)
	}
	return err
}
