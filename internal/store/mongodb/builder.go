package mongodb

import (
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/store"
)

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

func (b *builder) date(key string, value time.Time) *builder {
	b.bytes = bsoncore.AppendDateTimeElement(b.bytes, key, value.UnixMilli())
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

// fields adds all the fields of a document, which may be nil.
func (b *builder) fields(document bson.Raw) *builder {
	if document != nil {
		b.bytes = append(b.bytes, document[4:len(document)-1]...)
	}
	return b
}

// bulkOptions adds a statement's options as bulkWrite spells them.
func (b *builder) bulkOptions(options bson.Raw) *builder {
	if options == nil {
		return b
	}
	elements, _ := options.Elements() // They have been vetted.
	for _, element := range elements {
		if element.Key() == "c" {
			b.raw("constants", element.Value().Value)
		} else {
			b.bytes = append(b.bytes, element...)
		}
	}
	return b
}

// modification adds an update's operators or pipeline, or a replacement.
func (b *builder) modification(key string, s *store.Statement) *builder {
	if s.Pipeline {
		b.bytes = bsoncore.AppendArrayElement(b.bytes, key, s.Document)
		return b
	}
	return b.raw(key, s.Document)
}

func byID(id string) *builder { return newBuilder(64+len(id)).text("_id", id) }

// byIDs selects one document by equality, which has a faster path than $in.
func byIDs(ids []string) *builder {
	if len(ids) == 1 {
		return byID(ids[0])
	}
	filter := newBuilder(64 * len(ids)).document("_id").array("$in")
	for i, id := range ids {
		filter.text(strconv.Itoa(i), id)
	}
	return filter.end().end()
}

func integer(document bson.Raw, key string) int64 {
	value, _ := document.Lookup(key).AsInt64OK()
	return value
}
