package operation

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// An entry is one operation as an operations file spells it.
type entry struct {
	collection                      string
	insert, filter, update, replace json.RawMessage
	delete, upsert, many            bool
	expectMatched                   *int64
}

// readEntry translates valid JSON into an operation, which is yet to be vetted.
func readEntry(text []byte) (*leasedv1.Operation, *flaw) {
	var compact bytes.Buffer
	if json.Compact(&compact, text) != nil || text[0] != '{' {
		return nil, invalid(`must be objects, such as {"collection": "bank.payments", "insert": {...}}`).in("operations")
	}
	var entry entry
	var seen []string
	for member := range members(compact.Bytes()) {
		if slices.Contains(seen, member.key) {
			return nil, invalid("must be given only once").in(member.key)
		}
		if flaw := entry.set(member.key, member.value); flaw != nil {
			return nil, flaw
		}
		seen = append(seen, member.key)
	}
	if flaw := entry.check(); flaw != nil {
		return nil, flaw
	}
	return entry.operation(), nil
}

// set is stricter than decoding into a struct, which ignores the case of keys
// and takes null for anything.
func (e *entry) set(key string, value json.RawMessage) *flaw {
	decode := func(target any, kind string) *flaw {
		if string(value) == "null" || json.Unmarshal(value, target) != nil {
			return invalid("must be %s, not %s", kind, quote([]byte(value))).in(key)
		}
		return nil
	}
	switch key {
	case "collection":
		if flaw := screen(value); flaw != nil {
			return flaw.in(key)
		}
		return decode(&e.collection, "a string")
	case "insert":
		e.insert = value
	case "filter":
		e.filter = value
	case "update":
		e.update = value
	case "replace":
		e.replace = value
	case "delete":
		return decode(&e.delete, "true or false")
	case "upsert":
		return decode(&e.upsert, "true or false")
	case "many":
		return decode(&e.many, "true or false")
	case "expect_matched":
		return decode(&e.expectMatched, "a whole number")
	default:
		return invalid("is not one of collection, insert, filter, update, replace, delete, upsert, many and expect_matched").in(quote(key))
	}
	return nil
}

// check refuses the keys that the operation's message would have no place for.
func (e *entry) check() *flaw {
	kinds := 0
	for _, given := range []bool{e.insert != nil, e.update != nil, e.replace != nil, e.delete} {
		if given {
			kinds++
		}
	}
	switch {
	case !strings.Contains(e.collection, "."):
		return invalid("must be DATABASE.COLLECTION, not %s", quote(e.collection)).in("collection")
	case kinds != 1:
		return invalid(`must each have exactly one of insert, update, replace and "delete": true`).in("operations")
	case e.filter != nil && e.insert != nil:
		return invalid("does not apply to an insert").in("filter")
	case e.upsert && e.update == nil && e.replace == nil:
		return invalid("applies only to update and replace").in("upsert")
	case e.many && e.update == nil && !e.delete:
		return invalid("applies only to update and delete").in("many")
	}
	return nil
}

func (e *entry) operation() *leasedv1.Operation {
	operation := &leasedv1.Operation{ExpectMatched: e.expectMatched}
	operation.Database, operation.Collection, _ = strings.Cut(e.collection, ".")
	var filter *leasedv1.Document
	if e.filter != nil {
		filter = jsonDocument(string(e.filter))
	}
	switch {
	case e.insert != nil:
		operation.Kind = &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: jsonDocument(string(e.insert))}}
	case e.replace != nil:
		replace := &leasedv1.Replace{Filter: filter, Replacement: jsonDocument(string(e.replace)), Upsert: e.upsert}
		operation.Kind = &leasedv1.Operation_Replace{Replace: replace}
	case e.delete:
		operation.Kind = &leasedv1.Operation_Delete{Delete: &leasedv1.Delete{Filter: filter, Many: e.many}}
	default:
		update := &leasedv1.Update{Filter: filter, Many: e.many, Upsert: e.upsert}
		if e.update[0] == '[' {
			for stage := range members(e.update) {
				update.Pipeline = append(update.Pipeline, jsonDocument(string(stage.value)))
			}
		} else {
			update.Update = jsonDocument(string(e.update))
		}
		operation.Kind = &leasedv1.Operation_Update{Update: update}
	}
	return operation
}

// inEntry renames a flaw's field from the request's spelling to the file's.
func inEntry(flaw *flaw) *flaw {
	if flaw == nil {
		return nil
	}
	switch kind, part, _ := strings.Cut(flaw.field, "."); {
	case kind == "database":
		flaw.field = "collection's database"
	case part == "filter":
		flaw.field = part
	case strings.HasPrefix(part, "pipeline"):
		flaw.field = kind + strings.TrimPrefix(part, "pipeline")
	default:
		flaw.field = kind
	}
	return flaw
}

// A member is a value in a JSON object or, with no key, in an array.
type member struct {
	key    string
	value  json.RawMessage
	offset int
}

// members walks an object or array that is known to be valid JSON.
func members(text []byte) iter.Seq[member] {
	return func(yield func(member) bool) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		opening, _ := decoder.Token()
		for decoder.More() {
			var next member
			if opening == json.Delim('{') {
				key, _ := decoder.Token()
				next.key, _ = key.(string)
			}
			if decoder.Decode(&next.value) != nil {
				return
			}
			next.offset = int(decoder.InputOffset()) - len(next.value)
			if !yield(next) {
				return
			}
		}
	}
}
