package plain

import (
	"cmp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// manyInserts is from where an insert command of its own is faster than a share in the group's bulkWrite.
const manyInserts = 16

// list is the statements of a command.
type list struct {
	statements []store.Statement
	// ordered stops at the first statement that fails.
	ordered bool
	// whole says that the statements are parts already, and are not to be split.
	whole bool
}

// The types that MongoDB's parser takes for each field. It fails a command for one wrong
// type before it applies anything, which steps could not do.
var (
	document   = []bson.Type{bson.TypeEmbeddedDocument}
	boolean    = []bson.Type{bson.TypeBoolean}
	change     = []bson.Type{bson.TypeEmbeddedDocument, bson.TypeArray}
	number     = []bson.Type{bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128}
	truth      = slices.Concat(boolean, number)
	fieldTypes = map[string][]bson.Type{
		"ordered": boolean, "errorsOnly": boolean, "multi": boolean, "upsert": boolean,
		"bypassDocumentValidation": truth, "bypassEmptyTsReplacement": boolean,
		"q": document, "filter": document, "document": document, "let": document, "c": document, "constants": document,
		"collation": document, "sort": document, "cursor": document, "u": change, "updateMods": change,
		"arrayFilters": {bson.TypeArray}, "hint": {bson.TypeEmbeddedDocument, bson.TypeString}, "limit": number,
	}
)

// parse reads any command but an aggregate.
func parse(command protocol.Command) (list, error) {
	if command.Name == "findAndModify" {
		return list{statements: []store.Statement{findAndModify(command)}, ordered: true}, nil
	}
	if err := checkFields(command.Name, command.Body); err != nil {
		return list{}, err
	}
	array := map[string]string{"insert": "documents", "update": "updates", "delete": "deletes", "bulkWrite": "ops"}[command.Name]
	items, _ := command.Documents(array)
	if len(items) == 0 {
		return list{}, protocol.Errorf(invalidLength, "Write batch sizes must be between 1 and %d. Got 0 operations.", protocol.MaxBatch)
	}
	p := newParser(command, len(items))
	ordered, given := command.Body.Lookup("ordered").BooleanOK()
	parsed := list{statements: make([]store.Statement, len(items)), ordered: ordered || !given}
	for i, item := range items {
		var err error
		parsed.statements[i], err = p.statement(item)
		if err != nil {
			return list{}, err
		}
	}
	return parsed, nil
}

// findAndModify leaves its fields for MongoDB to judge, since it is one statement.
func findAndModify(command protocol.Command) store.Statement {
	return store.Statement{
		Kind: store.FindAndModify, Database: command.Database, Collection: command.Body.Index(0).Value().StringValue(),
		Settings: orEmpty(pick(command.Body, "query", "sort", "remove", "update", "new", "fields", "upsert", "collation",
			"arrayFilters", "hint", "let", "bypassDocumentValidation", "bypassEmptyTsReplacement")),
	}
}

// parser holds what a command's statements share.
type parser struct {
	name       string
	namespaces []namespace
	// These are the command's settings that each kind of statement takes.
	insert, update, delete bson.Raw
}

type namespace struct{ database, collection string }

func (n namespace) String() string { return n.database + "." + n.collection }

func namespaceOf(s *store.Statement) namespace { return namespace{s.Database, s.Collection} }

func newParser(command protocol.Command, statements int) parser {
	body := command.Body
	// Tools spell out the default, which would cost their statements a command each.
	if bypass, given := body.Lookup("bypassDocumentValidation").BooleanOK(); given && !bypass {
		body = protocol.Rewrite(body, protocol.Drop("bypassDocumentValidation"))
	}
	p := parser{
		name:   command.Name,
		insert: pick(body, "bypassDocumentValidation", "bypassEmptyTsReplacement"),
		update: pick(body, "bypassDocumentValidation", "bypassEmptyTsReplacement", "let"),
		delete: pick(body, "let"),
	}
	if command.Name != "bulkWrite" {
		p.namespaces = []namespace{{command.Database, body.Index(0).Value().StringValue()}}
		if statements >= manyInserts {
			p.insert = orEmpty(p.insert)
		}
		return p
	}
	named, _ := command.Documents("nsInfo")
	for _, info := range named {
		database, collection, _ := strings.Cut(info.Lookup("ns").StringValue(), ".")
		p.namespaces = append(p.namespaces, namespace{database, collection})
	}
	return p
}

func (p parser) statement(item bson.Raw) (store.Statement, error) {
	switch p.name {
	case "insert":
		return p.insertion(p.namespaces[0], item), nil
	case "update":
		return p.modification(p.namespaces[0], item, "q", "u", "c")
	case "delete":
		s, err := p.deletion(p.namespaces[0], item, "q")
		if err := cmp.Or(err, checkFields(p.name, item, "limit")); err != nil {
			return s, err
		}
		limit, _ := item.Lookup("limit").AsFloat64OK()
		if limit != 0 && limit != 1 {
			return s, protocol.Errorf(protocol.FailedToParse, "The limit field in delete objects must be 0 or 1. Got %v", limit)
		}
		s.Many = limit == 0
		return s, nil
	default:
		return p.bulkOperation(item)
	}
}

func (p parser) bulkOperation(item bson.Raw) (store.Statement, error) {
	first := item.Index(0)
	index, ok := first.Value().AsInt64OK()
	if !ok || index < 0 || index >= int64(len(p.namespaces)) {
		return store.Statement{}, protocol.Errorf(protocol.BadValue, "BulkWrite ops entry has an invalid nsInfo index.")
	}
	target := p.namespaces[index]
	switch first.Key() {
	case "insert":
		return p.insertion(target, item.Lookup("document").Value), checkFields(p.name, item, "document")
	case "update":
		return p.modification(target, item, "filter", "updateMods", "constants")
	default:
		return p.deletion(target, item, "filter")
	}
}

func (p parser) insertion(target namespace, inserted bson.Raw) store.Statement {
	return store.Statement{Kind: store.Insert, Database: target.database, Collection: target.collection, Document: inserted, Settings: p.insert}
}

// modification takes the names that the command has for three of an update's fields.
func (p parser) modification(target namespace, item bson.Raw, filter, update, constants string) (store.Statement, error) {
	changes := item.Lookup(update)
	s := store.Statement{
		Kind: store.Update, Database: target.database, Collection: target.collection, Settings: p.update,
		Filter: item.Lookup(filter).Value, Document: changes.Value, Pipeline: changes.Type == bson.TypeArray,
		Many: isSet(item, "multi"), Upsert: isSet(item, "upsert"), Options: pick(item, "collation", "hint", "arrayFilters", "sort"),
	}
	if given := item.Lookup(constants); !given.IsZero() {
		s.Options = protocol.Rewrite(s.Options, protocol.Set("c", given))
	}
	return s, checkFields(p.name, item, filter, update)
}

func (p parser) deletion(target namespace, item bson.Raw, filter string) (store.Statement, error) {
	return store.Statement{
		Kind: store.Delete, Database: target.database, Collection: target.collection, Settings: p.delete,
		Filter: item.Lookup(filter).Value, Many: isSet(item, "multi"), Options: pick(item, "collation", "hint"),
	}, checkFields(p.name, item, filter)
}

// checkFields checks the types of a document's fields, and that it has the required ones.
func checkFields(owner string, fields bson.Raw, required ...string) error {
	for key, value := range protocol.Fields(fields) {
		types := fieldTypes[string(key)]
		sound := types == nil || slices.Contains(types, value.Type)
		if string(key) == "arrayFilters" {
			_, sound = protocol.Documents(value)
		}
		// MongoDB takes null for a field that is left out.
		if !sound && value.Type != bson.TypeNull {
			return protocol.Errorf(protocol.TypeMismatch, "BSON field '%s.%s' is the wrong type '%s', expected types %v", owner, key, value.Type, types)
		}
	}
	for _, name := range required {
		if value := fields.Lookup(name); value.IsZero() || value.Type == bson.TypeNull {
			return protocol.Errorf(missingField, "BSON field '%s.%s' is missing but a required field", owner, name)
		}
	}
	return nil
}

// pick copies those of the fields that a document has. It returns nil if it has none.
func pick(from bson.Raw, names ...string) bson.Raw {
	var picked []protocol.Change
	for key, value := range protocol.Fields(from) {
		if index := slices.Index(names, string(key)); index >= 0 {
			picked = append(picked, protocol.Set(names[index], value))
		}
	}
	if picked == nil {
		return nil
	}
	return protocol.Document(picked...)
}

func orEmpty(fields bson.Raw) bson.Raw {
	if fields == nil {
		return protocol.Document()
	}
	return fields
}

func isSet(fields bson.Raw, name string) bool {
	set, _ := fields.Lookup(name).BooleanOK()
	return set
}

func integer(fields bson.Raw, path ...string) int64 {
	value, _ := fields.Lookup(path...).AsInt64OK()
	return value
}
