package store

import (
	"errors"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/fencing"
	"github.com/leasedhq/leased/internal/lease"
	"github.com/leasedhq/leased/internal/operation"
)

// FenceSlots is how many documents make up a tenure's fence. A data transaction
// locks one and the tenure's end deletes them all, so the end conflicts with
// every write while a slow write does not hold up the others. The number is
// part of the stored format.
const FenceSlots = 5

// ErrAtFence marks an error that no caller's operation had a part in.
var ErrAtFence = errors.New("lock the fence")

func fenceKey(name string, slot int) string { return key(name, strconv.Itoa(slot)) }

// openFence is the only place that creates fence documents. If a data
// transaction could, an ending would not see its insert and would miss it.
func (s *Store) openFence(name string, generation int64) ([]statement, error) {
	inserts := make([]statement, FenceSlots)
	for slot := range inserts {
		document, err := bson.Marshal(fencing.Fence{ID: fenceKey(name, slot), Generation: generation})
		if err != nil {
			return nil, err
		}
		inserts[slot] = s.insert(fencesCollection, document)
	}
	return inserts, nil
}

func (s *Store) closeFence(name string) statement {
	filter := newBuilder(64+2*len(name)).document("_id").text("$gte", fenceKey(name, 0)).text("$lte", fenceKey(name, FenceSlots-1)).end()
	closing := s.statement(fencesCollection, operation.Delete, filter.done(), nil)
	closing.Many = true
	return closing
}

// Write is one request's share of a data transaction.
type Write struct {
	Name       string
	Generation int64
	Operations []operation.Operation
	// Job, if set, is completed along with the operations.
	Job *lease.Job
}

// Applied is what a Write did in a transaction that has yet to commit.
type Applied struct {
	// Fenced says that the tenure's fence is gone: the transaction must not commit.
	Fenced bool
	// Results has one entry for each operation that ran, from the first.
	Results []Result
	// Failed says that the transaction's error came from the operation after those.
	Failed bool
}

// Apply locks a slot of each tenure's fence and then runs the writes in order.
// Unless every write has all its results and none is Fenced, the caller must not
// commit. With an error, it returns what is known.
//
// fencesFirst spends a round trip to learn whether an error is ErrAtFence.
func (t *Transaction) Apply(writes []Write, slot int, fencesFirst bool) ([]Applied, error) {
	type tenure struct {
		name       string
		generation int64
	}
	fences, count := make(map[tenure]int), 0
	for i := range writes {
		count += len(writes[i].Operations)
	}
	statements := make([]statement, 0, count+len(writes))
	for i := range writes {
		write := &writes[i]
		if _, locked := fences[tenure{write.Name, write.Generation}]; !locked {
			fences[tenure{write.Name, write.Generation}] = len(statements)
			filter, update := fencing.Guard(fenceKey(write.Name, slot), write.Generation)
			statements = append(statements, t.store.statement(fencesCollection, operation.Update, filter, update))
		}
	}
	for i := range writes {
		statements = append(statements, writes[i].Operations...)
	}
	for i := range writes {
		if write := &writes[i]; write.Job != nil {
			statements = append(statements, t.store.putJob(write.Name, *write.Job))
		}
	}
	if len(writes) == 1 {
		t.comment = writeComment(writes[0].Name)
	}

	var results []Result
	if fencesFirst {
		var err error
		if results, err = t.runEach(statements[:len(fences)]); err != nil {
			return make([]Applied, len(writes)), fmt.Errorf("%w: %w", ErrAtFence, err)
		}
	}
	done := len(results)
	rest, err := t.runEach(statements[done:])
	results = append(results, rest...)
	failed, blamed := errors.AsType[*statementError](err)
	applied, start := make([]Applied, len(writes)), len(fences)
	for i := range writes {
		write := &writes[i]
		fence, end := fences[tenure{write.Name, write.Generation}], start+len(write.Operations)
		applied[i] = Applied{
			Fenced:  fence < len(results) && results[fence].Count != 1,
			Results: results[min(start, len(results)):min(end, len(results))],
			Failed:  blamed && start <= done+failed.Index && done+failed.Index < end,
		}
		start = end
	}
	return applied, err
}
