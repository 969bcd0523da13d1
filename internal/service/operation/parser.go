package operation

import (
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// A parser vets the operations of one request.
type parser struct {
	// size counts the BSON so far. JSON can grow sixfold as BSON, which would
	// carry a request of legal size past what MongoDB takes in one command.
	size int
}

func (p *parser) parse(sent *leasedv1.Operation, operation *Operation) *flaw {
	operation.Database = sent.GetDatabase()
	operation.Collection = sent.GetCollection()
	if flaw := checkNamespace(operation.Database, operation.Collection); flaw != nil {
		return flaw
	}
	operation.ExpectMatched = sent.ExpectMatched
	if operation.ExpectMatched != nil {
		if sent.GetInsert() != nil {
			return invalid("does not apply to an insert").in("expect_matched")
		}
		if count := sent.GetExpectMatched(); count < 0 {
			return invalid("must be 0 or more, not %d", count).in("expect_matched")
		}
	}
	switch kind := sent.GetKind().(type) {
	case *leasedv1.Operation_Insert:
		return p.insert(kind.Insert, operation).in("insert")
	case *leasedv1.Operation_Update:
		return p.update(kind.Update, operation).in("update")
	case *leasedv1.Operation_Replace:
		return p.replace(kind.Replace, operation).in("replace")
	case *leasedv1.Operation_Delete:
		operation.Kind = store.Delete
		operation.Many = kind.Delete.GetMany()
		return p.filter(kind.Delete.GetFilter(), operation).in("delete")
	default:
		return invalid("must have one of insert, update, replace and delete")
	}
}

func (p *parser) insert(sent *leasedv1.Insert, operation *Operation) *flaw {
	document, flaw := p.document(sent.GetDocument(), checkID)
	if flaw != nil {
		return flaw.in("document")
	}
	id, found := findID(document)
	if !found {
		// Chosen here because MongoDB does not report the ids that it chooses.
		start, identified := bsoncore.AppendDocumentStart(make([]byte, 0, len(document)+len("\x07_id\x00")+objectIDBytes))
		identified = bsoncore.AppendObjectIDElement(identified, "_id", bson.NewObjectID())
		document = endDocument(append(identified, elementsOf(document)...), start)
		id, _ = findID(document)
	}
	operation.Kind = store.Insert
	operation.Document = document
	operation.InsertedID = id
	operation.JSON = isJSON(sent.GetDocument())
	return nil
}

func (p *parser) update(sent *leasedv1.Update, operation *Operation) *flaw {
	operation.Kind = store.Update
	operation.Many = sent.GetMany()
	operation.Upsert = sent.GetUpsert()
	operation.Pipeline = len(sent.GetPipeline()) > 0
	flaw := p.filter(sent.GetFilter(), operation)
	switch {
	case flaw != nil:
		return flaw
	case operation.Pipeline == (sent.GetUpdate() != nil):
		return invalid("must have either update operators or a pipeline with a stage")
	case operation.Pipeline:
		operation.Document, flaw = p.pipeline(sent.GetPipeline())
		return flaw
	default:
		operation.Document, flaw = p.document(sent.GetUpdate(), checkOperators)
		return flaw.in("update")
	}
}

func (p *parser) pipeline(stages []*leasedv1.Document) (bson.Raw, *flaw) {
	if len(stages) > maxStages {
		return nil, invalid("must have at most %d stages, not %d", maxStages, len(stages)).in("pipeline")
	}
	start, array := bsoncore.AppendArrayStart(nil)
	for index, sent := range stages {
		stage, flaw := p.document(sent, checkStage)
		if flaw != nil {
			return nil, flaw.in(fmt.Sprintf("pipeline[%d]", index))
		}
		array = bsoncore.AppendDocumentElement(array, strconv.Itoa(index), stage)
	}
	return endDocument(array, start), nil
}

func (p *parser) replace(sent *leasedv1.Replace, operation *Operation) *flaw {
	operation.Kind = store.Replace
	operation.Upsert = sent.GetUpsert()
	flaw := p.filter(sent.GetFilter(), operation)
	if flaw != nil {
		return flaw
	}
	operation.Document, flaw = p.document(sent.GetReplacement(), checkReplacement)
	return flaw.in("replacement")
}

func (p *parser) filter(sent *leasedv1.Document, operation *Operation) (flaw *flaw) {
	if sent.GetEncoding() == nil {
		return invalid("is required; {} matches every document").in("filter")
	}
	operation.JSON = isJSON(sent)
	operation.Filter, flaw = p.document(sent, nil)
	return flaw.in("filter")
}

// document returns what was sent as vetted BSON that passes checkShape, if any.
// JSON is vetted after its conversion, when no escape can hide a key any more.
func (p *parser) document(sent *leasedv1.Document, checkShape func(bson.Raw) *flaw) (document bson.Raw, flaw *flaw) {
	switch encoding := sent.GetEncoding().(type) {
	case *leasedv1.Document_Bson:
		document = encoding.Bson
	case *leasedv1.Document_Json:
		if document, flaw = fromJSON([]byte(encoding.Json)); flaw != nil {
			return nil, flaw
		}
	default:
		return nil, invalid("is required")
	}
	if p.size += len(document); p.size > wire.MaxWriteBytes {
		return nil, invalid("takes the request past %d bytes of BSON", wire.MaxWriteBytes)
	}
	if flaw = vet(document); flaw == nil && checkShape != nil {
		flaw = checkShape(document)
	}
	return document, flaw
}

func isJSON(document *leasedv1.Document) bool {
	_, json := document.GetEncoding().(*leasedv1.Document_Json)
	return json
}
