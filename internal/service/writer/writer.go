// Package writer runs one group of fenced writes as one transaction.
//
// The transaction locks its tenures' fences, runs the statements and inserts a receipt
// for each request. The writer tries that once and reports what it found. Package
// instance decides who shares a group, and what follows a failure.
//
// Writes that are in progress together may apply in any order, and see each other
// only as far as MongoDB's snapshot isolation makes them.
package writer

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

var (
	errRefused        = errors.New("a write of the group was refused")
	errPrimaryChanged = errors.New("the primary has changed since a write was refused")
)

// attempt is one transaction. The verdicts that it sets are answers only if it commits.
type attempt struct {
	source   store.Store
	group    *instance.WriteGroup
	verdicts []instance.Verdict
	// fresh indexes the writes that have no receipt, and running those of them that
	// have no refusal either.
	fresh, running []int
	results        [][]store.Result
}

// Commit runs a group. It reads the clock only to report how long the statements took.
func Commit(ctx context.Context, source store.Store, now func() time.Time, group *instance.WriteGroup) instance.WritesDone {
	a := &attempt{source: source, group: group, verdicts: make([]instance.Verdict, len(group.Writes))}
	done := instance.WritesDone{Group: group, Verdicts: a.verdicts, Elections: source.Elections()}
	start := now()
	var transaction store.Transaction
	done.Err = source.Transact(ctx, group.Limit, func(t store.Transaction) error {
		transaction = t
		err := a.run(t)
		done.Took = now().Sub(start)
		return err
	})
	if done.Err == nil {
		done.Commit = transaction.Committed()
	}
	if failed, ok := errors.AsType[*store.Error](done.Err); ok && failed.Failure == store.Rejected {
		a.blameRejection(failed)
	}
	return done
}

func (a *attempt) run(t store.Transaction) error {
	if err := a.replay(t); err != nil {
		return err
	}
	if err := a.apply(t); err != nil {
		return err
	}
	if err := t.PutReceipts(a.receipts()); err != nil {
		return err
	}
	return a.checkPrimary()
}

// replay answers the writes that have receipts.
func (a *attempt) replay(t store.Transaction) error {
	var keys []store.RequestKey
	for _, w := range a.group.Writes {
		if a.group.ReadReceipts && w.RequestID != "" {
			keys = append(keys, w.Key())
		}
	}
	receipts, err := t.ReadReceipts(keys)
	if err != nil {
		return err
	}
	for i, w := range a.group.Writes {
		receipt := receipts[w.Key()]
		switch {
		case receipt == nil:
			a.fresh = append(a.fresh, i)
		case bytes.Equal(receipt.Digest, w.Digest):
			a.verdicts[i] = instance.Verdict{Response: receipt.Response, Refusal: receipt.Refusal}
		default:
			a.verdicts[i].Refusal = &lease.Refusal{Cause: lease.CauseIDReused}
		}
	}
	return nil
}

// apply runs the statements, and lets each write judge its results.
func (a *attempt) apply(t store.Transaction) (err error) {
	writes := make([]store.Write, 0, len(a.fresh))
	for _, i := range a.fresh {
		w := a.group.Writes[i]
		if w.Refusal == nil {
			a.running = append(a.running, i)
			writes = append(writes, w.Write)
		} else {
			a.verdicts[i].Refusal = w.Refusal
		}
	}
	if len(writes) == 0 {
		return nil
	}
	a.results, err = t.Apply(writes, a.group.FencePart)
	if err != nil {
		return err
	}
	for position, i := range a.running {
		response, refusal := a.group.Writes[i].Judge.Answer(a.results[position])
		a.verdicts[i].Response = response
		if refusal != nil {
			a.blame(position, refusal, nil)
			err = &store.Error{Failure: store.Rejected, Cause: errRefused}
		}
	}
	return err
}

// blameRejection finds the write that MongoDB rejected, if it said which or there was only one.
func (a *attempt) blameRejection(rejection *store.Error) {
	position := 0
	switch {
	case errors.Is(rejection, errRefused):
		return
	case rejection.Culprit != nil:
		position = rejection.Culprit.Write
	case len(a.group.Writes) != 1 || len(a.running) != 1:
		return
	}
	refusal := a.group.Writes[a.running[position]].Judge.Refuse(a.results[position], rejection)
	a.blame(position, refusal, rejection.Cause)
}

// blame keeps the refusal of the first write only. What a later one found may have
// been the work of a write that will not commit.
func (a *attempt) blame(position int, refusal *lease.Refusal, cause error) {
	verdict := instance.Verdict{Blamed: true}
	if position == 0 {
		verdict.Refusal = refusal
		verdict.Cause = cause
	}
	a.verdicts[a.running[position]] = verdict
}

// receipts has one for a refusal even without a request id: nobody will ask for it,
// but only a commit that writes proves that the primary is real.
func (a *attempt) receipts() []store.Receipt {
	receipts := make([]store.Receipt, 0, len(a.fresh))
	for _, i := range a.fresh {
		w := a.group.Writes[i]
		if w.RequestID != "" || w.Refusal != nil {
			receipts = append(receipts, store.Receipt{
				Name: w.Name, Response: a.verdicts[i].Response,
				Receipt: lease.Receipt{RequestID: w.RequestID, Digest: w.Digest, Refusal: w.Refusal},
			})
		}
	}
	return receipts
}

// checkPrimary keeps a refusal from being recorded under another primary than the
// one that gave it. It comes last, when the transaction has its primary.
func (a *attempt) checkPrimary() error {
	elections := a.source.Elections()
	for _, i := range a.fresh {
		refusedUnder := a.group.Writes[i].RefusedUnder
		if refusedUnder != 0 && refusedUnder != elections {
			return &store.Error{Failure: store.Stale, Cause: errPrimaryChanged}
		}
	}
	return nil
}
