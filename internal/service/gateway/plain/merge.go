package plain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// MongoDB's errors for $merge.
var (
	noMatchingDocument = protocol.Code{Number: 13113, Name: "MergeStageNoMatchingDocument"}
	badMergeValue      = protocol.Code{Number: 51132, Name: "Location51132"}
	arrayMergeValue    = protocol.Code{Number: 51185, Name: "Location51185"}
	badMergeModes      = protocol.Code{Number: 51189, Name: "Location51189"}
	noUniqueIndex      = protocol.Code{Number: 51183, Name: "Location51183"}
	badMergeFields     = protocol.Code{Number: 51186, Name: "Location51186"}
)

// mergeStage is a $merge, which the gateway carries out as one statement for each document.
type mergeStage struct {
	target namespace
	// on is nil for the default.
	on                          []string
	whenMatched, whenNotMatched string
	options, settings           bson.Raw
}

// merge runs an aggregate that ends in $merge. It is never retryable.
func (c *command) merge(ctx context.Context) ([]protocol.Change, error) {
	body := c.Command.Body
	stages, _ := protocol.Documents(body.Lookup("pipeline"))
	last := len(stages) - 1
	stage, err := parseMerge(c.Command, stages[last].Index(0).Value())
	if err != nil {
		return nil, err
	}
	// Without a snapshot, a merge into its own source could read what it has written.
	concern, err := c.readConcern(ctx, "snapshot")
	if err != nil {
		return nil, err
	}
	if err := c.checkOn(ctx, &stage); err != nil {
		return nil, err
	}

	source := namespace{c.Command.Database, "$cmd.aggregate"}
	if collection, named := body.Lookup("aggregate").StringValueOK(); named {
		source.collection = collection
	}
	input := protocol.Rewrite(pick(body, "aggregate", "allowDiskUse", "collation", "hint", "let"),
		protocol.Set("pipeline", array(stages[:last])), cursorOption(), concern)
	for batch, err := range c.batches(ctx, source, input) {
		if err == nil {
			err = c.mergeBatch(ctx, &stage, batch)
		}
		if err != nil {
			return nil, err
		}
	}
	return []protocol.Change{closedCursor(source.String(), nil)}, nil
}

func parseMerge(command protocol.Command, arguments bson.RawValue) (mergeStage, error) {
	stage := mergeStage{
		target:  namespace{database: command.Database},
		options: pick(command.Body, "collation"), settings: pick(command.Body, "bypassDocumentValidation"),
	}
	into := arguments
	fields, detailed := arguments.DocumentOK()
	if detailed {
		into = fields.Lookup("into")
	}
	if qualified, ok := into.DocumentOK(); ok {
		database, _ := qualified.Lookup("db").StringValueOK()
		stage.target.database = cmp.Or(database, command.Database)
		into = qualified.Lookup("coll")
	}
	stage.target.collection = into.StringValue()

	var sound bool
	stage.on, sound = fieldNames(fields.Lookup("on"))
	if !sound {
		return stage, protocol.Errorf(badMergeFields, "$merge 'on' must be a field name, or an array of one or more different field names")
	}
	var err error
	stage.whenMatched, err = mode(fields, "whenMatched", "merge", "replace", "keepExisting", "fail")
	if err != nil {
		return stage, err
	}
	stage.whenNotMatched, err = mode(fields, "whenNotMatched", "insert", "discard", "fail")
	if err == nil && stage.whenNotMatched != "insert" && stage.whenMatched != "merge" && stage.whenMatched != "replace" {
		err = protocol.Errorf(badMergeModes, "Combination of $merge modes 'whenMatched: %s' and 'whenNotMatched: %s' is not supported", stage.whenMatched, stage.whenNotMatched)
	}
	return stage, err
}

func fieldNames(on bson.RawValue) (names []string, sound bool) {
	if name, ok := on.StringValueOK(); ok {
		return []string{name}, true
	}
	if on.Type != bson.TypeArray {
		return nil, on.IsZero()
	}
	// An index has at most 32 fields.
	const maxFields = 32
	for _, item := range protocol.Fields(on.Value) {
		name, ok := item.StringValueOK()
		if !ok || slices.Contains(names, name) || len(names) == maxFields {
			return nil, false
		}
		names = append(names, name)
	}
	return names, names != nil
}

// mode reads one of the stage's choices. The first is its default.
func mode(fields bson.Raw, name string, choices ...string) (string, error) {
	value := fields.Lookup(name)
	if value.IsZero() {
		return choices[0], nil
	}
	choice, _ := value.StringValueOK()
	if !slices.Contains(choices, choice) {
		return "", protocol.Errorf(protocol.BadValue, "$merge.%s must be one of %s", name, strings.Join(choices, ", "))
	}
	return choice, nil
}

