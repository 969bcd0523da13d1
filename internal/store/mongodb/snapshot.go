package mongodb

import (
	"cmp"
	"context"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// scanBatch bounds what one reader holds in memory. No cursor stays open between
// batches, so a slow reader costs MongoDB nothing.
const scanBatch = 250

// scanWindow is how many names MongoDB looks through in a fraction of a query's time.
const scanWindow = 5000

// maxReaders keeps a crowd of snapshots from taking the connections that renewals need.
const maxReaders = 4

// namesAfter selects the names after one. A comparison with a string matches only
// strings, which leaves the heartbeats out.
func namesAfter(s store.Selection, after string) bson.M {
	if s.Name != "" {
		return bson.M{"_id": bson.M{"$gt": after, "$eq": s.Name}}
	}
	// A lease's name has no control character, and no UTF-8 text has the byte 0xff.
	return bson.M{"_id": bson.M{"$gt": after, "$gte": cmp.Or(s.Prefix, " "), "$lt": s.Prefix + "\xff"}}
}

// Leases implements store.Store.
func (s *Store) Leases(ctx context.Context, at store.Time, scan store.Scan) iter.Seq2[lease.State, error] {
	return func(yield func(lease.State, error) bool) {
		for more := true; more; {
			states, resume, err := s.nextLeases(ctx, at, scan)
			if err != nil {
				yield(lease.State{}, err)
				return
			}
			for _, state := range states {
				if err := s.readPagesAt(ctx, at, &state); err != nil {
					yield(lease.State{}, err)
					return
				}
				if !yield(state, nil) {
					return
				}
			}
			scan.After = resume
			more = resume != ""
		}
	}
}

// nextLeases reads one batch, and returns the name to go on after, if any.
func (s *Store) nextLeases(ctx context.Context, at store.Time, scan store.Scan) (states []lease.State, resume string, err error) {
	filter := namesAfter(scan.Selection, scan.After)
	if scan.ActiveOnly {
		// No index knows which leases are active, so one query looks at a window of names only.
		last, _, err := readAt(ctx, s, at, stateFields, query{collection: leasesCollection, filter: filter, order: 1, skip: scanWindow - 1, limit: 1})
		if err != nil {
			return nil, "", err
		}
		filter = bson.M{"$and": bson.A{filter, bson.M{"$or": bson.A{
			bson.M{"phase": bson.M{"$ne": lease.Free}}, bson.M{"queue.0": bson.M{"$exists": true}}, bson.M{"disabled": true},
			bson.M{"bans.until": bson.M{"$gt": time.Now()}},
		}}}}
		if len(last) > 0 {
			resume = last[0].Name
			filter["_id"] = bson.M{"$lte": resume}
		}
	}
	batch := query{collection: leasesCollection, filter: filter, order: 1, limit: scanBatch}
	if scan.JobsOnly {
		filter[dueAtPath] = bson.M{"$exists": true}
		batch.index = jobsIndex
	}
	states, more, err := readAt(ctx, s, at, stateFields, batch)
	if more && err == nil {
		resume = states[len(states)-1].Name
	}
	return states, resume, err
}

func (s *Store) readPagesAt(ctx context.Context, at store.Time, state *lease.State) error {
	return readPages(state, func(filter bson.M, limit int) ([]page, error) {
		pages, _, err := readAt(ctx, s, at, pageFields, query{collection: pagesCollection, filter: filter, order: 1, limit: limit})
		return pages, err
	})
}

// History implements store.Store.
func (s *Store) History(ctx context.Context, at store.Time, name string, below int64, limit int) ([]lease.Tenure, error) {
	filter := bson.M{"_id": bson.M{"$gte": historyKey(name, 0), "$lt": historyKey(name, below)}}
	tenures, _, err := readAt(ctx, s, at, tenureFields, query{collection: historyCollection, filter: filter, order: -1, limit: limit})
	return tenures, err
}

// Actions implements store.Store.
func (s *Store) Actions(ctx context.Context, at store.Time, name string, below lease.Position, limit int) ([]lease.Action, error) {
	filter := bson.M{"_id": bson.M{"$gte": actionKey(name, lease.Position{}), "$lt": actionKey(name, below)}}
	actions, _, err := readAt(ctx, s, at, actionFields, query{collection: historyCollection, filter: filter, order: -1, limit: limit})
	return actions, err
}

// query reads in _id order: rising if order is 1, and falling if it is -1.
type query struct {
	collection         string
	filter             bson.M
	order, skip, limit int
	// index, if set, is the one to use.
	index string
}

// readAt reads one batch, and says whether more may follow.
func readAt[T any](ctx context.Context, s *Store, at store.Time, fields func(*codec, *T), q query) ([]T, bool, error) {
	if err := s.readers.Acquire(ctx, 1); err != nil {
		return nil, false, err
	}
	defer s.readers.Release(1)
	ctx, cancel := context.WithTimeout(ctx, 2*store.AttemptTimeout)
	defer cancel()
	command := bson.D{
		{Key: "find", Value: q.collection}, {Key: "filter", Value: q.filter}, {Key: "sort", Value: bson.M{"_id": q.order}},
		{Key: "skip", Value: q.skip}, {Key: "limit", Value: q.limit}, {Key: "batchSize", Value: q.limit}, {Key: "singleBatch", Value: true},
		{Key: "readConcern", Value: bson.M{"level": "snapshot", "atClusterTime": timestamp(at)}},
	}
	if q.index != "" {
		command = append(command, bson.E{Key: "hint", Value: q.index})
	}
	reply, err := s.own.RunCommand(ctx, command).Raw()
	if err != nil {
		return nil, false, err
	}
	documents, err := decode(reply, func(c *codec, batch *[]T) {
		nested(c, "cursor", batch, func(c *codec, batch *[]T) { list(c, "firstBatch", batch, fields) })
	})
	// MongoDB also cuts a batch short when it nears 16 MiB.
	return documents, len(documents) == q.limit || len(reply) > maxCommandBytes, err
}
