package vet

import (
	"cmp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// The fields of the statements in each command.
var (
	updateFields = []string{"q", "u", "c", "upsert", "multi", "collation", "arrayFilters", "hint", "sort"}
	deleteFields = []string{"q", "limit", "collation", "hint"}
	bulkFields   = map[string][]string{
		"insert": {"insert", "document"},
		"update": {"update", "filter", "updateMods", "constants", "upsert", "multi", "collation", "arrayFilters", "hint", "sort"},
		"delete": {"delete", "filter", "multi", "collation", "hint"},
	}
)

func (v *vetter) insert() error {
	v.inserts = true
	return cmp.Or(v.writesTarget(), v.each("documents", func(document bson.Raw) error {
		return harmless(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}, true)
	}))
}

func (v *vetter) update() error {
	return cmp.Or(v.writesTarget(), v.each("updates", func(statement bson.Raw) error { return v.statement(statement, updateFields) }))
}

func (v *vetter) delete() error {
	return cmp.Or(v.writesTarget(), v.each("deletes", func(statement bson.Raw) error { return v.statement(statement, deleteFields) }))
}

func (v *vetter) findAndModify() error {
	v.noteInsert(v.command.Body)
	return cmp.Or(v.writesTarget(), v.modification(v.command.Body.Lookup("update")))
}

func (v *vetter) bulkWrite() error {
	return cmp.Or(v.each("nsInfo", v.bulkNamespace), v.each("ops", v.bulkOperation))
}

func (v *vetter) bulkNamespace(entry bson.Raw) error {
	if err := onlyFields(entry, "nsInfo", []string{"ns"}); err != nil {
		return err
	}
	namespace, ok := entry.Lookup("ns").StringValueOK()
	if !ok {
		return mistyped("nsInfo.ns", "DATABASE.COLLECTION")
	}
	database, collection, _ := strings.Cut(namespace, ".")
	return v.writesNamespace(Namespace{database, collection})
}

func (v *vetter) bulkOperation(operation bson.Raw) error {
	first, err := operation.IndexErr(0)
	if err != nil || bulkFields[first.Key()] == nil {
		return mistyped("each of ops", "an insert, an update or a delete")
	}
	return v.statement(operation, bulkFields[first.Key()])
}

func (v *vetter) each(array string, check func(bson.Raw) error) error {
	documents, ok := v.command.Documents(array)
	if !ok {
		return mistyped(v.command.Name+"."+array, "an array of at most 100,000 documents")
	}
	for _, document := range documents {
		if err := check(document); err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) statement(statement bson.Raw, fields []string) error {
	if err := onlyFields(statement, v.command.Name, fields); err != nil {
		return err
	}
	v.noteInsert(statement)
	for key, value := range protocol.Fields(statement) {
		err := harmless(value, string(key) == "document")
		if err == nil && (string(key) == "u" || string(key) == "updateMods") {
			err = v.modification(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) noteInsert(statement bson.Raw) {
	upsert, _ := statement.Lookup("upsert").BooleanOK()
	v.inserts = v.inserts || upsert || !statement.Lookup("insert").IsZero()
}

// modification vets the stages of an update that is a pipeline.
func (v *vetter) modification(update bson.RawValue) error {
	if update.Type != bson.TypeArray {
		return nil
	}
	return v.pipeline(update)
}
