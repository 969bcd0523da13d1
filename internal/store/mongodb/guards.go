package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A guard is an index that makes MongoDB refuse one kind of an older instance's writes.
// Such an instance reads the format only as it starts, so one that was frozen across
// the switch would otherwise go on.
//
// A validator would need the action collMod, which the service's role lacks. A geospatial
// index does the same job: it refuses a document in which its field is not a place, and
// holds no entry for one without the field. If MongoDB says "Can't extract geo keys" of
// a write of this program, that write has an old name from format.go, or lacks formatField.
type guard struct {
	collection string
	name       string
	keys       bson.M
	// unmarked limits the index to documents without formatField.
	unmarked bool
	// occupant, if set, makes the index unique, and is the _id of a document that takes its only key.
	occupant string

	// outdated selects the documents that the index would refuse, and update mends them.
	outdated bson.M
	update   any
}

// guards are in the order in which a switch raises them.
func guards() []guard {
	const place = "2dsphere"
	present := bson.M{"$exists": true}
	mark := bson.M{"$set": bson.M{formatField: newestFormat}}
	oldRenewal := "tenure." + oldRenewalField
	return []guard{
		// Receipts come first, or an older instance would record another guard's error as a
		// write's refusal. A partial geospatial index would double the cost of deleting one.
		{
			collection: receiptsCollection, name: "guard_receipts", keys: bson.M{formatField: 1}, unmarked: true, occupant: "guard",
			outdated: bson.M{formatField: nil, expiresField: present}, update: mark,
		},
		// This one stops heartbeats too, so an older instance turns unready.
		{
			collection: leasesCollection, name: "guard_changes", keys: bson.M{"_id": place}, unmarked: true,
			outdated: bson.M{formatField: nil}, update: mark,
		},
		{
			collection: leasesCollection, name: "guard_renewals", keys: bson.M{oldRenewal: place},
			outdated: bson.M{oldRenewal: present}, update: bson.M{"$rename": bson.M{oldRenewal: renewalPath(newestFormat)}},
		},
		{
			collection: fencesCollection, name: "guard_writes", keys: bson.M{oldLocksField: place},
			outdated: bson.M{oldLocksField: present}, update: bson.M{"$unset": bson.M{oldLocksField: true}},
		},
		// The floor moves last: an older instance that could still create a lease would start it at zero.
		{
			collection: metaCollection, name: "guard_purges", keys: bson.M{oldFloorField: place},
			outdated: bson.M{oldFloorField: present}, update: bson.A{
				bson.M{"$set": bson.M{floorField: bson.M{"$max": bson.A{"$" + floorField, "$" + oldFloorField}}}},
				bson.M{"$unset": oldFloorField},
			},
		},
	}
}

// raise builds a guard unless it exists, and fails if a document is outdated. The build
// waits for every transaction that has used the collection, so none outlasts it.
func (s *Store) raise(ctx context.Context, g guard) error {
	collection := s.own.Collection(g.collection)
	settings := options.Index().SetName(g.name)
	if g.unmarked {
		settings.SetPartialFilterExpression(bson.M{formatField: nil})
	}
	if g.occupant != "" {
		settings.SetUnique(true)
		_, err := collection.UpdateByID(ctx, g.occupant, bson.M{"$setOnInsert": bson.M{"_id": g.occupant}}, options.UpdateOne().SetUpsert(true))
		if err != nil {
			return err
		}
	}
	// By default a build would wait for every member, also one that is down.
	_, err := collection.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: g.keys, Options: settings}, options.CreateIndexes().SetCommitQuorumMajority())
	return err
}

// mend updates the outdated documents a batch at a time, each with a majority, so
// that renewals never queue behind much of it.
func (s *Store) mend(ctx context.Context, g guard) error {
	collection := s.own.Collection(g.collection)
	cursor, err := collection.Find(ctx, g.outdated, options.Find().SetProjection(bson.M{"_id": 1}).SetBatchSize(scanBatch))
	if err != nil {
		return err
	}
	defer func() { _ = cursor.Close(ctx) }()
	var batch bson.A
	for cursor.Next(ctx) {
		var document struct {
			ID any `bson:"_id"`
		}
		if err := cursor.Decode(&document); err != nil {
			return err
		}
		batch = append(batch, document.ID)
		if cursor.RemainingBatchLength() > 0 {
			continue
		}
		if _, err := collection.UpdateMany(ctx, bson.M{"_id": bson.M{"$in": batch}, "$and": bson.A{g.outdated}}, g.update); err != nil {
			return err
		}
		batch = batch[:0]
	}
	return cursor.Err()
}
