package mongodb

import (
	"crypto/rand"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// receiptRetention keeps the promise of 10 minutes with a margin for the
// difference between the wall clocks of MongoDB's members.
const receiptRetention = 15 * time.Minute

// pieceBytes is the most of a response in one receipt, since a findAndModify's can be
// larger than a document. A response of just this size goes on in the receipt of nextPiece.
const pieceBytes = 12 << 20

// nextPiece is an id that no request can have.
func nextPiece(requestID string) string { return requestID + separator }

func (s *Store) putReceipt(receipt *store.Receipt) store.Statement {
	id := key(receipt.Name, receipt.RequestID)
	if receipt.RequestID == "" {
		id += rand.Text()
	}
	document := newBuilder(128+len(id)+len(receipt.Response)).text("_id", id).date(expiresField, s.expiry(receiptRetention))
	document.number(formatField, int64(s.spelling()))
	return s.insert(receiptsCollection, encode(document, receipt, receiptFields).done())
}

// probeReceipt does nothing if a request id has no receipt, and fails if it has
// one, since a digest has no fields to set. Unlike a read, it needs no round trip
// of its own.
func (s *Store) probeReceipt(name, requestID string) store.Statement {
	impossible := newBuilder(48).document("$set").flag("digest.probe", true).end()
	return s.statement(receiptsCollection, store.Update, byID(key(name, requestID)).done(), impossible.done())
}

// PutReceipts implements store.Transaction.
func (t *transaction) PutReceipts(receipts []store.Receipt) error {
	statements := make([]store.Statement, 0, len(receipts))
	for _, receipt := range receipts {
		for receipt.RequestID != "" && len(receipt.Response) >= pieceBytes {
			piece := receipt
			piece.Response = receipt.Response[:pieceBytes]
			statements = append(statements, t.store.putReceipt(&piece))
			receipt.RequestID = nextPiece(receipt.RequestID)
			receipt.Response = receipt.Response[pieceBytes:]
		}
		statements = append(statements, t.store.putReceipt(&receipt))
	}
	_, err := t.runAll(statements)
	if code(err) == store.CodeDuplicateKey {
		return &store.Error{Failure: store.Replay, Cause: err}
	}
	return err
}

// ReadReceipts implements store.Transaction.
func (t *transaction) ReadReceipts(requests []store.RequestKey) (map[store.RequestKey]*store.Receipt, error) {
	receipts, err := t.readPieces(requests)
	if err != nil {
		return nil, err
	}
	for request, receipt := range receipts {
		if len(receipt.Response) != pieceBytes {
			continue
		}
		request.RequestID = nextPiece(request.RequestID)
		rest, err := t.ReadReceipts([]store.RequestKey{request})
		if err != nil {
			return nil, err
		}
		if rest[request] == nil {
			return nil, fmt.Errorf("the end of the receipt %q has expired", receipt.RequestID)
		}
		receipt.Response = append(receipt.Response, rest[request].Response...)
	}
	return receipts, nil
}

func (t *transaction) readPieces(requests []store.RequestKey) (map[store.RequestKey]*store.Receipt, error) {
	ids := make([]string, len(requests))
	for i, request := range requests {
		ids[i] = key(request.Name, request.RequestID)
	}
	receipts := map[store.RequestKey]*store.Receipt{}
	return receipts, t.findByID(receiptsCollection, ids, func(id string, document bson.Raw) error {
		receipt, err := decode(document, receiptFields)
		receipt.Name, receipt.RequestID = splitKey(id)
		receipts[store.RequestKey{Name: receipt.Name, RequestID: receipt.RequestID}] = &receipt
		return err
	})
}

// putJob is an upsert because several writes of a tenure may each complete its job.
func (s *Store) putJob(name string, job lease.Job) store.Statement {
	update := newBuilder(256).document("$setOnInsert").date(expiresField, s.expiry(s.config.JobRetention))
	put := s.statement(jobsCollection, store.Update, byID(key(name, job.Key)).done(), encode(update, &job, jobFields).end().done())
	put.Upsert = true
	return put
}

func (s *Store) forgetJob(name, jobKey string) store.Statement {
	return s.statement(jobsCollection, store.Delete, byID(key(name, jobKey)).done(), nil)
}

func (s *Store) putHistory(name string, tenure *lease.Tenure) store.Statement {
	document := s.historyDocument(historyKey(name, tenure.Generation))
	return s.insert(historyCollection, encode(document, tenure, tenureFields).done())
}

// replaceHistory is an upsert because a lease can remember its last tenure for longer than the history does.
func (s *Store) replaceHistory(name string, tenure *lease.Tenure) store.Statement {
	replace := s.putHistory(name, tenure)
	replace.Kind = store.Replace
	replace.Filter = byID(historyKey(name, tenure.Generation)).done()
	replace.Upsert = true
	return replace
}

// putAction is an upsert because a restored backup can have actions that are later than its leases.
func (s *Store) putAction(name string, action *lease.Action) store.Statement {
	id := actionKey(name, action.Position)
	put := s.statement(historyCollection, store.Replace, byID(id).done(), encode(s.historyDocument(id), action, actionFields).done())
	put.Upsert = true
	return put
}

func (s *Store) historyDocument(id string) *builder {
	return newBuilder(512).text("_id", id).date(expiresField, s.expiry(s.config.HistoryRetention))
}

// ReadFacts implements store.Transaction.
func (t *transaction) ReadFacts(needs map[string]lease.Needs, facts map[string]lease.Facts) error {
	var requests []store.RequestKey
	var jobs, past []string
	for name, need := range needs {
		facts[name] = facts[name].Sought(need)
		for _, requestID := range need.Receipts {
			requests = append(requests, store.RequestKey{Name: name, RequestID: requestID})
		}
		for _, jobKey := range need.Jobs {
			jobs = append(jobs, key(name, jobKey))
		}
		for _, generation := range need.Past {
			past = append(past, historyKey(name, generation))
		}
	}

	receipts, err := t.ReadReceipts(requests)
	if err != nil {
		return err
	}
	for request, receipt := range receipts {
		facts[request.Name].Receipts[request.RequestID] = &receipt.Receipt
	}
	err = t.findByID(jobsCollection, jobs, func(id string, document bson.Raw) error {
		name, jobKey := splitKey(id)
		job, err := decode(document, jobFields)
		facts[name].Jobs[jobKey] = &job
		return err
	})
	if err != nil {
		return err
	}
	return t.findByID(historyCollection, past, func(id string, document bson.Raw) error {
		name, _ := splitKey(id)
		tenure, err := decode(document, tenureFields)
		facts[name].Past[tenure.Generation] = &tenure
		return err
	})
}
