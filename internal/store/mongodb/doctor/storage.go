package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	samples = 7
	// slowCommit is where the shortest TTL stops being usable: a renewal may wait for
	// the commit in flight and then needs its own.
	slowCommit = wire.MinTTL / 5
)

// ttlIndexes looks for anything that would delete a generation.
func (e *examination) ttlIndexes(ctx context.Context) Finding {
	if e.unplaced(ctx) {
		return notTried("listIndexes")
	}
	var found, fixes []string
	for _, collection := range []string{"meta", "leases", "fences", "queue_pages"} {
		indexes, err := e.database.Collection(collection).Indexes().ListSpecifications(ctx)
		if err != nil {
			return warning("unknown: "+brief(err), "grant the action listIndexes on the service's database, and run doctor again")
		}
		for _, index := range indexes {
			if index.ExpireAfterSeconds != nil {
				found = append(found, fmt.Sprintf("%q on %s", index.Name, collection))
				fixes = append(fixes, fmt.Sprintf("db.getSiblingDB(%q).%s.dropIndex(%q)", e.database.Name(), collection, index.Name))
			}
		}
	}
	if len(found) > 0 {
		return failure("MongoDB would delete generations, which could then repeat: "+strings.Join(found, ", "), "run "+strings.Join(fixes, "; "))
	}
	return ok("none on meta, leases or fences")
}

func (e *examination) changeStreams(ctx context.Context) Finding {
	const advice = "instances learn of every change that way; check the user's privileges and the database's name"
	stream, err := e.database.Collection("leases").Watch(ctx, mongo.Pipeline{}, options.ChangeStream().SetMaxAwaitTime(time.Millisecond))
	if err != nil {
		return failure("cannot open one: "+brief(err), advice)
	}
	// The first batch came with the opening. Only the second takes a getMore.
	stream.TryNext(ctx)
	stream.TryNext(ctx)
	if err := cmp.Or(stream.Err(), stream.Close(ctx)); err != nil {
		return failure("cannot read and close one: "+brief(err), advice)
	}
	return ok("can be opened and read")
}

func (e *examination) roundTrip(ctx context.Context) Finding {
	ping, err := median(func() error { return e.ask(ctx, "ping", 1).Err() })
	if err != nil {
		return failure("the primary did not answer: "+brief(err), "check the network and run doctor again")
	}
	commit, err := median(func() error { return e.commitNothing(ctx) })
	if err != nil {
		return failure("cannot commit a transaction: "+brief(err), "check the user's privileges, and that most members with data are up and not lagging")
	}
	seen := fmt.Sprintf("%s to the primary, %s for a majority commit", ping.Round(10*time.Microsecond), commit.Round(10*time.Microsecond))
	if commit > slowCommit {
		return warning(seen, "every call waits at least that long; run instances near the primary, and keep TTLs well above ten commits")
	}
	return ok(seen)
}

// commitNothing commits a transaction that only reads. Unlike a plain read, that
// needs an answer from a majority.
func (e *examination) commitNothing(ctx context.Context) error {
	return e.client.UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		if err := session.StartTransaction(); err != nil {
			return err
		}
		if err := e.database.Collection("meta").FindOne(ctx, bson.D{}).Err(); err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
			return err
		}
		return session.CommitTransaction(ctx)
	})
}

func median(action func() error) (time.Duration, error) {
	times := make([]time.Duration, samples)
	for i := range times {
		start := time.Now()
		if err := action(); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[samples/2], nil
}
