package store

import (
	"context"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/operation"
)

// receiptRetention keeps the promise of 10 minutes with a margin for the
// difference between the wall clocks of MongoDB's members.
const receiptRetention = 15 * time.Minute

// Receipt is the stored answer to a request id. Acquires and writes share one
// space of ids for each lease, and their digests never agree.
type Receipt struct {
	Name      string `bson:"-"`
	RequestID string `bson:"-"`
	Digest    []byte `bson:"digest"`

	// An Acquire has one of these.
	Generation int64          `bson:"generation"`
	Refusal    *lease.Refusal `bson:"refusal"`

	// A write has one of these. Response is an encoded FencedWriteResponse.
	Response  []byte     `bson:"response"`
	Rejection *Rejection `bson:"rejection"`
}

// Rejection is a write's definite refusal, as its caller was told.
type Rejection struct {
	Reason  string            `bson:"reason"`
	Message string            `bson:"message"`
	Details map[string]string `bson:"details"`
}

func (s *Store) putReceipt(receipt Receipt) (statement, error) {
	id := key(receipt.Name, receipt.RequestID)
	document := newBuilder(128+len(id)+len(receipt.Response)).text("_id", id).
		binary("digest", receipt.Digest).date(expiresField, s.expiry(receiptRetention))
	var encoded bson.Raw
	var err error
	switch {
	case receipt.Refusal != nil:
		encoded, err = bson.Marshal(receipt.Refusal)
		document.raw("refusal", encoded)
	case receipt.Rejection != nil:
		encoded, err = bson.Marshal(receipt.Rejection)
		document.raw("rejection", encoded)
	case receipt.Generation != 0:
		document.number("generation", receipt.Generation)
	default:
		document.binary("response", receipt.Response)
	}
	return s.insert(receiptsCollection, document.done()), err
}

// probeReceipt does nothing if a request id has no receipt, and fails if it has
// one, since a digest has no fields to set. Unlike a read, it needs no round trip
// of its own.
func (s *Store) probeReceipt(name, requestID string) statement {
	impossible := newBuilder(48).document("$set").flag("digest.probe", true).end()
	return s.statement(receiptsCollection, operation.Update, byID(key(name, requestID)).done(), impossible.done())
}

// PutReceipts inserts receipts, and fails as a Replay if one of them exists.
func (t *Transaction) PutReceipts(receipts []Receipt) error {
	statements := make([]statement, len(receipts))
	for i, receipt := range receipts {
		var err error
		if statements[i], err = t.store.putReceipt(receipt); err != nil {
			return err
		}
	}
	_, err := t.runAll(statements)
	if Code(err) == CodeDuplicateKey {
		return errReplay
	}
	return err
}

// RequestKey identifies a receipt.
type RequestKey struct{ Name, RequestID string }

// ReadReceipts returns those of the receipts that exist.
func (t *Transaction) ReadReceipts(requests []RequestKey) (map[RequestKey]*Receipt, error) {
	ids := make([]string, len(requests))
	for i, request := range requests {
		ids[i] = key(request.Name, request.RequestID)
	}
	receipts := map[RequestKey]*Receipt{}
	return receipts, t.findByID(receiptsCollection, ids, func(id string, document bson.Raw) error {
		receipt := &Receipt{}
		receipt.Name, receipt.RequestID = splitKey(id)
		receipts[RequestKey{receipt.Name, receipt.RequestID}] = receipt
		return bson.Unmarshal(document, receipt)
	})
}

// putJob is an upsert because several writes of a tenure may each complete its job.
func (s *Store) putJob(name string, job lease.Job) statement {
	update := newBuilder(256).document("$setOnInsert").text("job_key", job.Key).text("holder", job.Holder).
		number("generation", job.Generation).date("completed_at", job.CompletedAt).
		date(expiresField, s.expiry(s.config.JobRetention)).end()
	put := s.statement(jobsCollection, operation.Update, byID(key(name, job.Key)).done(), update.done())
	put.Upsert = true
	return put
}

// ForgetJob removes a completed job key, and reports whether there was one.
func (s *Store) ForgetJob(ctx context.Context, name, jobKey string) (forgotten bool, err error) {
	err = s.transactPatiently(ctx, func(t *Transaction) error {
		results, err := t.runEach([]statement{s.statement(jobsCollection, operation.Delete, byID(key(name, jobKey)).done(), nil)})
		forgotten = err == nil && results[0].Count == 1
		return err
	})
	return forgotten, err
}

func (s *Store) putHistory(name string, tenure *lease.Tenure) statement {
	document := newBuilder(512).text("_id", historyKey(name, tenure.Generation)).tenure(tenure).date(expiresField, s.expiry(s.config.HistoryRetention))
	return s.insert(historyCollection, document.done())
}

// ReadFacts adds to each lease's facts the ones that it needs.
func (t *Transaction) ReadFacts(needs map[string]lease.Needs, facts map[string]lease.Facts) error {
	var requests []RequestKey
	var jobs, past []string
	for name, need := range needs {
		known, ok := facts[name]
		if !ok {
			known = lease.Facts{Receipts: map[string]*lease.Receipt{}, Jobs: map[string]*lease.Job{}, Past: map[int64]*lease.Tenure{}}
			facts[name] = known
		}
		for _, requestID := range need.Receipts {
			known.Receipts[requestID], requests = nil, append(requests, RequestKey{name, requestID})
		}
		for _, jobKey := range need.Jobs {
			known.Jobs[jobKey], jobs = nil, append(jobs, key(name, jobKey))
		}
		for _, generation := range need.Past {
			known.Past[generation], past = nil, append(past, historyKey(name, generation))
		}
	}

	receipts, err := t.ReadReceipts(requests)
	if err != nil {
		return err
	}
	for request, receipt := range receipts {
		facts[request.Name].Receipts[request.RequestID] = &lease.Receipt{
			RequestID: request.RequestID, Digest: receipt.Digest, Generation: receipt.Generation, Refusal: receipt.Refusal,
		}
	}
	err = t.findByID(jobsCollection, jobs, func(id string, document bson.Raw) error {
		name, jobKey := splitKey(id)
		job := &lease.Job{}
		facts[name].Jobs[jobKey] = job
		return bson.Unmarshal(document, job)
	})
	if err != nil {
		return err
	}
	return t.findByID(historyCollection, past, func(id string, document bson.Raw) error {
		name, hexadecimal := splitKey(id)
		generation, err := strconv.ParseInt(hexadecimal, 16, 64)
		if err != nil {
			return err
		}
		tenure := &lease.Tenure{}
		facts[name].Past[generation] = tenure
		return bson.Unmarshal(document, tenure)
	})
}
