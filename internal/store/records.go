package store

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
)

// Write is one request's share of a data transaction.
type Write struct {
	// Name and Generation are its own tenure, to whose lease its receipt and Job belong.
	Name       string
	Generation int64
	// Also are the tenures of other leases that fence it too, in name order.
	Also       []TenureID
	Statements []Statement
	// Job, if set, is completed along with the statements.
	Job *lease.Job
}

// StatementKind says what a Statement does.
type StatementKind int

// The kinds of Statement.
const (
	Insert StatementKind = iota
	Update
	Replace
	Delete
	// FindAndModify has all of that command's fields in Settings.
	FindAndModify
)

// Statement is one write to one collection. Its bytes go to MongoDB unchanged, so a
// caller's must have been vetted.
type Statement struct {
	Database, Collection string
	Kind                 StatementKind
	// Filter selects the documents of an update, replace or delete.
	Filter bson.Raw
	// Document is the document to insert, the replacement, the update operators or,
	// if Pipeline is set, an array of stages.
	Document               bson.Raw
	Pipeline, Many, Upsert bool
	// Options are further fields of an update or delete, such as collation and hint.
	Options bson.Raw
	// Settings are further fields of the command, such as let. A statement that has
	// them, even empty ones, is sent as an insert, update or delete and not in a bulkWrite.
	Settings bson.Raw
}

// Size is the bytes of its documents.
func (s *Statement) Size() int {
	return len(s.Filter) + len(s.Document) + len(s.Options) + len(s.Settings)
}

// Result is what one statement did.
type Result struct {
	// Count is the documents inserted, matched or deleted, an upserted one included.
	Count    int64
	Modified int64
	// UpsertedID is empty unless an upsert inserted.
	UpsertedID bson.RawValue
	// Reply is MongoDB's whole answer to a FindAndModify.
	Reply bson.Raw
}

// Commit is a transaction's place in the database's order.
type Commit struct {
	Time Time
	// ClusterTime is a signed $clusterTime that is no earlier.
	ClusterTime bson.Raw
}

// RequestKey identifies a receipt. Acquires and writes share one space of ids for
// each lease, and their digests never agree.
type RequestKey struct{ Name, RequestID string }

// Receipt is the stored answer to a request id.
type Receipt struct {
	Name string
	lease.Receipt
	// Response is the answer of a write that was not refused.
	Response []byte
}
