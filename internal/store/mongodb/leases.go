package mongodb

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// ReadLeases implements store.Transaction.
func (t *transaction) ReadLeases(names []string) (map[string]lease.State, error) {
	states := make(map[string]lease.State, len(names))
	err := t.findByID(leasesCollection, names, func(name string, document bson.Raw) error {
		state, err := decode(document, stateFields)
		states[name] = state
		t.noteRead(name, versionOf(&state))
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, state := range states {
		if err := readPages(&state, t.findPages); err != nil {
			return nil, err
		}
	}
	if len(states) == len(names) {
		return states, nil
	}
	// The floor comes from the same snapshot, so it covers the purge that removed any of them.
	stored, err := t.store.readMeta(t.ctx)
	if err != nil {
		return nil, fmt.Errorf("read the generation floor: %w", err)
	}
	for _, name := range names {
		if _, found := states[name]; !found {
			states[name] = lease.Unused(name, stored.floor())
		}
	}
	return states, nil
}

func (t *transaction) findPages(filter bson.M, limit int) (pages []page, err error) {
	err = t.find(pagesCollection, filter, limit, func(_ string, document bson.Raw) error {
		decoded, err := decode(document, pageFields)
		pages = append(pages, decoded)
		return err
	})
	return pages, err
}

var errStale = errors.New("a lease has changed since it was mirrored")

// Save implements store.Transaction.
func (t *transaction) Save(changes []*lease.Change) error {
	if err := t.readVersions(changes); err != nil {
		return err
	}
	t.forgetRenewed(changes)
	batch := saving{store: t.store, swapFilter: t.swapFilter}
	for _, change := range changes {
		batch.add(change)
	}
	statements, expected := batch.statements()
	matched, err := t.runAll(statements)
	if failed, ok := errors.AsType[*statementError](err); ok {
		collection := statements[failed.Index].Collection
		duplicate := failed.Code == store.CodeDuplicateKey
		switch {
		case collection == receiptsCollection && (duplicate || failed.Code == codePathNotViable):
			return &store.Error{Failure: store.Replay, Cause: err}
		case collection == leasesCollection && duplicate:
			// Another transaction has created the lease.
			return &store.Error{Failure: store.Conflict, Cause: err}
		case failed.Code == codeNotAPlace:
			// This instance has yet to notice the switch to format 2.
			return &store.Error{Failure: store.Conflict, Cause: err}
		case duplicate:
			// The statements before it may have matched nothing, as when a tenure is ended twice.
			return &store.Error{Failure: store.Stale, Cause: err}
		}
	}
	if err == nil && matched != expected {
		return &store.Error{Failure: store.Stale, Cause: errStale}
	}
	return err
}

// saving sorts the statements of one Save so that those alike are neighbours,
// which MongoDB runs faster. The documents stay in the order of their events.
type saving struct {
	store                         *Store
	swapFilter                    func(before *lease.State) bson.Raw
	renewed                       []*lease.Change
	documents, pages              []store.Statement
	jobs, closed, opened, history []store.Statement
	forgotten, notes              []store.Statement
	probes, receipts              []store.Statement
	events, replaced              int32
}

func (b *saving) add(change *lease.Change) {
	name := change.State.Name
	switch {
	case change.EndsBundle():
		b.endBundle(&change.Before)
	case change.Revised:
		b.addDocument(change)
	case change.Renewed:
		b.renewed = append(b.renewed, change)
	}
	if change.ClosesFence() {
		b.closed = append(b.closed, b.store.closeFence(name, change.Before.Generation))
	}
	if change.OpensFence() {
		b.opened = append(b.opened, b.store.openFence(name, change.State.Generation)...)
	}
	for _, jobKey := range change.Forgotten {
		b.forgotten = append(b.forgotten, b.store.forgetJob(name, jobKey))
	}
	for _, job := range change.Jobs {
		b.jobs = append(b.jobs, b.store.putJob(name, job))
	}
	for i := range change.Ended {
		b.history = append(b.history, b.store.putHistory(name, &change.Ended[i]))
	}
	for i := range change.Reported {
		b.notes = append(b.notes, b.store.replaceHistory(name, &change.Reported[i]))
	}
	for i := range change.Actions {
		b.notes = append(b.notes, b.store.putAction(name, &change.Actions[i]))
	}
	for _, requestID := range change.Unanswered {
		b.probes = append(b.probes, b.store.probeReceipt(name, requestID))
	}
	for _, receipt := range change.Receipts {
		b.receipts = append(b.receipts, b.store.putReceipt(&store.Receipt{Name: name, Receipt: receipt}))
	}
}

func (b *saving) addDocument(change *lease.Change) {
	change.State.Stamp = 1 + rand.Int64N(math.MaxInt64)
	pagedBelow := b.addPages(change)
	document := leaseDocument{State: change.State, FirstEvent: b.events, Format: b.store.spelling()}
	for _, event := range change.Events {
		if *event.Tenure == change.State.Tenure {
			event.Tenure = nil
		}
		document.Events = append(document.Events, event)
	}
	b.events += int32(len(change.Events))
	encoded := document.encode(pagedBelow)
	if before := &change.Before; before.Stamp == 0 {
		b.documents = append(b.documents, b.store.insert(leasesCollection, encoded))
	} else {
		b.documents = append(b.documents, b.store.statement(leasesCollection, store.Replace, b.swapFilter(before), encoded))
		b.replaced++
	}
}

// endBundle swaps with an update that changes nothing, because a command does not say
// which of its deletes matched.
func (b *saving) endBundle(before *lease.State) {
	same := newBuilder(48).document("$set").number("stamp", before.Stamp).end().done()
	b.documents = append(b.documents,
		b.store.statement(leasesCollection, store.Update, b.swapFilter(before), same),
		b.store.statement(leasesCollection, store.Delete, byID(before.Name).done(), nil))
	b.replaced++
}

// statements also says how many documents they must match.
func (b *saving) statements() (all []store.Statement, matches int64) {
	if len(b.renewed) > 0 {
		all = append(all, b.renewals())
	}
	for _, part := range [][]store.Statement{b.documents, b.pages, b.forgotten, b.jobs, b.closed, b.opened, b.history, b.notes, b.probes, b.receipts} {
		all = append(all, part...)
	}
	return all, int64(len(b.renewed) + int(b.replaced) + len(b.jobs) + len(b.notes))
}

// renewals is one statement for all plain renewals. Stamps are random, so a
// document that has one of them has its own.
func (b *saving) renewals() store.Statement {
	names := make([]string, len(b.renewed))
	for i, change := range b.renewed {
		names[i] = change.State.Name
	}
	filter := byIDs(names).document("stamp").array("$in")
	for i, change := range b.renewed {
		filter.number(strconv.Itoa(i), change.State.Stamp)
	}
	update := newBuilder(80).document("$inc").number("renewals", 1).end().
		document("$set").date(renewalPath(b.store.spelling()), time.Now()).end()
	renew := b.store.statement(leasesCollection, store.Update, filter.end().end().done(), update.done())
	renew.Many = true
	return renew
}

func (s *Store) statement(collection string, kind store.StatementKind, filter, document bson.Raw) store.Statement {
	return store.Statement{Database: s.config.Database, Collection: collection, Kind: kind, Filter: filter, Document: document}
}

func (s *Store) insert(collection string, document bson.Raw) store.Statement {
	return s.statement(collection, store.Insert, nil, document)
}
