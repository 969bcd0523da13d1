package store

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/fencing"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/operation"
)

// FenceSlots is how many documents make up a tenure's fence. A data transaction
// locks one and the tenure's end deletes them all, so the end conflicts with
// every write while a slow write does not hold up the others. The number is
// part of the stored format.
const FenceSlots = 5

// ErrAtFence marks an error that no caller's operation had a part in.
var ErrAtFence = errors.New("lock the fence")

// fenceKey holds the generation, so that the _id alone tells a tenure's fence from its successor's.
func fenceKey(name string, generation int64, slot int) string {
	return name + separator + strconv.FormatInt(generation, 10) + separator + strconv.Itoa(slot)
}

// openFence is the only place that creates fence documents. If a data
// transaction could, an ending would not see its insert and would miss it.
func (s *Store) openFence(name string, generation int64) ([]statement, error) {
	inserts := make([]statement, FenceSlots)
	for slot := range inserts {
		document, err := bson.Marshal(fencing.Fence{ID: fenceKey(name, generation, slot), Generation: generation})
		if err != nil {
			return nil, err
		}
		inserts[slot] = s.insert(fencesCollection, document)
	}
	return inserts, nil
}

func (s *Store) closeFence(name string, generation int64) statement {
	filter := newBuilder(96+2*len(name)).document("_id").
		text("$gte", fenceKey(name, generation, 0)).text("$lte", fenceKey(name, generation, FenceSlots-1)).end()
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

type tenureKey struct {
	name       string
	generation int64
}

// Apply locks a slot of each tenure's fence and then runs the writes in order.
// Unless every write has all its results and none is Fenced, the caller must not
// commit. With an error, it returns what is known.
//
// Ordinarily all fences are locked by one statement, and a missing one among many
// is a Conflict. With fencesFirst each has a statement of its own, in an earlier
// round trip, which tells which is Fenced and whether an error is ErrAtFence.
func (t *Transaction) Apply(writes []Write, slot int, fencesFirst bool) ([]Applied, error) {
	statements, fenceOf := t.store.lockFences(writes, slot, fencesFirst)
	locks := len(statements)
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

	applied := make([]Applied, len(writes))
	var results []Result
	if fencesFirst {
		var err error
		if results, err = t.runEach(statements[:locks]); err != nil {
			return applied, fmt.Errorf("%w: %w", ErrAtFence, err)
		}
	}
	done := len(results)
	rest, err := limitUpsertedIDs(t.runEach(statements[done:]))
	results = append(results, rest...)
	together := locks < len(fenceOf)
	if together && len(results) > 0 && results[0].Count != int64(len(fenceOf)) {
		return applied, errFenceGone
	}

	failed, blamed := errors.AsType[*statementError](err)
	for i, start := 0, locks; i < len(writes); i++ {
		write := &writes[i]
		fence, end := fenceOf[tenureKey{write.Name, write.Generation}], start+len(write.Operations)
		applied[i] = Applied{
			Fenced:  !together && fence < len(results) && results[fence].Count != 1,
			Results: results[min(start, len(results)):min(end, len(results))],
			Failed:  blamed && start <= done+failed.Index && done+failed.Index < end,
		}
		start = end
	}
	return applied, err
}

// maxUpsertedBytes is as much as a request can spell out. A pipeline can compute
// more, which as Extended JSON would fit in neither a command nor a response.
const maxUpsertedBytes = 4 << 20

// limitUpsertedIDs fails the statement whose id goes past maxUpsertedBytes.
func limitUpsertedIDs(results []Result, err error) ([]Result, error) {
	size := 0
	for i := range results {
		if size += len(results[i].UpsertedID.Value); size > maxUpsertedBytes {
			return results[:i], &statementError{Index: i, Code: codeTooLarge, Message: "the upserted ids are too large to return"}
		}
	}
	return results, err
}

// lockFences also numbers the tenures, in the order of their statements if each has one.
func (s *Store) lockFences(writes []Write, slot int, each bool) (statements []statement, fenceOf map[tenureKey]int) {
	fenceOf = map[tenureKey]int{}
	var ids []string
	count := 0
	for i := range writes {
		count += len(writes[i].Operations)
		tenure := tenureKey{writes[i].Name, writes[i].Generation}
		if _, seen := fenceOf[tenure]; seen {
			continue
		}
		fenceOf[tenure], ids = len(ids), append(ids, fenceKey(tenure.name, tenure.generation, slot))
		if each || len(statements) == 0 {
			filter, update := fencing.Guard(ids[len(ids)-1], tenure.generation)
			statements = append(statements, s.statement(fencesCollection, operation.Update, filter, update))
		}
	}
	if len(statements) < len(ids) {
		// MongoDB spends far more on a statement than on a document.
		filter := newBuilder(64 * len(ids)).document("_id").array("$in")
		for i, id := range ids {
			filter.text(strconv.Itoa(i), id)
		}
		statements[0].Filter, statements[0].Many = filter.end().end().done(), true
	}
	return slices.Grow(statements, count), fenceOf
}
