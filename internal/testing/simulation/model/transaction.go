package model

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

func failure(kind store.Failure, why string) *store.Error {
	return &store.Error{Failure: kind, Cause: errors.New(why)}
}

// transaction reads one snapshot, and keeps its writes to itself until it commits.
// The first writer of a record wins, and others fail at once.
type transaction struct {
	store    *Store
	database *Database
	deadline time.Time

	// The first statement sets these.
	primary  *primary
	snapshot store.Time
	began    time.Duration

	values  []written
	notices []*store.Notice
	// err is the first failure. Later statements do nothing.
	err error
	// committed is set when it commits.
	committed store.Commit

	// busyUntil is when its latest statement ends, and under are the leases that
	// fence all of its writes. Both are for those that would kill it.
	busyUntil time.Duration
	under     []string
	over      bool
	killed    scheduler.Signal
}

type written struct {
	key   key
	value any
}

// Transact implements store.Store.
func (s *Store) Transact(_ context.Context, limit time.Duration, body func(store.Transaction) error) error {
	return s.transact(limit, func(t *transaction) error { return body(t) })
}

func (s *Store) transact(limit time.Duration, body func(*transaction) error) error {
	t := &transaction{store: s, database: s.database, deadline: s.process.Now().Add(limit)}
	err := body(t)
	if t.primary == nil {
		return err
	}
	if err == nil {
		return t.commit()
	}
	if s.reach(0) == nil {
		t.abort()
	}
	return err
}

// Committed implements store.Transaction.
func (t *transaction) Committed() store.Commit { return t.committed }

func (t *transaction) timeLeft() time.Duration { return t.deadline.Sub(t.store.process.Now()) }

// send takes one command to the primary.
func (t *transaction) send() error {
	err := t.store.reach(t.timeLeft())
	switch {
	case err != nil || t.timeLeft() <= 0:
		t.fail(store.Timeout, "the time limit has passed")
	case t.primary == nil:
		t.primary = t.store.primary
		t.snapshot = t.primary.latest
		t.began = t.database.clock.Now()
		t.busyUntil = t.began
		if !t.deposed() {
			t.database.open = append(t.database.open, t)
		}
	case t.over || t.primary != t.store.primary:
		t.fail(store.Conflict, "no such transaction")
	default:
		t.busyUntil = t.database.clock.Now()
	}
	return t.err
}

func (t *transaction) deposed() bool { return t.primary != t.database.primary }

func (t *transaction) fail(kind store.Failure, why string) {
	if t.err == nil {
		t.err = failure(kind, why)
	}
}

// get is nil for a record that does not exist.
func (t *transaction) get(k key) any {
	for i := range t.values {
		if t.values[i].key == k {
			return t.values[i].value
		}
	}
	return t.database.read(k, t.snapshot)
}

// put writes a record, or deletes it if the value is nil.
func (t *transaction) put(k key, value any) {
	if t.err != nil || !t.deposed() && !t.lock(k) {
		t.fail(store.Conflict, "write conflict")
		return
	}
	for i := range t.values {
		if t.values[i].key == k {
			t.values[i].value = value
			return
		}
	}
	t.values = append(t.values, written{k, value})
}

// insert is put, but fails in the given way if the record exists.
func (t *transaction) insert(k key, value any, duplicate store.Failure) {
	if t.get(k) != nil {
		t.fail(duplicate, "duplicate key")
	}
	t.put(k, value)
}

func (t *transaction) lock(k key) bool {
	locked := t.database.records[k]
	if locked == nil {
		locked = &record{}
		t.database.records[k] = locked
	}
	changed := len(locked.versions) > 0 && locked.versions[len(locked.versions)-1].time > t.snapshot
	if changed || locked.writer != nil && locked.writer != t {
		return false
	}
	locked.writer = t
	return true
}

func (t *transaction) unlock() {
	place := slices.Index(t.database.open, t)
	if place < 0 {
		return
	}
	t.database.open = slices.Delete(t.database.open, place, place+1)
	for _, w := range t.values {
		t.database.records[w.key].writer = nil
	}
}

func (t *transaction) abort() {
	t.over = true
	t.unlock()
	t.killed.Raise()
}

// commit goes on without its process once it has been sent.
func (t *transaction) commit() error {
	d := t.database
	delay := d.between(time.Millisecond, 4*time.Millisecond)
	arrives, replies := true, true
	switch t.store.Trouble {
	case Cut:
		arrives = false
	case LostCommits:
		arrives = d.random.IntN(4) > 0
		replies = d.random.IntN(2) > 0
	case LostReplies:
		replies = false
	case LateCommits:
		delay = d.between(delay, MaxCommitDelay)
	case SlowCommits:
		delay = d.between(delay, slowCommitDelay)
	case None, HeldStream:
	}

	committed := false
	var reply scheduler.Signal
	d.clock.After(delay, func() {
		if arrives && !t.over && t.err == nil && !t.deposed() {
			d.commit(t.values, t.notices)
			committed = true
			t.committed.Time = t.primary.latest
		}
		if arrives {
			t.abort()
		}
		// Half of the failures show at once, as a broken connection, and the rest as silence.
		if arrives && replies && !t.deposed() || d.random.IntN(2) == 0 {
			reply.Raise()
		}
	})
	t.store.process.Wait(&reply, commitTimeout)
	t.store.process.Pause(d.roundTrip() / 2)
	if !committed || !replies {
		return failure(store.Unknown, "the commit was not acknowledged")
	}
	return nil
}

// transactPatiently outwaits conflicts.
func (s *Store) transactPatiently(body func(*transaction) error) error {
	const patience = 5 * time.Second
	for start := s.process.Now(); ; s.process.Pause(s.database.between(time.Millisecond, 30*time.Millisecond)) {
		err := s.transact(store.AttemptTimeout, body)
		waited := s.process.Now().Sub(start)
		if store.Classify(err) != store.Conflict || waited > patience {
			return err
		}
		if waited > store.OrphanAge {
			s.Unblock("")
		}
	}
}
