package store

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/operation"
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

// builder writes BSON. Commands are assembled by hand so that callers' documents
// go out exactly as they were vetted, without being decoded again.
type builder struct {
	bytes []byte
	open  []int32
}

func newBuilder(size int) *builder {
	b := &builder{open: make([]int32, 1, 4)}
	b.open[0], b.bytes = bsoncore.AppendDocumentStart(make([]byte, 0, size))
	return b
}

func (b *builder) begin(kind bsoncore.Type, key string) *builder {
	var start int32
	start, b.bytes = bsoncore.ReserveLength(bsoncore.AppendHeader(b.bytes, kind, key))
	b.open = append(b.open, start)
	return b
}

func (b *builder) document(key string) *builder { return b.begin(bsoncore.TypeEmbeddedDocument, key) }
func (b *builder) array(key string) *builder    { return b.begin(bsoncore.TypeArray, key) }

func (b *builder) end() *builder {
	last := len(b.open) - 1
	b.bytes, _ = bsoncore.AppendDocumentEnd(b.bytes, b.open[last]) // It fails only on a start that begin did not give.
	b.open = b.open[:last]
	return b
}

func (b *builder) done() bson.Raw { return b.end().bytes }

func (b *builder) text(key, value string) *builder {
	b.bytes = bsoncore.AppendStringElement(b.bytes, key, value)
	return b
}

func (b *builder) number(key string, value int64) *builder {
	b.bytes = bsoncore.AppendInt64Element(b.bytes, key, value)
	return b
}

func (b *builder) date(key string, milliseconds int64) *builder {
	b.bytes = bsoncore.AppendDateTimeElement(b.bytes, key, milliseconds)
	return b
}

func (b *builder) binary(key string, value []byte) *builder {
	b.bytes = bsoncore.AppendBinaryElement(b.bytes, key, 0, value)
	return b
}

// flag leaves out a false value, which is every flag's default.
func (b *builder) flag(key string, value bool) *builder {
	if value {
		b.bytes = bsoncore.AppendBooleanElement(b.bytes, key, true)
	}
	return b
}

func (b *builder) raw(key string, document bson.Raw) *builder {
	b.bytes = bsoncore.AppendDocumentElement(b.bytes, key, document)
	return b
}

// modification adds an update's operators or pipeline, or a replacement.
func (b *builder) modification(key string, s *statement) *builder {
	if s.Pipeline {
		b.bytes = bsoncore.AppendArrayElement(b.bytes, key, s.Document)
		return b
	}
	return b.raw(key, s.Document)
}

func commandSize(statements []statement) int {
	const framing = 80
	size := 1024
	for i := range statements {
		size += framing + len(statements[i].Filter) + len(statements[i].Document)
	}
	return size
}

func byID(id string) *builder { return newBuilder(64+len(id)).text("_id", id) }

func integer(document bson.Raw, key string) int64 {
	value, _ := document.Lookup(key).AsInt64OK()
	return value
}