// checkOn sees that the stage's fields name at most one document, and fills in their default.
func (c *command) checkOn(ctx context.Context, stage *mergeStage) error {
	if stage.on == nil || slices.Equal(stage.on, []string{"_id"}) {
		stage.on = []string{"_id"}
		idsRepeat, err := c.idsRepeat(ctx, stage.target)
		if err == nil && idsRepeat {
			err = protocol.Errorf(protocol.CommandNotSupported,
				"the leased gateway needs $merge into %s, which is not sharded by _id, to name the fields of a unique index in 'on'", stage.target)
		}
		return err
	}
	indexes, err := c.indexes(ctx, stage.target)
	if err == nil && !slices.ContainsFunc(indexes, stage.uniqueIn) {
		err = protocol.Errorf(noUniqueIndex, "Cannot find index to verify that join fields will be unique")
	}
	return err
}

func (m *mergeStage) uniqueIn(index bson.Raw) bool {
	fields := 0
	for field := range protocol.Fields(index.Lookup("key").Value) {
		if !slices.Contains(m.on, string(field)) {
			return false
		}
		fields++
	}
	// An index spells out every option of its collation, and a command only those that it changes.
	for option, value := range protocol.Fields(m.options.Lookup("collation").Value) {
		stored := index.Lookup("collation", string(option))
		text, _ := value.StringValueOK()
		wanted, _ := value.AsInt64OK()
		same := stored.Equal(value) || stored.IsZero() && text == "simple" || stored.IsNumber() && stored.AsInt64() == wanted
		if !same {
			return false
		}
	}
	return fields == len(m.on) && truthy(index.Lookup("unique")) && index.Lookup("partialFilterExpression").IsZero()
}

func (c *command) mergeBatch(ctx context.Context, stage *mergeStage, batch []bson.Raw) error {
	statements := make([]store.Statement, len(batch))
	for i, input := range batch {
		var err error
		statements[i], err = stage.statement(input)
		if err != nil {
			return err
		}
	}
	entries, err := c.execute(ctx, list{statements: statements, ordered: true})
	if err != nil {
		return err
	}
	if failed := firstFailure(entries); failed != nil {
		return &commandError{failed}
	}
	if stage.whenNotMatched == "fail" && slices.ContainsFunc(entries, func(e entry) bool { return e.result().Count == 0 }) {
		return protocol.Errorf(noMatchingDocument, "$merge could not find a matching document in the target collection for at least one document in the source collection")
	}
	return nil
}

func (m *mergeStage) statement(input bson.Raw) (store.Statement, error) {
	if slices.Contains(m.on, "_id") && input.Lookup("_id").IsZero() {
		input = protocol.Rewrite(input, protocol.Set("_id", bson.NewObjectID()))
	}
	equalities := make([]protocol.Change, len(m.on))
	for i, field := range m.on {
		value := input.Lookup(strings.Split(field, ".")...)
		if value.Type == bson.TypeArray {
			return store.Statement{}, protocol.Errorf(arrayMergeValue, "$merge write error: 'on' field '%s' is an array", field)
		}
		if value.IsZero() || value.Type == bson.TypeNull || value.Type == bson.TypeUndefined {
			return store.Statement{}, protocol.Errorf(badMergeValue, "$merge write error: 'on' field '%s' cannot be missing, null, undefined or an array", field)
		}
		// $eq keeps stored data from being read as an operator.
		equalities[i] = protocol.Set(field, protocol.Document(protocol.Set("$eq", value)))
	}

	s := store.Statement{Database: m.target.database, Collection: m.target.collection, Document: input, Settings: m.settings}
	switch m.whenMatched {
	case "fail":
		s.Kind = store.Insert
		s.Settings = orEmpty(s.Settings)
		return s, nil
	case "merge":
		s.Document = protocol.Document(protocol.Set("$set", input))
	case "keepExisting":
		s.Document = protocol.Document(protocol.Set("$setOnInsert", input))
	default:
		if first, err := input.IndexErr(0); err == nil && strings.HasPrefix(first.Key(), "$") {
			return s, protocol.Errorf(protocol.BadValue, "$merge cannot replace a document with one whose first field is %.100q", first.Key())
		}
	}
	s.Kind = store.Update
	s.Filter = protocol.Document(equalities...)
	s.Upsert = m.whenNotMatched == "insert"
	s.Options = m.options
	return s, nil
}
