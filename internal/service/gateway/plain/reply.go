package plain

import (
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// maxErrorBytes is how much of a reply whole errors may take. Later ones keep only their
// code, so that 100,000 of them fit. MongoDB drops their messages in the same way.
const maxErrorBytes = 8 << 20

// reply gives the fields that MongoDB would. There is an entry for each statement that was tried.
func reply(command protocol.Command, statements []store.Statement, entries []entry) []protocol.Change {
	size := 0
	for i, e := range entries {
		if e.code() == 0 {
			continue
		}
		size += len(e)
		if size > maxErrorBytes {
			entries[i] = failure(e.code(), "")
		}
	}
	switch command.Name {
	case "findAndModify":
		return []protocol.Change{protocol.Set("lastErrorObject", entries[0].field("lastErrorObject")), protocol.Set("value", entries[0].field("value"))}
	case "bulkWrite":
		return bulkReply(statements, entries, isSet(command.Body, "errorsOnly"))
	default:
		return batchReply(entries, command.Name == "update")
	}
}

func batchReply(entries []entry, updates bool) []protocol.Change {
	var total store.Result
	var upserted, failed []bson.Raw
	for i, e := range entries {
		if e.code() != 0 {
			failed = append(failed, protocol.Rewrite(bson.Raw(e), count("index", i), protocol.Drop("codeName")))
			continue
		}
		result := e.result()
		total.Count += result.Count
		total.Modified += result.Modified
		if !result.UpsertedID.IsZero() {
			upserted = append(upserted, protocol.Document(count("index", i), protocol.Set("_id", result.UpsertedID)))
		}
	}
	fields := []protocol.Change{count("n", total.Count)}
	if updates {
		fields = append(fields, count("nModified", total.Modified))
	}
	if upserted != nil {
		fields = append(fields, protocol.Set("upserted", array(upserted)))
	}
	if failed != nil {
		fields = append(fields, protocol.Set("writeErrors", array(failed)))
	}
	return fields
}

// bulkReply has all the results in the cursor's first batch.
func bulkReply(statements []store.Statement, entries []entry, errorsOnly bool) []protocol.Change {
	var failed, inserted, matched, modified, upserted, deleted int64
	var batch []bson.Raw
	for i, e := range entries {
		result, kind := e.result(), statements[i].Kind
		switch {
		case e.code() != 0:
			failed++
		case kind == store.Insert:
			inserted += result.Count
		case kind == store.Delete:
			deleted += result.Count
		case result.UpsertedID.IsZero():
			matched += result.Count
			modified += result.Modified
		default:
			upserted++
		}
		if !errorsOnly || e.code() != 0 {
			batch = append(batch, bulkResult(i, kind, e))
		}
	}
	return []protocol.Change{
		closedCursor("admin.$cmd.bulkWrite", batch), count("nErrors", failed), count("nInserted", inserted),
		count("nMatched", matched), count("nModified", modified), count("nUpserted", upserted), count("nDeleted", deleted),
	}
}

func bulkResult(index int, kind store.StatementKind, e entry) bson.Raw {
	result := e.result()
	fields := []protocol.Change{count("idx", index), count("n", result.Count)}
	if kind == store.Update {
		fields = append(fields, count("nModified", result.Modified))
	}
	if e.code() != 0 {
		return protocol.Rewrite(bson.Raw(e), append(fields, protocol.Set("ok", 0.0), protocol.Drop("codeName"))...)
	}
	if !result.UpsertedID.IsZero() {
		fields = append(fields, protocol.Set("upserted", protocol.Document(protocol.Set("_id", result.UpsertedID))))
	}
	return protocol.OK(fields...)
}

func closedCursor(namespace string, batch []bson.Raw) protocol.Change {
	return protocol.Set("cursor", protocol.Document(protocol.Set("id", int64(0)), protocol.Set("firstBatch", array(batch)), protocol.Set("ns", namespace)))
}

// count is an int32 where it fits, as drivers expect.
func count[Number int | int64](name string, value Number) protocol.Change {
	if value > math.MaxInt32 {
		return protocol.Set(name, int64(value))
	}
	return protocol.Set(name, bson.RawValue{Type: bson.TypeInt32, Value: bsoncore.AppendInt32(nil, int32(value))})
}

func array(documents []bson.Raw) bson.RawValue {
	start, items := bsoncore.AppendArrayStart(nil)
	for i, item := range documents {
		items = bsoncore.AppendDocumentElement(items, strconv.Itoa(i), item)
	}
	items, _ = bsoncore.AppendArrayEnd(items, start) // It fails only on a wrong start.
	return bson.RawValue{Type: bson.TypeArray, Value: items}
}
