package vet

import (
	"cmp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// plainStages name no collection and hold no pipeline.
var plainStages = []string{
	"$match", "$project", "$addFields", "$set", "$unset", "$group", "$sort", "$limit", "$skip", "$count", "$unwind",
	"$bucket", "$bucketAuto", "$densify", "$documents", "$fill", "$geoNear", "$redact", "$replaceRoot", "$replaceWith",
	"$sample", "$setWindowFields", "$sortByCount", "$changeStreamSplitLargeEvent",
	"$collStats", "$indexStats", "$planCacheStats", "$listSearchIndexes",
}

// The options of the other stages.
var (
	lookupOptions       = []string{"from", "as", "localField", "foreignField", "let", "pipeline"}
	unionOptions        = []string{"coll", "pipeline"}
	mergeOptions        = []string{"into", "on", "whenMatched", "whenNotMatched"}
	graphLookupOptions  = []string{"from", "as", "startWith", "connectFromField", "connectToField", "maxDepth", "depthField", "restrictSearchWithMatch"}
	changeStreamOptions = []string{"fullDocument", "fullDocumentBeforeChange", "resumeAfter", "startAfter", "startAtOperationTime", "showExpandedEvents"}
)

// stage is one step of a pipeline.
type stage struct {
	name      string
	arguments bson.RawValue
}

func stagesOf(pipeline bson.RawValue) ([]stage, error) {
	documents, ok := protocol.Documents(pipeline)
	if !ok {
		return nil, mistyped("a pipeline", "an array of stages")
	}
	stages := make([]stage, len(documents))
	for i, document := range documents {
		first, err := document.IndexErr(0)
		if _, beyond := document.IndexErr(1); err != nil || beyond == nil {
			return nil, mistyped("a stage", "a document with exactly one field")
		}
		stages[i] = stage{first.Key(), first.Value()}
	}
	return stages, nil
}

// aggregate takes off the stages that only the outermost pipeline may have, and vets the rest.
func (v *vetter) aggregate() error {
	stages, err := stagesOf(v.command.Body.Lookup("pipeline"))
	if err != nil {
		return err
	}
	if err := v.source(stages); err != nil {
		return err
	}
	switch last := len(stages) - 1; {
	case last < 0:
	case stages[0].name == "$changeStream":
		v.kind = ChangeStream
		_, err = optionsOf(stages[0], changeStreamOptions)
		stages = stages[1:]
	case stages[last].name == "$merge":
		v.kind = Write
		err = v.merge(stages[last])
		stages = stages[:last]
	}
	return cmp.Or(err, v.stages(stages))
}

// source vets what an aggregate reads: a collection, or the documents that it spells out.
func (v *vetter) source(stages []stage) error {
	switch {
	case !v.target().IsNumber():
		return v.readsTarget()
	case len(stages) > 0 && stages[0].name == "$documents":
		return v.openDatabase()
	default:
		return protocol.Errorf(protocol.CommandNotSupported,
			"the leased gateway refuses a change stream or an aggregate on a whole database, unless it starts with $documents: name a collection")
	}
}

func (v *vetter) pipeline(pipeline bson.RawValue) error {
	stages, err := stagesOf(pipeline)
	return cmp.Or(err, v.stages(stages))
}

func (v *vetter) stages(stages []stage) error {
	for _, stage := range stages {
		if err := v.stage(stage); err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) stage(stage stage) error {
	switch stage.name {
	case "$lookup":
		return v.join(stage, "from", lookupOptions)
	case "$graphLookup":
		return v.join(stage, "from", graphLookupOptions)
	case "$unionWith":
		if stage.arguments.Type == bson.TypeString {
			return v.reads(stage.name, stage.arguments)
		}
		return v.join(stage, "coll", unionOptions)
	case "$facet":
		return v.facet(stage.arguments)
	case "$search", "$searchMeta", "$vectorSearch":
		return search(stage)
	case "$merge", "$changeStream":
		return protocol.Errorf(protocol.CommandNotSupported,
			"the leased gateway refuses %s here: $changeStream must begin the outermost pipeline, $merge must end it, and it cannot have both", stage.name)
	}
	if !slices.Contains(plainStages, stage.name) {
		return refused("the stage", stage.name)
	}
	return nil
}

// join vets a stage that reads the collection in one of its options, through a pipeline if it has one.
func (v *vetter) join(stage stage, collectionOption string, options []string) error {
	arguments, err := optionsOf(stage, options)
	if err != nil {
		return err
	}
	if collection := arguments.Lookup(collectionOption); !collection.IsZero() {
		if err := v.reads(stage.name+"."+collectionOption, collection); err != nil {
			return err
		}
	}
	if pipeline := arguments.Lookup("pipeline"); !pipeline.IsZero() {
		return v.pipeline(pipeline)
	}
	return nil
}

// search refuses the options with which mongos hands a search to its shards, since they
// hold a pipeline or name a collection. All others are for the search engine, which adds new ones.
func search(stage stage) error {
	arguments, _ := stage.arguments.DocumentOK()
	for _, option := range []string{"mongotQuery", "mergingPipeline", "view"} {
		if !arguments.Lookup(option).IsZero() {
			return refused(stage.name+"'s option", option)
		}
	}
	return nil
}

func (v *vetter) facet(arguments bson.RawValue) error {
	facets, ok := arguments.DocumentOK()
	if !ok {
		return mistyped("$facet", "a document")
	}
	for _, pipeline := range protocol.Fields(facets) {
		if err := v.pipeline(pipeline); err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) merge(stage stage) error {
	if !v.command.Body.Lookup("explain").IsZero() {
		return protocol.Errorf(protocol.CommandNotSupported, "the leased gateway cannot explain $merge: explain the pipeline without it")
	}
	if stage.arguments.Type == bson.TypeString {
		return v.mergeTarget(stage.arguments)
	}
	arguments, err := optionsOf(stage, mergeOptions)
	if err != nil {
		return err
	}
	if action := arguments.Lookup("whenMatched"); !action.IsZero() && action.Type != bson.TypeString {
		return protocol.Errorf(protocol.CommandNotSupported,
			"the leased gateway refuses $merge with a pipeline in whenMatched: use replace, merge, keepExisting or fail")
	}
	return v.mergeTarget(arguments.Lookup("into"))
}

func (v *vetter) mergeTarget(into bson.RawValue) error {
	database := v.command.Database
	target, qualified := into.DocumentOK()
	if !qualified {
		return v.writes("$merge.into", database, into)
	}
	if err := onlyFields(target, "$merge.into", []string{"db", "coll"}); err != nil {
		return err
	}
	if named := target.Lookup("db"); !named.IsZero() {
		database, _ = named.StringValueOK()
	}
	return v.writes("$merge.into.coll", database, target.Lookup("coll"))
}

func optionsOf(stage stage, options []string) (bson.Raw, error) {
	arguments, ok := stage.arguments.DocumentOK()
	if !ok {
		return nil, mistyped(stage.name, "a document")
	}
	return arguments, onlyFields(arguments, stage.name, options)
}
