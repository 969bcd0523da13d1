package plain

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// duplicates holds the collections in which an unordered insert has met a duplicate.
//
// A transaction reports only its first, and finding each by trying takes five transactions.
// So later steps read first which keys exist. A duplicate that the read misses is still found by trying.
type duplicates map[namespace]*uniqueIndexes

// uniqueIndexes are those of a collection whose duplicates a read can foresee.
type uniqueIndexes struct {
	known bool
	all   []uniqueIndex
}

type uniqueIndex struct {
	name           string
	key, collation bson.Raw
	fields         []string
}

// learn reports whether a statement's error is the first duplicate in its collection.
func (d *duplicates) learn(s *store.Statement, report entry) bool {
	if s.Kind != store.Insert || report.code() != store.CodeDuplicateKey || (*d)[namespaceOf(s)] != nil {
		return false
	}
	if *d == nil {
		*d = duplicates{}
	}
	(*d)[namespaceOf(s)] = &uniqueIndexes{}
	return true
}

func (d duplicates) expected(s *store.Statement) bool {
	return s.Kind == store.Insert && d[namespaceOf(s)] != nil
}

// sameRun keeps the inserts that a read is to judge in steps of their own, where
// no other statement can change what it found.
func (d duplicates) sameRun(first, next *store.Statement) bool {
	if d.expected(first) {
		return next.Kind == store.Insert && namespaceOf(next) == namespaceOf(first)
	}
	return !d.expected(next)
}

// foreseeDuplicates fills in the errors of the inserts that would repeat a key. If a read
// fails it foresees nothing, and the step finds out.
func (e *execution) foreseeDuplicates(ctx context.Context, inserts []store.Statement, foreseen []entry) {
	if len(inserts) == 0 || !e.duplicates.expected(&inserts[0]) {
		return
	}
	target := namespaceOf(&inserts[0])
	indexes := e.duplicates[target]
	if !indexes.known {
		found, err := e.foreseeable(ctx, target, truthy(inserts[0].Settings.Lookup("bypassDocumentValidation")))
		indexes.all = found
		indexes.known = err == nil
	}
	taken := make([]map[string]bool, len(indexes.all))
	for i, index := range indexes.all {
		var err error
		taken[i], err = e.takenKeys(ctx, target, index, inserts)
		if err != nil {
			return
		}
	}

	keys := make([]string, len(indexes.all))
	for position := range inserts {
		inserted := inserts[position].Document
		for i, index := range indexes.all {
			keys[i] = index.keyOf(inserted)
			if foreseen[position] == nil && keys[i] != "" && taken[i][keys[i]] {
				foreseen[position] = index.duplicate(target, inserted)
			}
		}
		// The step commits only if this insert succeeds.
		for i, key := range keys {
			taken[i][key] = taken[i][key] || foreseen[position] == nil
		}
	}
}

// foreseeable lists the indexes in which an equal key is certain to be the insert's error.
func (c *command) foreseeable(ctx context.Context, target namespace, bypass bool) ([]uniqueIndex, error) {
	options, err := c.options(ctx, target)
	// A validator's error would come first.
	if err != nil || !bypass && !options.Lookup("validator").IsZero() {
		return nil, err
	}
	idsRepeat, err := c.idsRepeat(ctx, target)
	if err != nil {
		return nil, err
	}
	listed, err := c.indexes(ctx, target)
	var indexes []uniqueIndex
	for _, description := range listed {
		index := uniqueIndex{name: description.Lookup("name").StringValue(), key: description.Lookup("key").Value, collation: description.Lookup("collation").Value}
		for field := range protocol.Fields(index.key) {
			index.fields = append(index.fields, string(field))
		}
		unique := truthy(description.Lookup("unique")) || index.name == "_id_"
		onID := slices.Equal(index.fields, []string{"_id"})
		if unique && description.Lookup("partialFilterExpression").IsZero() && (!onID || !idsRepeat) {
			indexes = append(indexes, index)
		}
	}
	return indexes, err
}

