package operation

import (
	"bytes"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// MongoDB's own limits.
const (
	maxDatabaseBytes  = 63
	maxNamespaceBytes = 255
	maxStages         = 1000
)

// checkNamespace matters beyond a clear message: a dot in the database would
// let "database.collection" name a place that the write policy never saw.
func checkNamespace(database, collection string) *flaw {
	if flaw := checkName(database, `/\. "$`, maxDatabaseBytes); flaw != nil {
		return flaw.in("database")
	}
	if strings.HasPrefix(collection, ".") {
		return invalid("must not start with a dot").in("collection")
	}
	return checkName(collection, "$", maxNamespaceBytes-len(database)-len(".")).in("collection")
}

func checkName(name, forbidden string, limit int) *flaw {
	switch {
	case name == "":
		return invalid("is required")
	case len(name) > limit:
		return invalid("must be at most %d bytes, not %d", limit, len(name))
	case !utf8.ValidString(name):
		return invalid("must be UTF-8")
	}
	for _, character := range name {
		if unicode.IsControl(character) || strings.ContainsRune(forbidden, character) {
			return invalid("must not contain %q", character)
		}
	}
	return nil
}

// checkOperators refuses what MongoDB would take for a replacement, and so would
// wipe the document, or for its internal diff format.
func checkOperators(update bson.Raw) *flaw {
	const rule = `must consist of update operators, such as {"$set": {...}}`
	if len(update) == emptyDocumentBytes {
		return invalid(rule + ", but is empty")
	}
	for key, value := range fields(update) {
		switch string(key) {
		case "$set", "$unset", "$inc", "$mul", "$min", "$max", "$rename", "$setOnInsert", "$currentDate",
			"$push", "$addToSet", "$pop", "$pull", "$pullAll", "$bit":
			if value.Type != bson.TypeEmbeddedDocument {
				return invalid("must give %s a document of fields, not a value of type %s", string(key), value.Type)
			}
		default:
			return invalid(rule+", but has %s", quote(key))
		}
	}
	return nil
}

// checkReplacement refuses what MongoDB would take for update operators.
func checkReplacement(replacement bson.Raw) *flaw {
	for key := range fields(replacement) {
		if bytes.HasPrefix(key, []byte("$")) {
			return invalid("must be a plain document, but has the operator %s; use an update for that", quote(key))
		}
	}
	return checkID(replacement)
}

func checkStage(stage bson.Raw) *flaw {
	count := 0
	for key := range fields(stage) {
		switch string(key) {
		case "$set", "$addFields", "$unset", "$project", "$replaceWith", "$replaceRoot":
			count++
		default:
			return invalid("must be a $set, $addFields, $unset, $project, $replaceWith or $replaceRoot stage, not %s", quote(key))
		}
	}
	if count != 1 {
		return invalid("must be one stage, not %d", count)
	}
	return nil
}

func checkID(document bson.Raw) *flaw {
	id, _ := findID(document)
	if id.Type == bson.TypeArray || id.Type == bson.TypeRegex || id.Type == bson.TypeUndefined {
		return invalid("must not have an _id of type %s", id.Type)
	}
	return nil
}

func findID(document bson.Raw) (id bson.RawValue, found bool) {
	for key, value := range fields(document) {
		if string(key) == "_id" {
			return value, true
		}
	}
	return bson.RawValue{}, false
}

// fields walks the top level of a vetted document.
func fields(document bson.Raw) iter.Seq2[[]byte, bson.RawValue] {
	return func(yield func([]byte, bson.RawValue) bool) {
		for rest := elementsOf(document); len(rest) > 0; {
			key, value, size := firstElement(rest)
			if size < 0 || !yield(key, value) {
				return
			}
			rest = rest[size:]
		}
	}
}
