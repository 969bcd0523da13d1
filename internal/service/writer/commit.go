package writer

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// anyPrimary marks a refusal that does not rest on an uncommitted read.
const anyPrimary = -1

// errRegroup aborts a transaction whose group has changed.
var errRegroup = errors.New("a write has left the group or been refused")

// group is the writes of one transaction.
type group struct {
	lane   string
	slot   int
	limit  time.Duration
	writes []*write
	// A group first takes its request ids to be new. This says that it has to look.
	readReceipts bool
	// retries is how often it is tried again whole after a conflict.
	retries int
	// took is the most of its limit that an attempt has used.
	took time.Duration

	// These come from the latest attempt. running is the writes whose operations it ran.
	running   []*write
	leaving   map[*write]verdict
	elections int64
}

// dismiss hands writes back to their callers, after which the group must not touch them.
func (g *group) dismiss(judge func(*write) verdict) {
	g.writes = slices.DeleteFunc(g.writes, func(member *write) bool {
		decided := judge(member)
		if decided != undecided {
			member.done <- decided
		}
		return decided != undecided
	})
}

func (g *group) dismissAll(decided verdict) { g.dismiss(func(*write) verdict { return decided }) }

// commit gives every write of the group a verdict.
func (w *Writer) commit(ctx context.Context, g *group) {
	for w.screen(g); len(g.writes) > 0; {
		start, limit := time.Now(), g.limit
		if g.writes[0].refusal != nil {
			limit = min(limit, store.AttemptTimeout)
		}
		g.running, g.leaving, g.elections = nil, nil, w.store.Elections()
		err := w.store.Transact(ctx, limit, func(t *store.Transaction) error {
			defer func() { g.took = max(g.took, time.Since(start)) }()
			return w.apply(t, g)
		})
		w.report(g, start, err)
		switch {
		case err == nil:
			g.dismissAll(answered)
		case errors.Is(err, errRegroup):
			g.dismiss(func(member *write) verdict { return g.leaving[member] })
		default:
			w.recoverFrom(ctx, g, err)
		}
	}
}

// screen sends back the writes that must not run now.
func (w *Writer) screen(g *group) {
	seen := make(map[store.RequestKey]bool, len(g.writes))
	var name string
	var generation int64
	var draining bool
	g.dismiss(func(member *write) verdict {
		if member.Name != name || member.Generation != generation {
			name, generation = member.Name, member.Generation
			draining = w.leases.Fence(name, generation).Draining
		}
		if member.err = member.ctx.Err(); member.err != nil {
			member.response = nil
			return answered
		}
		// A second copy of a request goes next time, and finds the first one's receipt.
		key := store.RequestKey{Name: name, RequestID: member.RequestID}
		if draining && member.refusal == nil || member.RequestID != "" && seen[key] {
			return again
		}
		seen[key] = true
		return undecided
	})
}

// classify is store.Classify, except that it knows the commits that MongoDB aborts
// for what a caller wrote. Those fail on every try, and take their whole group along.
func classify(err error) store.Failure {
	// A collection created across shards, and two codes for a change too large for the oplog.
	const notInTransaction, transactionTooLarge, documentTooLarge = 263, 257, 10334
	if code := store.Code(err); code == notInTransaction || code == transactionTooLarge || code == documentTooLarge {
		return store.Rejected
	}
	return store.Classify(err)
}

// recoverFrom leaves the group ready for another attempt, or empty.
func (w *Writer) recoverFrom(ctx context.Context, g *group, err error) {
	alone := len(g.writes) == 1 && len(g.running) == 1
	switch failure := classify(err); {
	case failure == store.Replay && !g.readReceipts:
		g.readReceipts = true
	case failure == store.Timeout && g.slot < firstApartSlot:
		g.thin()
	case failure == store.Timeout && alone && g.limit < wire.MaxWriteTime:
		g.writes[0].slow = true
		g.dismissAll(runApart)
	case failure == store.Timeout && alone:
		g.refuse(g.writes[0], timedOut("MongoDB was still running it"))
	case failure == store.Rejected && alone:
		g.refuse(g.writes[0], rejected(g.writes[0], err, -1))
	case failure == store.Conflict || failure == store.Replay || failure == store.Rejected && len(g.writes) > 1:
		w.separate(ctx, g, err)
	default:
		unknown := w.telemetry.StoreFailed(err)
		g.dismiss(func(member *write) verdict {
			member.response, member.err = nil, unknown
			return answered
		})
	}
}

