package plain

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// maxEstimateMilliseconds is as long as a filter may take inside a group.
const maxEstimateMilliseconds = 200

// estimate is how many documents an updateMany or deleteMany matches, or more than a step
// takes. It is only a hint: if the read fails, the statement will tell why.
func (c *command) estimate(ctx context.Context, s *store.Statement) int {
	counted, err := c.readAll(ctx, namespaceOf(s), append(matching(s, bson.M{"$limit": maxStepDocuments + 1}, bson.M{"$count": "n"}),
		protocol.Set("maxTimeMS", maxEstimateMilliseconds))...)
	switch {
	case codeOf(err) == maxTimeExpired.Number:
		return maxStepDocuments + 1
	case len(counted) == 0:
		return 1
	default:
		return int(integer(counted[0], "n"))
	}
}

// matching is an aggregate that passes a statement's documents through more stages.
func matching(s *store.Statement, stages ...any) []protocol.Change {
	return []protocol.Change{
		protocol.Set("aggregate", s.Collection), protocol.Set("pipeline", append(bson.A{bson.M{"$match": s.Filter}}, stages...)), cursorOption(),
		protocol.Set("collation", s.Options.Lookup("collation")), protocol.Set("hint", s.Options.Lookup("hint")), protocol.Set("let", s.Settings.Lookup("let")),
	}
}

// parts is an updateMany or deleteMany that runs as one step for each part of its documents.
// The command is not retryable, so no other copy shares these steps.
type parts struct {
	*command
	statement store.Statement
	// byPattern names strings by regular expressions. Under a collation that is not the
	// _id index's own, only they can use that index.
	byPattern bool
	window    window
	total     store.Result
	// failed is the error that ended the statement.
	failed entry
}

// changeInParts returns the entry of the whole statement.
func (c *command) changeInParts(ctx context.Context, statement store.Statement) (entry, error) {
	p := &parts{command: c, statement: statement, window: maxStepDocuments}
	err := p.run(ctx)
	if codeOf(err) == protocol.StaleGeneration.Number {
		// A read may have been the first to know, and only a step can say what remains.
		_, _, ended := c.take(ctx, &step{})
		err = cmp.Or(ended, err)
	}
	if err != nil || p.failed != nil {
		return p.failed, err
	}
	return appendResult(nil, p.total), nil
}

func (p *parts) run(ctx context.Context) error {
	listing, err := p.listing(ctx)
	if err != nil {
		return err
	}
	for batch, err := range p.batches(ctx, namespaceOf(&p.statement), listing) {
		if err == nil {
			err = p.change(ctx, batch)
		}
		if err != nil || p.failed != nil {
			return err
		}
	}
	if p.total.Count > 0 {
		return nil
	}
	// Nothing matched, but the statement may be malformed, or have a document to insert.
	last := p.statement
	if !last.Upsert {
		last = p.restricted(nil)
	}
	return p.apply(ctx, last)
}

// listing is the aggregate that names the documents. It groups them by _id under the
// statement's collation, so no two names match one document: not if the scan meets it
// twice, not if shards repeat an _id, and not if the collation takes "A" for "a".
func (p *parts) listing(ctx context.Context) (bson.Raw, error) {
	s, target := &p.statement, namespaceOf(&p.statement)
	concern, err := p.readConcern(ctx, "local")
	if err != nil {
		return nil, err
	}
	indexes, err := p.indexes(ctx, target)
	if err != nil {
		return nil, err
	}
	locale, _ := s.Options.Lookup("collation", "locale").StringValueOK()
	p.byPattern = locale != "" && locale != "simple" && slices.ContainsFunc(indexes, func(index bson.Raw) bool {
		return index.Lookup("name").StringValue() == "_id_" && index.Lookup("collation").IsZero()
	})

	group := bson.M{"_id": "$_id"}
	if p.byPattern {
		group["spellings"] = bson.M{"$push": "$_id"}
	}
	stages := []any{bson.M{"$group": group}, bson.M{"$sort": bson.M{"_id": 1}}}
	if s.Kind == store.Update && slices.ContainsFunc(indexes, func(index bson.Raw) bool { return truthy(index.Lookup("unique")) }) {
		// Whether an update repeats a unique key depends on its order. Numbering the
		// documents by a field that none has keeps the order of the filter and its hint.
		group["place"] = bson.M{"$min": "$place"}
		number := bson.M{"sortBy": bson.M{"none": 1}, "output": bson.M{"place": bson.M{"$documentNumber": bson.M{}}}}
		stages = []any{bson.M{"$project": bson.M{"_id": 1}}, bson.M{"$setWindowFields": number}, bson.M{"$group": group}, bson.M{"$sort": bson.M{"place": 1}}}
	}
	return protocol.Document(append(matching(s, stages...), concern, protocol.Set("allowDiskUse", true))...), nil
}

