package model

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func leaseKey(name string) key       { return key{collection: leases, name: name} }
func actionsKey(name string) key     { return key{collection: actions, name: name} }
func jobKey(name, job string) key    { return key{collection: jobs, name: name, part: job} }
func receiptKey(name, id string) key { return key{collection: receipts, name: name, part: id} }
func tenureKey(name string, generation int64) key {
	return key{collection: tenures, name: name, number: generation}
}

func fenceKey(name string, generation int64, part int) key {
	return key{fences, name, strconv.Itoa(part), generation}
}

func (t *transaction) lease(name string) *lease.State {
	state, _ := t.get(leaseKey(name)).(*lease.State)
	return state
}

func (t *transaction) floor() int64 {
	floor, _ := t.get(key{collection: floors}).(int64)
	return floor
}

// ReadLeases implements store.Transaction.
func (t *transaction) ReadLeases(names []string) (map[string]lease.State, error) {
	if len(names) > 0 && t.send() != nil {
		return nil, t.err
	}
	states := make(map[string]lease.State, len(names))
	for _, name := range names {
		if state := t.lease(name); state != nil {
			states[name] = *state
		} else {
			states[name] = lease.Unused(name, t.floor())
		}
	}
	return states, nil
}

// ReadFacts implements store.Transaction.
func (t *transaction) ReadFacts(needs map[string]lease.Needs, facts map[string]lease.Facts) error {
	if len(needs) > 0 && t.send() != nil {
		return t.err
	}
	for name, need := range needs {
		found := facts[name].Sought(need)
		for _, id := range need.Receipts {
			if receipt, exists := t.get(receiptKey(name, id)).(*store.Receipt); exists {
				found.Receipts[id] = &receipt.Receipt
			}
		}
		for _, job := range need.Jobs {
			found.Jobs[job], _ = t.get(jobKey(name, job)).(*lease.Job)
		}
		for _, generation := range need.Past {
			found.Past[generation], _ = t.get(tenureKey(name, generation)).(*lease.Tenure)
		}
		facts[name] = found
	}
	return nil
}

// Save implements store.Transaction.
func (t *transaction) Save(changes []*lease.Change) error {
	writes := func(c *lease.Change) bool { return c.Writes() || len(c.Receipts)+len(c.Jobs)+len(c.Reported) > 0 }
	if !slices.ContainsFunc(changes, writes) || t.send() != nil {
		return t.err
	}
	swapped := true
	events := 0
	for _, change := range changes {
		if change.Revised {
			swapped = t.revise(change, events) && swapped
			events += len(change.Events)
		} else if change.Renewed {
			swapped = t.renew(change) && swapped
		}
	}
	// As in MongoDB, a swap that matched nothing shows only after the rest has run.
	for _, change := range changes {
		t.saveRecords(change)
	}
	if !swapped {
		t.fail(store.Stale, "a lease has changed since it was mirrored")
	}
	return t.err
}

func (t *transaction) revise(change *lease.Change, firstEvent int) (swapped bool) {
	before, stored := &change.Before, t.lease(change.State.Name)
	if before.Stamp != 0 && (stored == nil || stored.Stamp != before.Stamp || stored.Renewals != before.Renewals) {
		return false
	}
	if change.EndsBundle() {
		t.put(leaseKey(before.Name), nil)
		t.notices = append(t.notices, &store.Notice{Kind: store.Purged, State: lease.State{Name: before.Name}})
		return true
	}
	change.State.Stamp = 1 + t.database.random.Int64N(math.MaxInt64)
	notice := &store.Notice{Kind: store.Revised, State: change.State, Events: change.Events, FirstEvent: int32(firstEvent)}
	if before.Stamp == 0 {
		t.insert(leaseKey(before.Name), &notice.State, store.Conflict)
	} else {
		t.put(leaseKey(before.Name), &notice.State)
	}
	t.notices = append(t.notices, notice)
	return true
}

// renew counts on from the stored renewals, whatever the change began with.
func (t *transaction) renew(change *lease.Change) (swapped bool) {
	stored := t.lease(change.State.Name)
	if stored == nil || stored.Stamp != change.State.Stamp {
		return false
	}
	renewed := *stored
	renewed.Renewals++
	renewed.Tenure.RenewedAt = change.Now
	t.put(leaseKey(renewed.Name), &renewed)
	t.notices = append(t.notices, &store.Notice{Kind: store.Renewed, State: lease.State{
		Name: renewed.Name, Renewals: renewed.Renewals, Tenure: lease.Tenure{RenewedAt: change.Now},
	}})
	return true
}

func (t *transaction) saveRecords(change *lease.Change) {
	name := change.State.Name
	for _, job := range change.Forgotten {
		t.put(jobKey(name, job), nil)
	}
	for _, job := range change.Jobs {
		t.putJob(name, job)
	}
	for part := range store.FenceParts {
		if fence := fenceKey(name, change.Before.Generation, part); change.ClosesFence() && t.get(fence) != nil {
			t.put(fence, nil)
		}
		if change.OpensFence() {
			t.insert(fenceKey(name, change.State.Generation, part), true, store.Stale)
		}
	}
	for _, ended := range change.Ended {
		t.insert(tenureKey(name, ended.Generation), &ended, store.Stale)
	}
	for _, reported := range change.Reported {
		t.put(tenureKey(name, reported.Generation), &reported)
	}
	if len(change.Actions) > 0 {
		earlier, _ := t.get(actionsKey(name)).([]lease.Action)
		t.put(actionsKey(name), slices.Concat(earlier, change.Actions))
	}
	for _, id := range change.Unanswered {
		if t.database.read(receiptKey(name, id), t.snapshot) != nil {
			t.fail(store.Replay, "the request has a receipt")
		}
	}
	for _, receipt := range change.Receipts {
		t.putReceipt(store.Receipt{Name: name, Receipt: receipt})
	}
}

func (t *transaction) putJob(name string, job lease.Job) {
	if t.get(jobKey(name, job.Key)) == nil {
		t.put(jobKey(name, job.Key), &job)
	}
}

// Purge implements store.Store.
func (s *Store) Purge(_ context.Context, selection store.Selection, idle time.Duration, allow func(string) bool) (int64, error) {
	now := s.process.Now()
	var purged []*lease.State
	err := s.transactPatiently(func(t *transaction) error {
		purged = nil
		if t.send() != nil {
			return t.err
		}
		for _, name := range t.database.names {
			if !selection.Matches(name) {
				continue
			}
			state := t.lease(name)
			if state == nil || !state.Purgeable(now.Add(-idle), now) || !allow(name) {
				continue
			}
			seated, err := store.SeatsInUse(t, state)
			if err != nil {
				return err
			}
			if !seated {
				purged = append(purged, state)
			}
		}
		if len(purged) == 0 || t.send() != nil {
			return t.err
		}
		for _, state := range purged {
			if state.Generation >= t.floor() {
				t.put(key{collection: floors}, state.Generation+1)
			}
			t.put(leaseKey(state.Name), nil)
			t.notices = append(t.notices, &store.Notice{Kind: store.Purged, State: lease.State{Name: state.Name}})
		}
		return t.err
	})
	if err != nil {
		return 0, err
	}
	return int64(len(purged)), nil
}
