package operation

import (
	"crypto/sha256"
	"encoding/binary"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store"
)

// digestBytes keeps receipts small. A digest is only ever compared with the one
// stored under the same name and request id.
const digestBytes = 16

// Digest tells a replay of a request from another request with the same id. It
// covers the generation, complete_job, the operations as they were sent, and the
// other tenures of a joint write, which must be in name order.
//
// Receipts store it, and instances of different releases compare it, so its input
// is spelled out here: protobuf's encoding is not stable. A field that is added
// to the API must leave the digest of requests without it unchanged.
func Digest(request *leasedv1.FencedWriteRequest, also ...store.TenureID) []byte {
	hash := sha256.New()
	input := make(digestInput, 0, 512).number(request.GetGeneration()).flag(request.GetCompleteJob())
	hash.Write(input)
	for _, operation := range request.GetOperations() {
		input = input[:0].operation(operation)
		hash.Write(input)
	}
	for _, tenure := range also {
		// An operation begins with a length, which is never negative.
		input = input[:0].number(-1).text(tenure.Name).number(tenure.Generation)
		hash.Write(input)
	}
	return hash.Sum(nil)[:digestBytes]
}

// digestInput gives every part a tag, a length or a fixed size, so that no two
// requests run together into the same bytes.
type digestInput []byte

func (d digestInput) operation(sent *leasedv1.Operation) digestInput {
	d = d.text(sent.GetDatabase()).text(sent.GetCollection())
	d = d.flag(sent != nil && sent.ExpectMatched != nil).number(sent.GetExpectMatched())
	switch kind := sent.GetKind().(type) {
	case *leasedv1.Operation_Insert:
		return append(d, 'i').document(kind.Insert.GetDocument())
	case *leasedv1.Operation_Update:
		update := kind.Update
		d = append(d, 'u').document(update.GetFilter()).document(update.GetUpdate()).number(int64(len(update.GetPipeline())))
		for _, stage := range update.GetPipeline() {
			d = d.document(stage)
		}
		return d.flag(update.GetMany()).flag(update.GetUpsert())
	case *leasedv1.Operation_Replace:
		replace := kind.Replace
		return append(d, 'r').document(replace.GetFilter()).document(replace.GetReplacement()).flag(replace.GetUpsert())
	case *leasedv1.Operation_Delete:
		return append(d, 'd').document(kind.Delete.GetFilter()).flag(kind.Delete.GetMany())
	default:
		return append(d, 0)
	}
}

func (d digestInput) document(sent *leasedv1.Document) digestInput {
	switch encoding := sent.GetEncoding().(type) {
	case *leasedv1.Document_Bson:
		return append(append(d, 'b').number(int64(len(encoding.Bson))), encoding.Bson...)
	case *leasedv1.Document_Json:
		return append(d, 'j').text(encoding.Json)
	default:
		return append(d, 0)
	}
}

func (d digestInput) text(text string) digestInput {
	return append(d.number(int64(len(text))), text...)
}

func (d digestInput) number(number int64) digestInput { return binary.AppendVarint(d, number) }

func (d digestInput) flag(set bool) digestInput {
	if set {
		return append(d, 1)
	}
	return append(d, 0)
}