// takenKeys reads which of the inserts' keys the collection has.
func (c *command) takenKeys(ctx context.Context, target namespace, index uniqueIndex, inserts []store.Statement) (map[string]bool, error) {
	taken := map[string]bool{}
	var values, documents bson.A
	for i := range inserts {
		if inserted := inserts[i].Document; index.keyOf(inserted) != "" {
			key := index.valuesOf(inserted)
			documents = append(documents, key)
			values = append(values, key.Index(0).Value())
		}
	}
	if documents == nil {
		return taken, nil
	}
	filter, projection := bson.M{"$or": documents}, bson.M{}
	if len(index.fields) == 1 {
		filter = bson.M{index.fields[0]: bson.M{"$in": values}}
	}
	for _, field := range index.fields {
		projection[field] = 1
	}
	collation := protocol.Set("collation", index.collation)
	if index.collation == nil {
		collation = protocol.Set("collation", bson.M{"locale": "simple"})
	}
	concern, err := c.readConcern(ctx, "majority")
	if err != nil {
		return nil, err
	}
	found, err := c.readAll(ctx, target, protocol.Set("find", target.collection), protocol.Set("filter", filter),
		protocol.Set("projection", projection), protocol.Set("batchSize", batchSize), collation, concern)
	for _, existing := range found {
		taken[index.keyOf(existing)] = true
	}
	return taken, err
}

// keyOf is equal for two documents only if their keys are. It is empty for a key that is not plain to compare.
func (index uniqueIndex) keyOf(document bson.Raw) string {
	var key []byte
	for _, field := range index.fields {
		value := document.Lookup(strings.Split(field, ".")...)
		if !plainValue(value) {
			return ""
		}
		if whole, ok := wholeNumber(value); ok {
			key = append(strconv.AppendInt(append(key, byte(bson.TypeInt64)), whole, 10), 0)
		} else {
			key = append(append(key, byte(value.Type)), value.Value...)
		}
	}
	return string(key)
}

// plainValue leaves out what an index or a filter takes for more than a value, and
// what MongoDB replaces as it inserts.
func plainValue(value bson.RawValue) bool {
	switch value.Type {
	case bson.TypeString, bson.TypeObjectID, bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128,
		bson.TypeBinary, bson.TypeDateTime, bson.TypeBoolean:
		return true
	case bson.TypeEmbeddedDocument:
		for key, inner := range protocol.Fields(value.Value) {
			if strings.HasPrefix(string(key), "$") || !plainValue(inner) {
				return false
			}
		}
		return true
	default:
		return false
	}
}

// wholeNumber lets the types in which drivers send one number agree.
func wholeNumber(value bson.RawValue) (int64, bool) {
	if value.Type == bson.TypeInt32 || value.Type == bson.TypeInt64 {
		return value.AsInt64(), true
	}
	number, ok := value.DoubleOK()
	return int64(number), ok && number == math.Trunc(number) && math.Abs(number) < 1<<53
}

func (index uniqueIndex) valuesOf(document bson.Raw) bson.Raw {
	values := make([]protocol.Change, len(index.fields))
	for i, field := range index.fields {
		values[i] = protocol.Set(field, document.Lookup(strings.Split(field, ".")...))
	}
	return protocol.Document(values...)
}

// duplicate is MongoDB's error. Programs look in its message for the code and the index.
func (index uniqueIndex) duplicate(target namespace, document bson.Raw) entry {
	values := index.valuesOf(document)
	message := fmt.Sprintf("E11000 duplicate key error collection: %s index: %s dup key: %s", target, index.name, show(values))
	return failure(store.CodeDuplicateKey, message, protocol.Set("keyPattern", index.key), protocol.Set("keyValue", values))
}

// show writes the usual kinds of key as MongoDB's messages do, and others as Extended JSON.
func show(values bson.Raw) string {
	var shown []string
	for key, value := range protocol.Fields(values) {
		var text string
		switch value.Type {
		case bson.TypeInt32, bson.TypeInt64:
			text = strconv.FormatInt(value.AsInt64(), 10)
		case bson.TypeObjectID:
			text = "ObjectId('" + value.ObjectID().Hex() + "')"
		case bson.TypeEmbeddedDocument:
			text = show(value.Value)
		default:
			text = value.String()
		}
		shown = append(shown, string(key)+": "+text)
	}
	return "{ " + strings.Join(shown, ", ") + " }"
}
