package main

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/dev/localmongo"
)

const dataDatabase = "bench"

type replicaSet struct {
	uri     string
	ids     []int
	client  *mongo.Client
	members []*localmongo.Member
}

func (l *lab) startMongo(ctx context.Context) (*replicaSet, error) {
	// Under the launcher's small default cache, the benchmark would measure eviction.
	running, err := localmongo.Start(ctx, localmongo.Options{
		Mongod: l.settings.mongod, Members: l.members, Args: []string{"--wiredTigerCacheSizeGB=1"},
	})
	if err != nil {
		return nil, err
	}
	l.onClose(func() { _ = running.Stop() })
	set := &replicaSet{uri: running.URI(), members: running.Members()}
	for _, member := range set.members {
		set.ids = append(set.ids, member.PID())
	}
	set.client, err = l.connect(ctx, set.uri)
	return set, err
}

// connect returns a driver whose writes are as durable as leased's, and for whose
// connections no caller waits.
func (l *lab) connect(ctx context.Context, uri string, more ...*options.ClientOptions) (*mongo.Client, error) {
	settings := options.Client().ApplyURI(uri).SetMaxPoolSize(uint64(l.callers)).
		SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)})
	driver, err := mongo.Connect(append(more, settings)...)
	if err == nil {
		l.onClose(func() { _ = driver.Disconnect(ctx) })
	}
	return driver, err
}

// directMongo is the replica set of the peers that use MongoDB without leased. It
// is not leased's, whose change stream would make them pay for an oplog reader.
func (l *lab) directMongo(ctx context.Context) (*replicaSet, error) {
	l.direct.once.Do(func() { l.direct.set, l.direct.err = l.startMongo(ctx) })
	return l.direct.set, l.direct.err
}

func (r *replicaSet) servers() processes { return processes{"mongod": r.ids} }

func (r *replicaSet) killPrimary(ctx context.Context) error {
	var hello struct{ Primary string }
	if err := r.client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello); err != nil {
		return err
	}
	for _, member := range r.members {
		if member.Address() == hello.Primary {
			member.Kill()
			return nil
		}
	}
	return fmt.Errorf("the primary, %q, is none of the members", hello.Primary)
}

// counters is a collection of documents {_id, n}, in which each caller has a
// batch of its own and adds one to every n with each call.
type counters struct {
	*mongo.Collection
	batch int
}

type counter struct {
	ID int   `bson:"_id"`
	N  int64 `bson:"n"`
}

func (r *replicaSet) newCounters(ctx context.Context, name string, callers, batch int) (counters, error) {
	documents := make([]counter, callers*batch)
	for id := range documents {
		documents[id].ID = id
	}
	collection := r.client.Database(dataDatabase).Collection(name)
	_, err := collection.InsertMany(ctx, documents)
	return counters{collection, batch}, err
}

func byID(id int) bson.D { return bson.D{{Key: "_id", Value: id}} }

func increment() bson.D { return bson.D{{Key: "$inc", Value: bson.D{{Key: "n", Value: 1}}}} }

// increment is the fenced operation that adds one to a counter.
func (c counters) increment(id int) client.Operation {
	return client.Update(dataDatabase, c.Name(), byID(id), increment())
}

// lock holds a counter in a transaction that unlock aborts.
func (c counters) lock(ctx context.Context, id int) (unlock func(), err error) {
	session, err := c.Database().Client().StartSession()
	if err != nil {
		return nil, err
	}
	unlock = func() { session.EndSession(ctx) }
	err = session.StartTransaction()
	if err == nil {
		err = matchedOne(c.UpdateOne(mongo.NewSessionContext(ctx, session), byID(id), increment()))
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// verifier checks that every counted call is majority-committed exactly once.
func (c counters) verifier(load *load) func(context.Context) error {
	return func(ctx context.Context) error {
		stored, err := readCommitted[counter](ctx, c.Collection, bson.M{})
		if err != nil {
			return err
		}
		for _, document := range stored {
			if err := sameCount(fmt.Sprint("document ", document.ID), document.N, load.counted[document.ID/c.batch]); err != nil {
				return err
			}
		}
		return sameCount("the number of documents", int64(len(stored)), int64(len(load.counted)*c.batch))
	}
}

// readCommitted returns the matching documents that a majority has.
func readCommitted[Document any](ctx context.Context, collection *mongo.Collection, filter bson.M) (found []Document, err error) {
	cursor, err := collection.Clone(options.Collection().SetReadConcern(readconcern.Majority())).Find(ctx, filter)
	if err != nil {
		return nil, err
	}
	err = cursor.All(ctx, &found)
	return found, err
}

func sameCount(what string, stored, counted int64) error {
	if stored != counted {
		return fmt.Errorf("%s: the database has %d, but the callers counted %d", what, stored, counted)
	}
	return nil
}

// matchedOne turns an update that found nothing to change into an error.
func matchedOne(result *mongo.UpdateResult, err error) error {
	if err == nil && result.MatchedCount != 1 {
		return mongo.ErrNoDocuments
	}
	return err
}
