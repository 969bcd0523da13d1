// Package operation turns the operations of a FencedWrite into vetted BSON, and
// what they did into its answer.
//
// What Parse returns is well formed, within the API's limits and free of
// server-side JavaScript, and MongoDB reads each operation as the kind that the
// caller named. The store can therefore put the bytes into a command unchanged.
//
// Parse does not decide where a lease may write, which is the write policy's
// job, and does not promise that MongoDB accepts every operator's arguments.
package operation

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// Operation is one vetted write. Its bytes may be shared with the request, so
// neither may be changed.
type Operation struct {
	// An inserted Document always has an _id.
	store.Statement
	// ExpectMatched, if set, is how many documents Filter must match.
	ExpectMatched *int64
	// InsertedID is the _id of an insert.
	InsertedID bson.RawValue
	// JSON says that the caller sent Extended JSON, so ids go back that way.
	JSON bool
}

// Parse vets a request's operations. Its errors are *wire.Error: WRITE_REJECTED
// for JavaScript and INVALID_FIELD for everything else.
func Parse(request *leasedv1.FencedWriteRequest) (List, error) {
	sent := request.GetOperations()
	if len(sent) == 0 || len(sent) > wire.MaxOperations {
		return nil, wire.InvalidField("operations", "must number from 1 to %d, not %d", wire.MaxOperations, len(sent))
	}
	if size := proto.Size(request); size > wire.MaxWriteBytes {
		return nil, wire.InvalidField("operations", "must fit in a request of %d bytes, not %d", wire.MaxWriteBytes, size)
	}
	var parser parser
	operations := make(List, len(sent))
	for index := range sent {
		if flaw := parser.parse(sent[index], &operations[index]); flaw != nil {
			return nil, flaw.in(fmt.Sprintf("operations[%d]", index)).asError().With("operation", index)
		}
	}
	return operations, nil
}

// EncodeID returns {"_id": id}, as canonical Extended JSON if json is set.
func EncodeID(id bson.RawValue, json bool) *leasedv1.Document {
	value := bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value}
	start, document := bsoncore.AppendDocumentStart(make([]byte, 0, emptyDocumentBytes+len("\x07_id\x00")+len(id.Value)))
	document = endDocument(bsoncore.AppendValueElement(document, "_id", value), start)
	if json {
		// The write has committed by now, so an id with no JSON form still goes
		// back, as BSON.
		if text, err := bson.MarshalExtJSON(bson.Raw(document), true, false); err == nil {
			return jsonDocument(string(text))
		}
	}
	return &leasedv1.Document{Encoding: &leasedv1.Document_Bson{Bson: document}}
}

func jsonDocument(text string) *leasedv1.Document {
	return &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: text}}
}

// endDocument closes the document or array that began at start.
func endDocument(document []byte, start int32) []byte {
	document = append(document, 0)
	return bsoncore.UpdateLength(document, start, int32(len(document))-start)
}
