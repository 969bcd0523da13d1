package mongodb

import (
	"github.com/leasedhq/leased/internal/store"
)

// runEach runs statements in order. On an error it returns the results of those
// before the one that failed, where MongoDB gives them.
func (t *transaction) runEach(statements []store.Statement) ([]store.Result, error) {
	if t.store.bulkWrite {
		results, _, err := t.runBulk(statements, true)
		return results, err
	}
	results := make([]store.Result, 0, len(statements))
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
func (t *transaction) runAll(statements []store.Statement) (matched int64, err error) {
	for done := 0; done < len(statements); {
		batch := t.nextBatch(statements[done:])
		var count int64
		if t.store.bulkWrite {
			_, count, err = t.runBulk(batch, false)
			if failed, ok := err.(*statementError); ok { //nolint:errorlint // runBulk does not wrap it.
				failed.Index += done
			}
		} else {
			var result store.Result
			result, err = t.runAlike(batch, done)
			if kind := batch[0].Kind; kind == store.Update || kind == store.Replace {
				count = result.Count
			}
		}
		if err != nil {
			return 0, err
		}
		matched += count
		done += len(batch)
	}
	return matched, nil
}

// maxCommandBytes keeps a command well inside MongoDB's 16 MiB.
const maxCommandBytes = 8 << 20

// nextBatch is the leading statements that one command can carry.
func (t *transaction) nextBatch(statements []store.Statement) []store.Statement {
	first, size := &statements[0], 0
	for i := range statements {
		next := &statements[i]
		size += next.Size()
		alike := next.Kind == first.Kind && next.Database == first.Database && next.Collection == first.Collection
		if i > 0 && (size > maxCommandBytes || !alike && !t.store.bulkWrite) {
			return statements[:i]
		}
	}
	return statements
}

func commandSize(statements []store.Statement) int {
	const framing = 80
	size := 1024
	for i := range statements {
		size += framing + statements[i].Size()
	}
	return size
}