// change applies the statement to the named documents, a part at a time.
func (p *parts) change(ctx context.Context, names []bson.Raw) error {
	for len(names) > 0 && p.failed == nil {
		part := p.leading(names)
		entries, failed, err := p.take(ctx, stepOf(p.restricted(part), len(part)))
		switch {
		case err != nil:
			return err
		case failed == nil:
			p.add(entries)
			p.window.grow()
		case failed.tooMuch() && len(part) > 1:
			p.window.shrink(len(part))
			continue
		default:
			if err := p.changeEach(ctx, part); err != nil {
				return err
			}
		}
		names = names[len(part):]
	}
	return nil
}

func (p *parts) leading(names []bson.Raw) []bson.Raw {
	size := 0
	for i, name := range names {
		size += len(name)
		if i == int(p.window) || i > 0 && size > maxStepBytes {
			return names[:i]
		}
	}
	return names
}

// changeEach gives each document a statement of its own. A part runs in the order of _id,
// so its error may not be one that the user's order meets.
func (p *parts) changeEach(ctx context.Context, names []bson.Raw) error {
	statements := make([]store.Statement, len(names))
	for i := range names {
		statements[i] = p.restricted(names[i : i+1])
	}
	return p.apply(ctx, statements...)
}

func (p *parts) apply(ctx context.Context, statements ...store.Statement) error {
	entries, err := p.execute(ctx, list{statements: statements, ordered: true, whole: true})
	p.add(entries)
	return err
}

func (p *parts) add(entries []entry) {
	p.failed = firstFailure(entries)
	for _, e := range entries {
		result := e.result()
		p.total.Count += result.Count
		p.total.Modified += result.Modified
		p.total.UpsertedID = result.UpsertedID
	}
}

// restricted is the statement for the named documents, as far as they still match its filter.
func (p *parts) restricted(names []bson.Raw) store.Statement {
	ids := bson.A{}
	for _, name := range names {
		ids = append(ids, p.ids(name)...)
	}
	s := p.statement
	s.Upsert = false
	s.Filter = protocol.Document(protocol.Set("$and", bson.A{s.Filter, bson.M{"_id": bson.M{"$in": ids}}}))
	// Without a hint each part could scan all that the filter matches. A text search takes none.
	if !searchesText(s.Filter) {
		s.Options = protocol.Rewrite(s.Options, protocol.Set("hint", bson.M{"_id": 1}))
	}
	return s
}

// ids are what $in needs to match the documents of one name.
func (p *parts) ids(name bson.Raw) bson.A {
	// A pattern has at most 32 KiB, and quoting can multiply a string's length by four.
	const maxPatternText = 4 << 10
	id := name.Lookup("_id")
	if !p.byPattern {
		return bson.A{id}
	}
	var patterns bson.A
	for _, spelling := range protocol.Fields(name.Lookup("spellings").Value) {
		text, ok := spelling.StringValueOK()
		if !ok || len(text) > maxPatternText {
			return bson.A{id}
		}
		patterns = append(patterns, bson.Regex{Pattern: "^" + strings.ReplaceAll(regexp.QuoteMeta(text), "\x00", `\x00`) + `\z`})
	}
	return patterns
}

func searchesText(filter bson.Raw) bool {
	for key, value := range protocol.Fields(filter) {
		nested := value.Type == bson.TypeEmbeddedDocument || value.Type == bson.TypeArray
		if string(key) == "$text" || nested && searchesText(value.Value) {
			return true
		}
	}
	return false
}
