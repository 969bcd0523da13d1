package store

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/operation"
)

// ReadLeases returns the state of each name, stored or not.
func (t *Transaction) ReadLeases(names []string) (map[string]lease.State, error) {
	states := make(map[string]lease.State, len(names))
	err := t.findByID(leasesCollection, names, func(name string, document bson.Raw) error {
		decoded, err := decodeLease(document)
		states[name] = decoded.State
		return err
	})
	if err != nil || len(states) == len(names) {
		return states, err
	}
	// The floor comes from the same snapshot, so it covers the purge that removed any of them.
	var stored meta
	if err := t.store.own.Collection(metaCollection).FindOne(t.ctx, bson.M{"_id": metaID}).Decode(&stored); err != nil {
		return nil, fmt.Errorf("read the generation floor: %w", err)
	}
	for _, name := range names {
		if _, found := states[name]; !found {
			states[name] = lease.Unused(name, stored.Floor)
		}
	}
	return states, nil
}

// Save writes changes to different leases, each by compare-and-swap, and sets
// the Stamp of their new states.
func (t *Transaction) Save(changes []*lease.Change) error {
	batch := saving{store: t.store}
	for _, change := range changes {
		if err := batch.add(change); err != nil {
			return err
		}
	}
	statements, expected := batch.statements()
	matched, err := t.runAll(statements)
	if failed, ok := errors.AsType[*statementError](err); ok {
		switch collection := statements[failed.Index].Collection; {
		case collection == receiptsCollection && (failed.Code == CodeDuplicateKey || failed.Code == codePathNotViable):
			return errReplay
		case collection == leasesCollection && failed.Code == CodeDuplicateKey:
			return errCreated
		case failed.Code == CodeDuplicateKey:
			// The statements before it may have matched nothing, as when a tenure is ended twice.
			return fmt.Errorf("%w: %w", errStale, err)
		}
	}
	if err == nil && matched != expected {
		return errStale
	}
	return err
}

// saving sorts the statements of one Save so that those alike are neighbours,
// which MongoDB runs faster. The documents stay in the order of their events.
type saving struct {
	store                         *Store
	renewed                       []*lease.Change
	documents                     []statement
	jobs, closed, opened, history []statement
	probes, receipts              []statement
	events, replaced              int32
}

func (b *saving) add(change *lease.Change) error {
	name := change.State.Name
	if change.Revised {
		b.addDocument(change)
	} else if change.Renewed {
		b.renewed = append(b.renewed, change)
	}
	if change.ClosesFence() {
		b.closed = append(b.closed, b.store.closeFence(name, change.Before.Generation))
	}
	if change.OpensFence() {
		opening, err := b.store.openFence(name, change.State.Generation)
		if err != nil {
			return err
		}
		b.opened = append(b.opened, opening...)
	}
	for _, job := range change.Jobs {
		b.jobs = append(b.jobs, b.store.putJob(name, job))
	}
	for i := range change.Ended {
		b.history = append(b.history, b.store.putHistory(name, &change.Ended[i]))
	}
	for _, requestID := range change.Unanswered {
		b.probes = append(b.probes, b.store.probeReceipt(name, requestID))
	}
	for _, receipt := range change.Receipts {
		insert, err := b.store.putReceipt(Receipt{
			Name: name, RequestID: receipt.RequestID, Digest: receipt.Digest, Generation: receipt.Generation, Refusal: receipt.Refusal,
		})
		if err != nil {
			return err
		}
		b.receipts = append(b.receipts, insert)
	}
	return nil
}

func (b *saving) addDocument(change *lease.Change) {
	change.State.Stamp = 1 + rand.Int64N(math.MaxInt64)
	document := leaseDocument{State: change.State, FirstEvent: b.events}
	for _, event := range change.Events {
		if *event.Tenure == change.State.Tenure {
			event.Tenure = nil
		}
		document.Events = append(document.Events, event)
	}
	b.events += int32(len(change.Events))
	encoded := document.encode()
	if before := &change.Before; before.Stamp == 0 {
		b.documents = append(b.documents, b.store.insert(leasesCollection, encoded))
	} else {
		filter := byID(before.Name).number("stamp", before.Stamp).number("renewals", before.Renewals).done()
		b.documents = append(b.documents, b.store.statement(leasesCollection, operation.Replace, filter, encoded))
		b.replaced++
	}
}

// statements also says how many documents they must match.
func (b *saving) statements() (all []statement, matches int64) {
	if len(b.renewed) > 0 {
		all = append(all, b.renewals())
	}
	for _, part := range [][]statement{b.documents, b.jobs, b.closed, b.opened, b.history, b.probes, b.receipts} {
		all = append(all, part...)
	}
	return all, int64(len(b.renewed) + int(b.replaced) + len(b.jobs))
}

// renewals is one statement for all plain renewals. Stamps are random, so a
// document that has one of them has its own.
func (b *saving) renewals() statement {
	filter := newBuilder(64 * len(b.renewed)).document("_id").array("$in")
	for i, change := range b.renewed {
		filter.text(strconv.Itoa(i), change.State.Name)
	}
	filter.end().end().document("stamp").array("$in")
	for i, change := range b.renewed {
		filter.number(strconv.Itoa(i), change.State.Stamp)
	}
	update := newBuilder(80).document("$inc").number("renewals", 1).end().
		document("$set").date(renewedAtField, time.Now()).end()
	renew := b.store.statement(leasesCollection, operation.Update, filter.end().end().done(), update.done())
	renew.Many = true
	return renew
}

const renewedAtField = "tenure.renewed_at"

func (s *Store) statement(collection string, kind operation.Kind, filter, document bson.Raw) statement {
	return statement{Database: s.config.Database, Collection: collection, Kind: kind, Filter: filter, Document: document}
}

func (s *Store) insert(collection string, document bson.Raw) statement {
	return s.statement(collection, operation.Insert, nil, document)
}
