package mongodb

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// restoreLeap is more grants than one lease sees between a backup and its restore.
	restoreLeap = 1 << 32
	// maxAbove leaves half of the int64 range for grants.
	maxAbove = 1 << 62

	// DefaultHistoryRetention is also what AfterRestore gives the tenures that it ends.
	DefaultHistoryRetention = 30 * 24 * time.Hour
)

// Restored counts what AfterRestore did.
type Restored struct {
	Leases, Ended int
	// Floor lies below every generation granted from now on.
	Floor int64
}

// AfterRestore makes a restored database safe to serve from. A backup cannot know
// which generations were granted after it, so every generation leaps to the
// present time in microseconds, or past above. It is safe to run again.
func AfterRestore(ctx context.Context, uri, database string, above int64) (Restored, error) {
	if above < 0 || above > maxAbove {
		return Restored{}, fmt.Errorf("--above must be from 0 to %d, not %d", int64(maxAbove), above)
	}
	s, err := connect(ctx, Config{URI: uri, Database: database, HistoryRetention: DefaultHistoryRetention})
	if err != nil {
		return Restored{}, err
	}
	defer s.Close()
	if err := s.Prepare(ctx); err != nil {
		return Restored{}, err
	}
	live, err := s.anyLive(ctx, bson.M{"_id": anyInstance()})
	if err != nil {
		return Restored{}, err
	}
	if live {
		return Restored{}, errors.New("an instance is running on this database: stop them all first")
	}
	restored := Restored{}
	restored.Floor, err = s.raiseFloor(ctx, above)
	if err == nil {
		err = s.restoreLeases(ctx, &restored)
	}
	if err != nil {
		return Restored{}, fmt.Errorf("not finished, so run it again before starting an instance: %w", err)
	}
	return restored, nil
}

func (s *Store) raiseFloor(ctx context.Context, above int64) (int64, error) {
	stored, err := s.readMeta(ctx)
	if err != nil {
		return 0, err
	}
	highest := stored.floor()
	_, err = s.eachBatch(ctx, store.Selection{}, func(_ *transaction, states []lease.State) (int64, error) {
		for _, state := range states {
			highest = max(highest, state.Generation)
		}
		return 0, nil
	})
	if err != nil {
		return 0, err
	}
	floor := max(time.Now().UnixMicro(), highest+restoreLeap, above)
	update := stored.raiseFloor(floor)
	update["$set"] = bson.M{"epoch": rand.Int64()}
	_, err = s.own.Collection(metaCollection).UpdateByID(ctx, metaID, update)
	return floor, err
}

func (s *Store) restoreLeases(ctx context.Context, restored *Restored) error {
	// A backup that was not taken at one moment can hold fences that no lease knows of.
	if _, err := s.own.Collection(fencesCollection).DeleteMany(ctx, bson.M{}); err != nil {
		return err
	}
	ended := map[string]bool{}
	count, err := s.eachBatch(ctx, store.Selection{}, func(t *transaction, states []lease.State) (int64, error) {
		needs, facts := map[string]lease.Needs{}, map[string]lease.Facts{}
		records := []string{}
		for _, state := range states {
			if state.Phase == lease.Held {
				ended[state.Name] = true
				needs[state.Name] = lease.Needs{Jobs: []string{state.Tenure.JobKey}}
				records = append(records, historyKey(state.Name, state.Generation))
			}
		}
		// Such a backup can also hold the end of a tenure that its lease still has.
		if _, err := s.own.Collection(historyCollection).DeleteMany(t.ctx, bson.M{"_id": bson.M{"$in": records}}); err != nil {
			return 0, err
		}
		if err := t.ReadFacts(needs, facts); err != nil {
			return 0, err
		}
		changes := make([]*lease.Change, len(states))
		for i, state := range states {
			changes[i] = lease.Begin(state, lease.Setting{Now: time.Now(), Facts: facts[state.Name]})
			changes[i].Restore(restored.Floor)
		}
		return int64(len(states)), t.Save(changes)
	})
	restored.Leases = int(count)
	restored.Ended = len(ended)
	if err != nil {
		return err
	}
	// Every queue is empty now, and such a backup can hold pages that none of them listed.
	_, err = s.own.Collection(pagesCollection).DeleteMany(ctx, bson.M{})
	return err
}
