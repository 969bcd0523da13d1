package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
)

// Purge removes the idle leases under a prefix that allow accepts. It returns
// how many it has removed, even with an error.
func (s *Store) Purge(ctx context.Context, prefix string, idle time.Duration, allow func(name string) bool) (int64, error) {
	now := time.Now()
	return s.eachBatch(ctx, prefix, func(t *Transaction, states []lease.State) (int64, error) {
		var names []string
		var floor int64
		for _, state := range states {
			if state.Purgeable(now.Add(-idle), now) && allow(state.Name) {
				// One above, so that even a new lease that is never granted sorts after the old one.
				names, floor = append(names, state.Name), max(floor, state.Generation+1)
			}
		}
		if len(names) == 0 {
			return 0, nil
		}
		if _, err := s.own.Collection(metaCollection).UpdateByID(t.ctx, metaID, bson.M{"$max": bson.M{"floor": floor}}); err != nil {
			return 0, err
		}
		// A lease that has changed since it was read makes this conflict.
		_, err := s.own.Collection(leasesCollection).DeleteMany(t.ctx, bson.M{"_id": bson.M{"$in": names}})
		return int64(len(names)), err
	})
}

// eachBatch visits the leases under a prefix, in one transaction for each batch,
// and adds up the counts of the visits that committed.
func (s *Store) eachBatch(ctx context.Context, prefix string, visit func(*Transaction, []lease.State) (int64, error)) (total int64, err error) {
	for after := ""; ; {
		var states []lease.State
		var count int64
		err := s.transactPatiently(ctx, func(t *Transaction) (err error) {
			states = states[:0]
			err = t.find(leasesCollection, Selection{Prefix: prefix}.filter(after), scanBatch, func(_ string, document bson.Raw) error {
				states = append(states, lease.State{})
				return bson.Unmarshal(document, &states[len(states)-1])
			})
			if err == nil {
				count, err = visit(t, states)
			}
			return err
		})
		if err != nil {
			return total, err
		}
		if total += count; len(states) < scanBatch {
			return total, nil
		}
		after = states[len(states)-1].Name
	}
}
