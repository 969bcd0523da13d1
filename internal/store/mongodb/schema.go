package mongodb

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/store"
)

// newestFormat is what a new database gets.
const newestFormat = store.Format2

const (
	// No TTL index may touch these three: deleting a lease would restart its generation.
	metaCollection   = "meta"
	leasesCollection = "leases"
	fencesCollection = "fences"
	pagesCollection  = "queue_pages"

	// These are cleared by a TTL index on expiresField.
	receiptsCollection = "receipts"
	historyCollection  = "history"
	jobsCollection     = "jobs"
	expiresField       = "expires_at"

	metaID = "meta"

	jobsIndex = "scheduled"

	// prepareTimeout allows for index builds on a busy replica set.
	prepareTimeout = 30 * time.Second
)

// Prepare checks the format version and creates what is missing. Any number of
// instances may run it at once.
func (s *Store) Prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	err := s.prepare(ctx)
	if code(err) == codeUnauthorized {
		return fmt.Errorf("the MongoDB user may not use the database %q: `leased doctor` lists the privileges that it lacks", s.config.Database)
	} else if err != nil {
		return fmt.Errorf("prepare the database %q: %w", s.config.Database, err)
	}
	return nil
}

func (s *Store) prepare(ctx context.Context) error {
	existing, err := s.own.ListCollectionNames(ctx, bson.D{})
	if err != nil {
		return err
	}
	stored, err := s.stamp(ctx, slices.Contains(existing, leasesCollection))
	if err != nil {
		return err
	}
	s.meta.Store(stored)
	for _, name := range []string{leasesCollection, fencesCollection} {
		if err := s.create(ctx, name, existing); err != nil {
			return err
		}
	}
	for _, name := range []string{receiptsCollection, historyCollection, jobsCollection} {
		index := mongo.IndexModel{Keys: bson.D{{Key: expiresField, Value: 1}}, Options: options.Index().SetExpireAfterSeconds(0)}
		if _, err := s.own.Collection(name).Indexes().CreateOne(ctx, index); err != nil {
			return err
		}
	}
	if stored.settled() == store.Format1 {
		return nil
	}
	for _, guard := range guards() {
		if err := s.raise(ctx, guard); err != nil {
			return err
		}
	}
	if err := s.create(ctx, pagesCollection, existing); err != nil {
		return err
	}
	return s.indexJobs(ctx)
}

// create makes a collection, unless it is known to exist or another instance is quicker.
func (s *Store) create(ctx context.Context, name string, existing []string) error {
	if slices.Contains(existing, name) {
		return nil
	}
	err := s.own.CreateCollection(ctx, name)
	if code(err) == codeNamespaceExists {
		return nil
	}
	return err
}

// indexJobs lets the jobs be read in name order without the other leases, which have no entry.
func (s *Store) indexJobs(ctx context.Context) error {
	index := mongo.IndexModel{
		Keys:    bson.D{{Key: "_id", Value: 1}, {Key: dueAtPath, Value: 1}},
		Options: options.Index().SetName(jobsIndex).SetPartialFilterExpression(bson.M{dueAtPath: bson.M{"$exists": true}}),
	}
	_, err := s.own.Collection(leasesCollection).Indexes().CreateOne(ctx, index, options.CreateIndexes().SetCommitQuorumMajority())
	return err
}

// stamp returns the meta document, and writes it first in a new database.
func (s *Store) stamp(ctx context.Context, hasLeases bool) (*meta, error) {
	stored, err := s.readMeta(ctx)
	if errors.Is(err, mongo.ErrNoDocuments) {
		if hasLeases {
			return nil, errors.New("it has a collection named leases that leased did not stamp with a format version: choose another with --database")
		}
		err = s.own.Collection(metaCollection).FindOneAndUpdate(ctx, bson.M{"_id": metaID},
			bson.M{"$setOnInsert": meta{Format: newestFormat, Epoch: rand.Int64()}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(stored)
	}
	if err == nil && stored.Format > newestFormat {
		err = fmt.Errorf("it has format version %d and this leased reads up to %d: upgrade leased", stored.Format, newestFormat)
	}
	return stored, err
}

func (s *Store) readMeta(ctx context.Context) (*meta, error) { return readMeta(ctx, s.own) }

func readMeta(ctx context.Context, database *mongo.Database) (*meta, error) {
	stored := &meta{}
	return stored, database.Collection(metaCollection).FindOne(ctx, bson.M{"_id": metaID}).Decode(stored)
}
