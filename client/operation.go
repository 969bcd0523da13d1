package client

import (
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// Operation is one write to one collection. Its documents are anything that
// [bson.Marshal] takes, and are encoded when it is written; a [bson.Raw] is sent
// as it is. The methods return a changed copy.
type Operation struct {
	kind                 operationKind
	database, collection string
	filter, document     any
	many, upsert         bool
	expectMatched        *int64
}

type operationKind int

const (
	insertKind operationKind = iota + 1
	updateKind
	replaceKind
	deleteKind
)

// Insert adds a document. One without an _id gets an ObjectID.
func Insert(database, collection string, document any) Operation {
	return Operation{kind: insertKind, database: database, collection: collection, document: document}
}

// Update changes the first document that matches filter. update is a document of
// operators, or a slice of pipeline stages such as a mongo.Pipeline.
func Update(database, collection string, filter, update any) Operation {
	return Operation{kind: updateKind, database: database, collection: collection, filter: filter, document: update}
}

// Replace swaps the first document that matches filter for another.
func Replace(database, collection string, filter, replacement any) Operation {
	return Operation{kind: replaceKind, database: database, collection: collection, filter: filter, document: replacement}
}

// Delete removes the first document that matches filter.
func Delete(database, collection string, filter any) Operation {
	return Operation{kind: deleteKind, database: database, collection: collection, filter: filter}
}

// Many makes an Update or a Delete apply to every match.
func (o Operation) Many() Operation {
	o.many = true
	return o
}

// Upsert makes an Update or a Replace insert a document if none matches.
func (o Operation) Upsert() Operation {
	o.upsert = true
	return o
}

// ExpectMatched fails the whole write with [ErrExpectationFailed] unless exactly
// count documents match. An upsert that inserts matches none.
func (o Operation) ExpectMatched(count int64) Operation {
	o.expectMatched = &count
	return o
}

func (o Operation) check() error {
	switch {
	case o.kind == 0:
		return errors.New("must be made by Insert, Update, Replace or Delete")
	case !utf8.ValidString(o.database) || !utf8.ValidString(o.collection):
		return errors.New("must name its database and collection in UTF-8")
	case o.many && o.kind != updateKind && o.kind != deleteKind:
		return errors.New("can be Many only if it is an Update or a Delete")
	case o.upsert && o.kind != updateKind && o.kind != replaceKind:
		return errors.New("can be an Upsert only if it is an Update or a Replace")
	default:
		return nil
	}
}

// encoder keeps the first error and the total size of the documents it encodes.
type encoder struct {
	size int
	err  error
}

func (e *encoder) operation(o Operation) *leasedv1.Operation {
	e.err = o.check()
	if e.err != nil {
		return nil
	}
	encoded := &leasedv1.Operation{Database: o.database, Collection: o.collection, ExpectMatched: o.expectMatched}
	switch o.kind {
	case insertKind:
		encoded.Kind = &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: e.document("document", o.document)}}
	case updateKind:
		update := &leasedv1.Update{Filter: e.document("filter", o.filter), Many: o.many, Upsert: o.upsert}
		if stages := reflect.ValueOf(o.document); isPipeline(stages) {
			for index := range stages.Len() {
				update.Pipeline = append(update.Pipeline, e.document("pipeline stage", stages.Index(index).Interface()))
			}
		} else {
			update.Update = e.document("update", o.document)
		}
		encoded.Kind = &leasedv1.Operation_Update{Update: update}
	case replaceKind:
		encoded.Kind = &leasedv1.Operation_Replace{Replace: &leasedv1.Replace{
			Filter: e.document("filter", o.filter), Replacement: e.document("replacement", o.document), Upsert: o.upsert,
		}}
	case deleteKind:
		encoded.Kind = &leasedv1.Operation_Delete{Delete: &leasedv1.Delete{Filter: e.document("filter", o.filter), Many: o.many}}
	}
	return encoded
}

// isPipeline tells a list of documents from the slices that are one document.
func isPipeline(value reflect.Value) bool {
	if value.Kind() != reflect.Slice && value.Kind() != reflect.Array {
		return false
	}
	element := value.Type().Elem()
	return element.Kind() != reflect.Uint8 && element != reflect.TypeFor[bson.E]()
}

func (e *encoder) document(role string, document any) *leasedv1.Document {
	if e.err != nil {
		return nil
	}
	// A forgotten filter must not come to mean every document.
	if document == nil {
		e.err = fmt.Errorf("has a nil %s; bson.D{} is the empty document", role)
		return nil
	}
	encoded, ok := document.(bson.Raw)
	if !ok {
		var err error
		encoded, err = bson.Marshal(document)
		if err != nil {
			e.err = fmt.Errorf("cannot encode its %s, a %T, as a BSON document: %w", role, document, err)
			return nil
		}
	}
	e.size += len(encoded)
	return &leasedv1.Document{Encoding: &leasedv1.Document_Bson{Bson: encoded}}
}
