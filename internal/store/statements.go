package store

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/operation"
)

// statement is one write, a caller's or the service's own.
type statement = operation.Operation

// Result is what one statement did.
type Result struct {
	// Count is the documents inserted, matched or deleted, an upserted one included.
	Count    int64
	Modified int64
	// UpsertedID is empty unless an upsert inserted.
	UpsertedID bson.RawValue
}

// runEach runs statements in order. On an error it returns the results of those
// before the one that failed, where MongoDB gives them.
func (t *Transaction) runEach(statements []statement) ([]Result, error) {
	if t.store.bulkWrite {
		results, _, err := t.runBulk(statements, true)
		return results, err
	}
	results := make([]Result, 0, len(statements))
	for i := range statements {
		result, err := t.runAlike(statements[i:i+1], i)
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

// runAll runs statements in order and counts the documents that its updates and
// replaces matched or upserted.
func (t *Transaction) runAll(statements []statement) (matched int64, err error) {
	for done := 0; done < len(statements); {
		batch := t.nextBatch(statements[done:])
		var count int64
		if t.store.bulkWrite {
			_, count, err = t.runBulk(batch, false)
			if failed, ok := err.(*statementError); ok { //nolint:errorlint // runBulk does not wrap it.
				failed.Index += done
			}
		} else {
			var result Result
			result, err = t.runAlike(batch, done)
			if kind := batch[0].Kind; kind == operation.Update || kind == operation.Replace {
				count = result.Count
			}
		}
		if err != nil {
			return 0, err
		}
		matched, done = matched+count, done+len(batch)
	}
	return matched, nil
}

// maxCommandBytes keeps a command well inside MongoDB's 16 MiB.
const maxCommandBytes = 8 << 20

// nextBatch is the leading statements that one command can carry.
func (t *Transaction) nextBatch(statements []statement) []statement {
	first, size := &statements[0], 0
	for i := range statements {
		next := &statements[i]
		size += len(next.Filter) + len(next.Document)
		alike := next.Kind == first.Kind && next.Database == first.Database && next.Collection == first.Collection
		if i > 0 && (size > maxCommandBytes || !alike && !t.store.bulkWrite) {
			return statements[:i]
		}
	}
	return statements
}

func commandSize(statements []statement) int {
	const framing = 80
	size := 1024
	for i := range statements {
		size += framing + len(statements[i].Filter) + len(statements[i].Document)
	}
	return size
}
