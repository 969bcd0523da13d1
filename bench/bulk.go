package main

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	bulkDocuments, insertedDocuments = 100_000, 10_000
	// bulkRounds is one, because a single call lasts for many rounds.
	bulkRounds = 1

	growthFactor = 10
	// timeTolerance allows for the spread between two single runs. Time that grew
	// with the square of the work would be 100 times as long.
	timeTolerance = 1.5
)

// A bulk is a program in which each call handles a number of documents.
type bulk func(documents int) program

// scan reads a whole collection.
func scan(documents int) program {
	return func(ctx context.Context, lab *lab, via route) (contestant, error) {
		counters, err := via.set.newCounters(ctx, "counters", 1, documents)
		load := newLoad(lab.callers, documents, func(ctx context.Context, _ int) error {
			cursor, err := via.database.Collection(counters.Name()).Find(ctx, bson.D{})
			if err != nil {
				return err
			}
			defer cursor.Close(ctx)
			var count, sum int64
			for cursor.Next(ctx) {
				count++
				sum += cursor.Current.Lookup("_id").AsInt64()
			}
			stored := int64(documents)
			return errors.Join(cursor.Err(), sameCount("the documents", stored, count), sameCount("the sum of the ids", stored*(stored-1)/2, sum))
		})
		return contestant{servers: via.servers, round: load.round}, err
	}
}

// updateMany has each caller add one to all of its counters.
func updateMany(documents int) program {
	return func(ctx context.Context, lab *lab, via route) (contestant, error) {
		counters, err := via.set.newCounters(ctx, "counters", lab.callers, documents)
		load := newLoad(lab.callers, documents, func(ctx context.Context, caller int) error {
			own := bson.M{"_id": bson.M{"$gte": caller * documents, "$lt": (caller + 1) * documents}}
			updated, err := via.database.Collection(counters.Name()).UpdateMany(ctx, own, increment())
			if err != nil {
				return err
			}
			return sameCount("the modified documents", updated.ModifiedCount, int64(documents))
		})
		return contestant{servers: via.servers, round: load.round, verify: counters.verifier(load)}, err
	}
}

// insertDuplicates sends unordered inserts in which every other id exists. Those are
// the same in each call, and below zero; the others count up from zero.
func insertDuplicates(documents int) program {
	return func(ctx context.Context, lab *lab, via route) (contestant, error) {
		half := documents / 2
		existing := make([]counter, half)
		for index := range existing {
			existing[index].ID = -1 - index
		}
		stored := via.set.client.Database(dataDatabase).Collection("imported")
		_, err := stored.InsertMany(ctx, existing)

		var load *load
		load = newLoad(lab.callers, documents, func(ctx context.Context, caller int) error {
			first := (int(load.counted[caller])*lab.callers + caller) * half
			batch := make([]counter, 0, documents)
			for index, old := range existing {
				batch = append(batch, counter{ID: first + index, N: 1}, counter{ID: old.ID, N: 1})
			}
			_, err := via.database.Collection(stored.Name()).InsertMany(ctx, batch, options.InsertMany().SetOrdered(false))
			return everyOtherIsADuplicate(err, half)
		})
		verify := func(ctx context.Context) error {
			added, err := readCommitted[counter](ctx, stored, bson.M{"n": 1})
			return errors.Join(err, sameCount("the inserted documents", int64(len(added)), load.total()*int64(half)))
		}
		return contestant{servers: via.servers, round: load.round, verify: verify}, err
	}
}

func everyOtherIsADuplicate(err error, duplicates int) error {
	failures, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || failures.WriteConcernError != nil {
		return errors.Join(errors.New("the insert did not report its duplicates"), err)
	}
	for position, failure := range failures.WriteErrors {
		if failure.Index != 2*position+1 || !mongo.IsDuplicateKeyError(failure.WriteError) {
			return fmt.Errorf("error %d of the insert is at index %d: %w", position, failure.Index, failure)
		}
	}
	return sameCount("the duplicates", int64(duplicates), int64(len(failures.WriteErrors)))
}

// growth runs a bulk through the gateway at a size and at ten times that, each on a new service.
func (b bulk) growth(documents int) func(context.Context, *lab) ([]result, error) {
	return func(ctx context.Context, lab *lab) ([]result, error) {
		smallSample, err := b(documents).runOnce(ctx, lab)
		if err != nil {
			return nil, err
		}
		largeSample, err := b(growthFactor*documents).runOnce(ctx, lab)
		if err != nil {
			return nil, err
		}
		small, large := summarize([]sample{smallSample}, true), summarize([]sample{largeSample}, true)
		return []result{
			judge(target{Against: "time-at-a-tenth", LowerIsBetter: true, Floor: growthFactor * timeTolerance, Goal: growthFactor}, "ms",
				large, small, largeSample),
			judge(target{Against: "memory-at-a-tenth", LowerIsBetter: true, Floor: growthFactor}, "MB",
				large.scoring(large.Memory["leased"]), small.scoring(small.Memory["leased"]), largeSample),
		}, nil
	}
}

// runOnce verifies one round through the gateway, and stops its servers.
func (p program) runOnce(ctx context.Context, lab *lab) (sample, error) {
	defer lab.close()
	prepared, err := p.throughGateway(ctx, lab)
	if err != nil {
		return sample{}, err
	}
	measured, err := prepared.measure(ctx, lab.settings.round)
	if err != nil || prepared.verify == nil {
		return measured, err
	}
	return measured, prepared.verify(ctx)
}
