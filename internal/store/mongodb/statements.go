package mongodb

import (
	"bytes"
	"errors"
	"slices"

	"github.com/leasedhq/leased/internal/store"
)

// maxCommandBytes keeps a command well inside MongoDB's 16 MiB.
const maxCommandBytes = 8 << 20

// runEach runs statements in order. On an error it returns the results of those
// before the one that failed, where MongoDB gives them.
func (t *transaction) runEach(statements []store.Statement) ([]store.Result, error) {
	results := make([]store.Result, 0, len(statements))
	for len(results) < len(statements) {
		done := len(results)
		next, err := t.runLeading(statements[done:])
		results = append(results, next...)
		if err != nil {
			return results, countFrom(done, err)
		}
	}
	return results, nil
}

// runLeading sends one command, with as many statements as it can give a result for.
func (t *transaction) runLeading(statements []store.Statement) ([]store.Result, error) {
	first := &statements[0]
	var result store.Result
	var err error
	switch {
	case t.inBulk(first):
		results, _, err := t.runBulk(t.nextBatch(statements), true)
		return results, err
	case first.Kind == store.Insert && first.Settings != nil:
		return t.runInserts(t.nextBatch(statements))
	case first.Kind == store.FindAndModify:
		result, err = t.findAndModify(first)
	default:
		result, err = t.runAlike(statements[:1])
	}
	if err != nil {
		return nil, err
	}
	return []store.Result{result}, nil
}

func (t *transaction) runInserts(inserts []store.Statement) ([]store.Result, error) {
	inserted := len(inserts)
	_, err := t.runAlike(inserts)
	if failed, ok := errors.AsType[*statementError](err); ok {
		inserted = failed.Index
	} else if err != nil {
		inserted = 0
	}
	return slices.Repeat([]store.Result{{Count: 1}}, inserted), err
}

// runAll runs statements in order and counts the documents that its updates and
// replaces matched or upserted.
func (t *transaction) runAll(statements []store.Statement) (matched int64, err error) {
	for done := 0; done < len(statements); {
		batch := t.nextBatch(statements[done:])
		var count int64
		if t.inBulk(&batch[0]) {
			_, count, err = t.runBulk(batch, false)
		} else {
			var result store.Result
			result, err = t.runAlike(batch)
			if kind := batch[0].Kind; kind == store.Update || kind == store.Replace {
				count = result.Count
			}
		}
		if err != nil {
			return 0, countFrom(done, err)
		}
		matched += count
		done += len(batch)
	}
	return matched, nil
}

// countFrom makes the index in a command's error count the statements before that command too.
func countFrom(done int, err error) error {
	if failed, ok := errors.AsType[*statementError](err); ok {
		failed.Index += done
	}
	return err
}

func (t *transaction) inBulk(s *store.Statement) bool { return t.store.bulkWrite && s.Settings == nil }

// nextBatch is the leading statements that one command can carry.
func (t *transaction) nextBatch(statements []store.Statement) []store.Statement {
	first, size := &statements[0], 0
	for i := range statements {
		next := &statements[i]
		size += next.Size()
		alike := next.Kind == first.Kind && next.Database == first.Database && next.Collection == first.Collection &&
			bytes.Equal(next.Settings, first.Settings)
		together := alike || t.inBulk(first) && t.inBulk(next)
		if i > 0 && (size > maxCommandBytes || !together) {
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
