package vet

// Kind says how the gateway treats a command.
type Kind int

const (
	// Greeting is hello, ping or the like, which reads no collection and outlasts the tenure.
	Greeting Kind = iota + 1
	// Read reads documents, and must see every write of earlier tenures.
	Read
	// ChangeStream opens a change stream on a collection.
	ChangeStream
	// Describe reads about a collection or a command, and takes no read concern.
	Describe
	// Listing names collections or databases, so its reply must be filtered.
	Listing
	// GetMore continues a cursor.
	GetMore
	// KillCursors closes cursors.
	KillCursors
	// Sessions ends or refreshes sessions.
	Sessions
	// Write changes documents. An aggregate that ends in $merge is one.
	Write
	// Define creates a collection or an index.
	Define
	// Finish commits or aborts a transaction.
	Finish
)

// rule is one entry of the allow-list.
type rule struct {
	kind Kind
	// options are the fields that the command may have, besides its name and the common ones.
	options []string
	// sequences are the options that may travel beside the body.
	sequences []string
	// check looks at every collection that the command names. It is nil if it can name none.
	check func(*vetter) error
}

// commonOptions may come with any command.
var commonOptions = []string{
	"$db", "lsid", "$clusterTime", "$readPreference", "txnNumber", "autocommit", "startTransaction",
	"readConcern", "writeConcern", "maxTimeMS", "comment", "apiVersion", "apiStrict", "apiDeprecationErrors",
}

// explainedOptions are the common options that drivers leave in a command that they wrap in explain.
var explainedOptions = []string{"readConcern", "writeConcern", "maxTimeMS", "comment"}

// spellings maps the other names that MongoDB knows for a command.
var spellings = map[string]string{
	"buildinfo": "buildInfo", "findandmodify": "findAndModify", "collstats": "collStats", "dbstats": "dbStats",
}

var allowed = map[string]rule{
	"ping":             {kind: Greeting},
	"buildInfo":        {kind: Greeting},
	"connectionStatus": {kind: Greeting, options: []string{"showPrivileges"}},
	"whatsmyuri":       {kind: Greeting},

	"find": {kind: Read, check: (*vetter).readsTarget, options: []string{
		"filter", "sort", "projection", "hint", "skip", "limit", "batchSize", "singleBatch", "max", "min", "returnKey", "showRecordId",
		"tailable", "awaitData", "oplogReplay", "noCursorTimeout", "allowPartialResults", "collation", "allowDiskUse", "let",
	}},
	"count":    {kind: Read, check: (*vetter).readsTarget, options: []string{"query", "limit", "skip", "hint", "collation", "fields"}},
	"distinct": {kind: Read, check: (*vetter).readsTarget, options: []string{"key", "query", "hint", "collation"}},
	"aggregate": {kind: Read, check: (*vetter).aggregate, options: []string{
		"pipeline", "cursor", "explain", "allowDiskUse", "bypassDocumentValidation", "collation", "hint", "let",
	}},
	"getMore":     {kind: GetMore, options: []string{"collection", "batchSize"}},
	"killCursors": {kind: KillCursors, options: []string{"cursors"}},

	// Command vets what explain wraps.
	"explain":     {kind: Describe, options: []string{"verbosity"}},
	"listIndexes": {kind: Describe, check: (*vetter).readsTarget, options: []string{"cursor"}},
	"collStats":   {kind: Describe, check: (*vetter).readsTarget, options: []string{"scale"}},
	"dbStats":     {kind: Describe, check: (*vetter).readsDatabase, options: []string{"scale", "freeStorage"}},

	"listCollections": {kind: Listing, check: (*vetter).listCollections, options: []string{"filter", "nameOnly", "authorizedCollections", "cursor"}},
	"listDatabases":   {kind: Listing, check: (*vetter).listingFilter, options: []string{"filter", "nameOnly", "authorizedDatabases"}},

	"insert": {
		kind: Write, check: (*vetter).insert, sequences: []string{"documents"},
		options: []string{"documents", "ordered", "bypassDocumentValidation", "bypassEmptyTsReplacement"},
	},
	"update": {
		kind: Write, check: (*vetter).update, sequences: []string{"updates"},
		options: []string{"updates", "ordered", "bypassDocumentValidation", "bypassEmptyTsReplacement", "let"},
	},
	"delete": {kind: Write, check: (*vetter).delete, sequences: []string{"deletes"}, options: []string{"deletes", "ordered", "let"}},
	"findAndModify": {kind: Write, check: (*vetter).findAndModify, options: []string{
		"query", "sort", "remove", "update", "new", "fields", "upsert", "bypassDocumentValidation", "bypassEmptyTsReplacement",
		"collation", "arrayFilters", "hint", "let",
	}},
	"bulkWrite": {
		kind: Write, check: (*vetter).bulkWrite, sequences: []string{"ops", "nsInfo"},
		options: []string{"ops", "nsInfo", "ordered", "bypassDocumentValidation", "bypassEmptyTsReplacement", "let", "errorsOnly", "cursor"},
	},

	"create": {kind: Define, check: (*vetter).writesTarget, options: []string{
		"capped", "size", "max", "timeseries", "expireAfterSeconds", "clusteredIndex", "changeStreamPreAndPostImages",
		"storageEngine", "validator", "validationLevel", "validationAction", "indexOptionDefaults", "collation",
	}},
	"createIndexes":       {kind: Define, check: (*vetter).writesTarget, options: []string{"indexes", "commitQuorum", "ignoreUnknownIndexOptions"}},
	"createSearchIndexes": {kind: Define, check: (*vetter).writesTarget, options: []string{"indexes"}},

	"commitTransaction": {kind: Finish, options: []string{"recoveryToken"}},
	"abortTransaction":  {kind: Finish, options: []string{"recoveryToken"}},
	"endSessions":       {kind: Sessions},
	"refreshSessions":   {kind: Sessions},
}

const directly = "run it on a direct connection to MongoDB"

// instead says what to do in place of a command, an option or a stage that is refused.
func instead(name string) string {
	switch name {
	case "drop", "dropDatabase":
		return "it cannot be fenced; empty the collection with deleteMany, or " + directly
	case "dropIndexes", "deleteIndexes", "collMod", "renameCollection", "convertToCapped", "dropSearchIndex", "updateSearchIndex":
		return "it cannot be fenced; " + directly
	case "mapReduce", "mapreduce":
		return "use aggregate"
	case "$out":
		return "it cannot be fenced; end the pipeline with $merge"
	case "viewOn":
		return "a view could expose any collection; create it on a direct connection to MongoDB"
	case "encryptedFields", "encryptionInformation", "compactStructuredEncryptionData":
		return "Queryable Encryption writes to collections of its own, unfenced; " + directly
	case "allChangesForCluster":
		return "watch each collection by itself"
	default:
		return directly
	}
}