// apply is one attempt. The answers that it sets count only if it commits.
func (w *Writer) apply(t *store.Transaction, g *group) error {
	fresh, err := g.replay(t)
	if err != nil {
		return err
	}
	var writes []store.Write
	for _, member := range fresh {
		if member.refusal == nil {
			g.running = append(g.running, member)
			writes = append(writes, store.Write{Name: member.Name, Generation: member.Generation, Operations: member.Operations, Job: member.job})
		}
	}
	if len(writes) > 0 {
		applied, err := t.Apply(writes, g.slot, g.slot == sideSlot)
		if g.judge(applied, err) {
			return errRegroup
		} else if err != nil {
			return err
		}
	}

	receipts := make([]store.Receipt, 0, len(fresh))
	for _, member := range fresh {
		receipt := store.Receipt{Name: member.Name, RequestID: member.RequestID, Digest: member.Digest}
		switch {
		case member.refusal != nil:
			if member.response, member.err, receipt.Rejection = nil, member.refusal, rejection(member.refusal); member.RequestID == "" {
				receipt.RequestID = rand.Text() // Nobody will ask for it, but the commit needs a write.
			}
		case member.RequestID == "":
			continue
		default:
			if receipt.Response, err = proto.Marshal(member.response); err != nil {
				return err
			}
		}
		receipts = append(receipts, receipt)
	}
	if err := t.PutReceipts(receipts); err != nil {
		return err
	}
	return w.checkPrimary(g, fresh)
}

// replay answers the writes that have receipts, and returns the others.
func (g *group) replay(t *store.Transaction) ([]*write, error) {
	if !g.readReceipts {
		return g.writes, nil
	}
	var keys []store.RequestKey
	for _, member := range g.writes {
		if member.RequestID != "" {
			keys = append(keys, store.RequestKey{Name: member.Name, RequestID: member.RequestID})
		}
	}
	receipts, err := t.ReadReceipts(keys)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(g.writes), func(member *write) bool {
		receipt := receipts[store.RequestKey{Name: member.Name, RequestID: member.RequestID}]
		if receipt != nil {
			member.response, member.err = replayed(receipt, member.Digest)
		}
		return receipt != nil
	}), nil
}

// judge sets the response of each write that succeeded, and reports whether any
// other is to blame for the transaction not committing.
func (g *group) judge(applied []store.Applied, err error) (regroup bool) {
	blamable := err != nil && classify(err) == store.Rejected
	for i, member := range g.running {
		response, refusal := respond(member.Operations, applied[i].Results)
		failed := refusal != nil || blamable && applied[i].Failed
		switch {
		case applied[i].Fenced:
			g.leave(member, fenceMissing)
		case !failed:
			member.response, member.err = response, nil
			continue
		case len(g.running) > 1:
			// What it found may have been the work of a write that will not commit.
			g.leave(member, runApart)
		case refusal != nil:
			g.refuse(member, refusal)
		default:
			g.refuse(member, rejected(member, err, len(applied[i].Results)))
		}
		regroup = true
	}
	return regroup
}

func (g *group) leave(member *write, decided verdict) {
	if g.leaving == nil {
		g.leaving = map[*write]verdict{}
	}
	g.leaving[member] = decided
}

// checkPrimary withdraws the refusals that a primary since replaced has given:
// committing them on its successor would prove nothing about what they rest on.
func (w *Writer) checkPrimary(g *group, members []*write) (err error) {
	elections := w.store.Elections()
	for _, member := range members {
		if member.refusal != nil && member.elections != anyPrimary && member.elections != elections {
			member.refusal, member.cause, err = nil, nil, errRegroup
			g.leave(member, again)
		}
	}
	return err
}

func (w *Writer) report(g *group, start time.Time, err error) {
	transaction := telemetry.Transaction{Lane: g.lane, Requests: len(g.writes), Start: start, End: time.Now(), Outcome: telemetry.Committed}
	if errors.Is(err, errRegroup) || err != nil && classify(err) != store.Unknown {
		transaction.Outcome = telemetry.Retried
	} else if err != nil {
		transaction.Outcome = telemetry.Failed
	}
	w.telemetry.Transaction(transaction)
	if transaction.Outcome == telemetry.Retried {
		return
	}
	for _, member := range g.writes {
		member.transaction = &transaction
		// A replay can fail on its own earlier effect, and is then answered from its receipt.
		if member.cause != nil && errors.Is(member.err, member.refusal) {
			w.telemetry.Logger.Info("MongoDB refused a write", "lease", member.Name, "generation", member.Generation, "error", member.cause)
		}
	}
}
