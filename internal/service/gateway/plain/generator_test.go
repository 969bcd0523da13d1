package plain_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// generator makes random write commands in Extended JSON, with @ for the collection.
// Few ids and keys make them collide, and some of the statements cannot succeed.
type generator struct {
	*rand.Rand
	// sharded keeps to commands whose effect does not depend on which shard answers first.
	sharded bool
	// bulkWrite says that the server has that command, and sort in an update.
	bulkWrite bool
}

// generated is a command, and which of its statements may change many documents.
type generated struct {
	text string
	many []bool
}

func (g generator) one(choices ...string) string { return choices[g.IntN(len(choices))] }

// sometimes returns one of the texts once in so many times, and otherwise nothing.
func (g generator) sometimes(times int, texts ...string) string {
	if g.IntN(times) > 0 {
		return ""
	}
	return g.one(texts...)
}

func (g generator) id() string {
	if g.IntN(4) > 0 {
		return fmt.Sprint(g.IntN(24))
	}
	return g.one(`"a"`, `"A"`, `"b"`, `3.0`, `2.5`, `{"$numberLong": "4"}`, `{"x": 1}`, `null`, `{"$date": "2020-01-01T00:00:00Z"}`)
}

func (g generator) fields() string {
	return fmt.Sprintf(`"k": %d, "n": %s, "s": %s, "list": [%d, 2]`, g.IntN(40), g.one("0", "1", "2", "3", "1", "2", "-1", `"text"`), g.one(`"x"`, `"X"`, `"y"`), g.IntN(3))
}

func (g generator) document() string {
	if g.IntN(40) == 0 {
		return `{"_id": [1]}`
	}
	return `{"_id": ` + g.id() + `, ` + g.fields() + `}`
}

// filter names an _id if the statement could otherwise choose differently each time.
func (g generator) filter(byID bool) string {
	if byID || g.IntN(2) == 0 {
		return `{"_id": ` + g.id() + g.sometimes(6, `, "list": 2`) + `}`
	}
	return g.one(`{}`, `{"n": 1}`, `{"n": {"$gt": 1}}`, `{"s": "x"}`, `{"list": 1}`, `{"$expr": {"$eq": ["$n", "$$given"]}}`, `{"n": {"$bad": 1}}`)
}

// change returns an update, and the options that it needs.
func (g generator) change(constants string) (update, options string) {
	switch g.IntN(12) {
	case 0:
		return `{` + g.fields() + `}`, ""
	case 1:
		return `{"$inc": {"list.$[item]": 1}}`, `, "arrayFilters": [{"item": {"$lt": 2}}]`
	case 2:
		return `[{"$set": {"copy": "$$given"}}]`, ""
	case 3:
		if constants != "" {
			return `[{"$set": {"copy": "$$fixed"}}]`, `, "` + constants + `": {"fixed": 5}`
		}
		return `[{"$unset": "copy"}]`, ""
	case 4:
		return g.one(`{"$set": {"_id": 99}}`, `{"$bad": {"n": 1}}`, `{"$set": {"n.deep": 1}}`, `{"$set": {"n": 1}, "$inc": {"n": 1}}`, `{"$set": {"list.$": 1}}`), ""
	case 5:
		return fmt.Sprintf(`{"$set": {"k": %d}}`, g.IntN(40)), ""
	default:
		return g.one(`{"$inc": {"n": 1}}`, `{"$inc": {"n": -1}}`, `{"$set": {"s": "x"}}`, `{"$addToSet": {"list": 1}}`, `{"$setOnInsert": {"n": 7}}`), ""
	}
}

// selection is the options that say how a filter matches.
func (g generator) selection() string {
	if g.sharded {
		return g.sometimes(12, `, "hint": "_id_"`)
	}
	return g.sometimes(6, `, "collation": {"locale": "en", "strength": 2}`, `, "hint": {"_id": 1}`, `, "hint": "_id_"`, `, "hint": "missing"`, `, "collation": {"locale": "nowhere"}`)
}

// update takes the names that its command has for three fields.
func (g generator) update(many bool, filter, update, constants string) string {
	upsert := g.IntN(4) == 0
	change, options := g.change(constants)
	if g.bulkWrite && !many && !g.sharded {
		options += g.sometimes(8, `, "sort": {"_id": -1}`)
	}
	return fmt.Sprintf(`"%s": %s, "%s": %s, "multi": %t, "upsert": %t%s%s`,
		filter, g.filter(upsert || g.sharded && !many), update, change, many, upsert, options, g.selection())
}

func (g generator) command() generated {
	kind := g.one("insert", "insert", "update", "update", "delete", "findAndModify", "bulkWrite")
	let := g.one(`, "let": {"given": 1}`, "")
	bypass := g.sometimes(6, `, "bypassDocumentValidation": true`, `, "bypassDocumentValidation": false`)
	if kind == "findAndModify" || kind == "bulkWrite" && !g.bulkWrite {
		return generated{text: g.findAndModify(let + bypass)}
	}

	ordered := g.IntN(2) == 0
	size := 1 + g.IntN(5)
	if kind == "insert" && g.IntN(3) == 0 {
		size = 20
	}
	made := generated{many: make([]bool, size)}
	statements := make([]string, size)
	for i := range statements {
		made.many[i] = kind != "insert" && g.IntN(5) == 0 && (ordered || !g.sharded)
		statements[i] = g.statement(kind, made.many[i])
	}
	rest := fmt.Sprintf(`[%s], "ordered": %t`, strings.Join(statements, ", "), ordered)
	switch kind {
	case "insert":
		made.text = `{"insert": "@", "documents": ` + rest + bypass + `}`
	case "update":
		made.text = `{"update": "@", "updates": ` + rest + let + bypass + `}`
	case "delete":
		made.text = `{"delete": "@", "deletes": ` + rest + let + `}`
	default:
		made.text = `{"bulkWrite": 1, "nsInfo": [{"ns": "DATABASE.@"}], "ops": ` + rest + let + bypass + g.sometimes(3, `, "errorsOnly": true`) + `}`
	}
	return made
}

func (g generator) statement(command string, many bool) string {
	filter := g.filter(g.sharded && !many)
	switch command {
	case "insert":
		return g.document()
	case "update":
		return `{` + g.update(many, "q", "u", "c") + `}`
	case "delete":
		return fmt.Sprintf(`{"q": %s, "limit": %d%s}`, filter, map[bool]int{false: 1}[many], g.selection())
	}
	switch g.IntN(4) {
	case 0:
		return fmt.Sprintf(`{"delete": 0, "filter": %s, "multi": %t%s}`, filter, many, g.selection())
	case 1:
		return `{"update": 0, ` + g.update(many, "filter", "updateMods", "constants") + `}`
	default:
		return `{"insert": 0, "document": ` + g.document() + `}`
	}
}

func (g generator) findAndModify(settings string) string {
	upsert := g.IntN(3) == 0
	change, options := g.change("")
	action := fmt.Sprintf(`"update": %s, "upsert": %t, "new": %s%s`, change, upsert, g.one("true", "false"), options)
	if g.IntN(4) == 0 {
		action = `"remove": true` + g.sometimes(8, `, "new": true`)
	}
	return `{"findAndModify": "@", "query": ` + g.filter(upsert || g.sharded) + `, ` + action + settings + g.selection() +
		g.sometimes(2, `, "sort": {"k": -1, "_id": 1}`) + g.sometimes(3, `, "fields": {"n": 1}`) + `}`
}
