package model

import (
	"context"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

const (
	// streamPoll is how soon a quiet stream notices that its context has ended.
	streamPoll = 100 * time.Millisecond
	// streamLimit stands in for a context's deadline, which is on the real clock.
	streamLimit = 3 * time.Second
)

// Follow implements store.Store. A stream stays with the primary on which it was
// opened, and falls silent if that is deposed.
func (s *Store) Follow(ctx context.Context, from store.Time, receive func(*store.Notice) bool) error {
	d := s.database
	if err := s.reach(store.AttemptTimeout); err != nil {
		return err
	}
	var more scheduler.Signal
	d.streams = append(d.streams, &more)
	defer func() {
		d.streams = slices.DeleteFunc(d.streams, func(other *scheduler.Signal) bool { return other == &more })
	}()

	source, ended := s.primary, s.ender(ctx)
	var notice store.Notice
	for ended() == nil {
		if source != d.primary || s.Trouble == Cut || s.Trouble == HeldStream {
			s.process.Pause(streamPoll)
			continue
		}
		if from <= d.forgotten {
			return store.ErrGap
		}
		batch := d.log[sort.Search(len(d.log), func(i int) bool { return d.log[i].Time >= from }):]
		if len(batch) == 0 {
			s.process.Wait(&more, streamPoll)
			continue
		}
		s.process.Pause(d.roundTrip())
		for i, logged := range batch {
			notice = *logged
			notice.EndsBatch = i == len(batch)-1
			if notice.Instance == s.instance {
				notice.Kind = store.OwnHeartbeat
				notice.Instance = ""
			}
			if !receive(&notice) {
				return nil
			}
			from = logged.Time + 1
		}
	}
	return ended()
}

// ender returns a context's Err, in a form that does not depend on the real clock.
func (s *Store) ender(ctx context.Context) func() error {
	if _, limited := ctx.Deadline(); !limited {
		return ctx.Err
	}
	deadline := s.process.Now().Add(streamLimit)
	return func() error {
		if s.process.Now().After(deadline) {
			return context.DeadlineExceeded
		}
		return nil
	}
}

func (s *Store) reachTime(at store.Time) error {
	if err := s.reach(store.AttemptTimeout); err != nil {
		return err
	}
	if at > s.primary.latest {
		return errUnreachable
	}
	return nil
}

// Leases implements store.Store.
func (s *Store) Leases(_ context.Context, at store.Time, scan store.Scan) iter.Seq2[lease.State, error] {
	return func(yield func(lease.State, error) bool) {
		if err := s.reachTime(at); err != nil {
			yield(lease.State{}, err)
			return
		}
		for _, name := range slices.Clone(s.database.names) {
			state, exists := s.database.read(leaseKey(name), at).(*lease.State)
			if !exists || name <= scan.After || !scan.Matches(name) || scan.JobsOnly && state.Schedule == nil {
				continue
			}
			active := !state.Idle() || state.Disabled || len(state.BansAt(s.process.Now())) > 0
			if (active || !scan.ActiveOnly) && !yield(*state, nil) {
				return
			}
		}
	}
}

// History implements store.Store.
func (s *Store) History(_ context.Context, at store.Time, name string, below int64, limit int) ([]lease.Tenure, error) {
	if err := s.reachTime(at); err != nil {
		return nil, err
	}
	var past []lease.Tenure
	for _, generation := range slices.Backward(s.database.ended[name]) {
		tenure, exists := s.database.read(tenureKey(name, generation), at).(*lease.Tenure)
		if exists && generation < below && len(past) < limit {
			past = append(past, *tenure)
		}
	}
	return past, nil
}

// Actions implements store.Store.
func (s *Store) Actions(_ context.Context, at store.Time, name string, below lease.Position, limit int) ([]lease.Action, error) {
	if err := s.reachTime(at); err != nil {
		return nil, err
	}
	var found []lease.Action
	all, _ := s.database.read(actionsKey(name), at).([]lease.Action)
	for _, action := range slices.Backward(all) {
		if action.Before(below) && len(found) < limit {
			found = append(found, action)
		}
	}
	return found, nil
}
