package plain

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// maxReportBytes keeps an error inside a receipt. A validator's errInfo can quote a whole document.
const maxReportBytes = 4 << 20

// entry is what one statement did, as a BSON document. It has n, nModified and perhaps
// upserted; or a findAndModify's lastErrorObject and value; or MongoDB's error, with its code.
type entry []byte

func (e entry) field(path ...string) bson.RawValue { return bson.Raw(e).Lookup(path...) }

// code is zero unless the statement failed.
func (e entry) code() int32 { return int32(integer(bson.Raw(e), "code")) }

func (e entry) result() store.Result {
	return store.Result{Count: integer(bson.Raw(e), "n"), Modified: integer(bson.Raw(e), "nModified"), UpsertedID: e.field("upserted")}
}

func appendResult(entries []byte, result store.Result) []byte {
	if result.Reply != nil {
		return append(entries, pick(result.Reply, "lastErrorObject", "value")...)
	}
	start, entries := bsoncore.AppendDocumentStart(entries)
	entries = bsoncore.AppendInt64Element(entries, "n", result.Count)
	if result.Modified != 0 {
		entries = bsoncore.AppendInt64Element(entries, "nModified", result.Modified)
	}
	if id := result.UpsertedID; !id.IsZero() {
		entries = bsoncore.AppendValueElement(entries, "upserted", bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value})
	}
	entries, _ = bsoncore.AppendDocumentEnd(entries, start) // It fails only on a wrong start.
	return entries
}

// errorEntry leaves out what tells of the group's transaction, and not of the statement.
func errorEntry(rejection *store.Error) entry {
	if rejection.Report == nil {
		return failure(int32(rejection.Code), rejection.Error())
	}
	if len(rejection.Report) > maxReportBytes {
		return failure(int32(rejection.Code), "MongoDB's error is too large to pass on")
	}
	var drops []protocol.Change
	for _, name := range []string{"ok", "index", "idx", "n", "nModified", "errorLabels", "$clusterTime", "operationTime", "recoveryToken", "topologyVersion"} {
		drops = append(drops, protocol.Drop(name))
	}
	return entry(protocol.Rewrite(rejection.Report, drops...))
}

func failure(code int32, message string, more ...protocol.Change) entry {
	return entry(protocol.Document(append([]protocol.Change{protocol.Set("code", code), protocol.Set("errmsg", message)}, more...)...))
}

// commandError fails a whole command with MongoDB's own error, which can have more fields than a protocol.Error.
type commandError struct{ report entry }

func (e *commandError) Error() string { return bson.Raw(e.report).String() }

func (e *commandError) reply(times []protocol.Change) bson.Raw {
	return protocol.Rewrite(bson.Raw(e.report), append(times, protocol.Set("ok", 0.0))...)
}
