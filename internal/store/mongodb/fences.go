package mongodb

import (
	"errors"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store"
)

// fenceKey holds the generation, so that the _id alone tells a tenure's fence from its successor's.
func fenceKey(name string, generation int64, part int) string {
	return fencePrefix(name, generation) + strconv.Itoa(part)
}

func fencePrefix(name string, generation int64) string {
	return name + separator + strconv.FormatInt(generation, 10) + separator
}

// keysUnder selects the _ids that go on from a prefix in digits and letters.
func keysUnder(prefix string) bson.Raw {
	return newBuilder(48+2*len(prefix)).document("_id").text("$gt", prefix).text("$lt", prefix+"\x7f").end().done()
}

// openFence is the only place that creates a fence's parts. If a data
// transaction could, an ending would not see its insert and would miss it.
func (s *Store) openFence(name string, generation int64) []store.Statement {
	inserts := make([]store.Statement, store.FenceParts)
	for part := range inserts {
		document := byID(fenceKey(name, generation, part)).number("generation", generation).number(locksField, 0)
		inserts[part] = s.insert(fencesCollection, document.done())
	}
	return inserts
}

// closeFence also deletes the fences of the tenure's sessions.
func (s *Store) closeFence(name string, generation int64) store.Statement {
	closing := s.statement(fencesCollection, store.Delete, keysUnder(fencePrefix(name, generation)), nil)
	closing.Many = true
	return closing
}

// lockFences is one statement for all the tenures, because MongoDB spends far more on
// a statement than on a document. It also returns how many documents that must match.
func (s *Store) lockFences(writes []store.Write, part int) (store.Statement, int64) {
	seen := map[store.TenureID]bool{}
	var ids []string
	for i := range writes {
		for tenure := range writes[i].Tenures() {
			if !seen[tenure] {
				seen[tenure] = true
				ids = append(ids, fenceKey(tenure.Name, tenure.Generation, part))
			}
		}
	}
	// MongoDB takes no lock for an update that changes nothing.
	increment := newBuilder(32).document("$inc").number(locksField, 1).end()
	lock := s.statement(fencesCollection, store.Update, byIDs(ids).done(), increment.done())
	lock.Many = len(ids) > 1
	return lock, int64(len(ids))
}

// Apply implements store.Transaction.
func (t *transaction) Apply(writes []store.Write, fencePart int) ([][]store.Result, error) {
	lock, fences := t.store.lockFences(writes, fencePart)
	statements := append(make([]store.Statement, 0, 1+len(writes)), lock)
	for i := range writes {
		statements = append(statements, writes[i].Statements...)
	}
	for i := range writes {
		if job := writes[i].Job; job != nil {
			statements = append(statements, t.store.putJob(writes[i].Name, *job))
		}
	}
	if names := store.CommonLeases(writes); len(names) > 0 {
		t.comment = writeComment(names)
	}

	results, err := limitUpsertedIDs(t.runEach(statements))
	byWrite := make([][]store.Result, len(writes))
	if len(results) > 0 && results[0].Count != fences {
		return byWrite, &store.Error{Failure: store.Fenced, Cause: errors.New("a fence has been closed")}
	}
	failed, _ := errors.AsType[*statementError](err)
	var culprit *store.Culprit
	start := 1
	for i := range writes {
		end := start + len(writes[i].Statements)
		byWrite[i] = results[min(start, len(results)):min(end, len(results))]
		if failed != nil && start <= failed.Index && failed.Index < end {
			culprit = &store.Culprit{Write: i, Statement: failed.Index - start}
		}
		start = end
	}
	if err != nil {
		described := describe(err)
		described.Culprit = culprit
		return byWrite, described
	}
	return byWrite, nil
}

// maxUpsertedBytes is as much as a request can spell out. A pipeline can compute
// more, which as Extended JSON would fit in neither a command nor a response.
const maxUpsertedBytes = 4 << 20

// limitUpsertedIDs fails the statement whose id goes past maxUpsertedBytes.
func limitUpsertedIDs(results []store.Result, err error) ([]store.Result, error) {
	size := 0
	for i := range results {
		size += len(results[i].UpsertedID.Value)
		if size > maxUpsertedBytes {
			return results[:i], &statementError{Index: i, Code: codeTooLarge, Message: "the upserted ids are too large to return"}
		}
	}
	return results, err
}
