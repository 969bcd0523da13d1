package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// Purge implements store.Store.
func (s *Store) Purge(ctx context.Context, selection store.Selection, idle time.Duration, allow func(name string) bool) (int64, error) {
	now := time.Now()
	return s.eachBatch(ctx, selection, func(t *transaction, states []lease.State) (int64, error) {
		var names []string
		var floor int64
		for _, state := range states {
			if !state.Purgeable(now.Add(-idle), now) || !allow(state.Name) {
				continue
			}
			seated, err := store.SeatsInUse(t, &state)
			if err != nil {
				return 0, err
			}
			if !seated {
				// One above, so that even a new lease that is never granted sorts after the old one.
				floor = max(floor, state.Generation+1)
				names = append(names, state.Name)
			}
		}
		if len(names) == 0 {
			return 0, nil
		}
		stored, err := s.readMeta(t.ctx)
		if err != nil {
			return 0, err
		}
		if _, err := s.own.Collection(metaCollection).UpdateByID(t.ctx, metaID, stored.raiseFloor(floor)); err != nil {
			return 0, err
		}
		// A lease that has changed since it was read makes this conflict.
		_, err = s.own.Collection(leasesCollection).DeleteMany(t.ctx, bson.M{"_id": bson.M{"$in": names}})
		return int64(len(names)), err
	})
}

// eachBatch visits the selected leases, in one transaction for each batch,
// and adds up the counts of the visits that committed. It reads no pages, so a place may be blank.
func (s *Store) eachBatch(ctx context.Context, selection store.Selection, visit func(*transaction, []lease.State) (int64, error)) (total int64, err error) {
	for after := ""; ; {
		var states []lease.State
		var count int64
		err := s.transactPatiently(ctx, func(t *transaction) (err error) {
			states = states[:0]
			err = t.find(leasesCollection, namesAfter(selection, after), scanBatch, func(_ string, document bson.Raw) error {
				state, err := decode(document, stateFields)
				states = append(states, state)
				return err
			})
			if err == nil {
				count, err = visit(t, states)
			}
			return err
		})
		if err != nil {
			return total, err
		}
		total += count
		if len(states) < scanBatch {
			return total, nil
		}
		after = states[len(states)-1].Name
	}
}
