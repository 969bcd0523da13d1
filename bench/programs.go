package main

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// updateOne has each caller add one to its own counter.
func updateOne(ctx context.Context, lab *lab, via route) (contestant, error) {
	counters, err := via.set.newCounters(ctx, "counters", lab.callers, 1)
	collection := via.database.Collection(counters.Name())
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		return matchedOne(collection.UpdateOne(ctx, byID(caller), increment()))
	})
	return contestant{servers: via.servers, round: load.round, verify: counters.verifier(load)}, err
}

// findOne has each caller read its own counter.
func findOne(ctx context.Context, lab *lab, via route) (contestant, error) {
	counters, err := via.set.newCounters(ctx, "counters", lab.callers, 1)
	collection := via.database.Collection(counters.Name())
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		var found counter
		if err := collection.FindOne(ctx, byID(caller)).Decode(&found); err != nil {
			return err
		}
		return sameCount("the id that was read", int64(found.ID), int64(caller))
	})
	return contestant{servers: via.servers, round: load.round}, err
}

// transact has each caller read one of its two counters and add one to both.
func transact(ctx context.Context, lab *lab, via route) (contestant, error) {
	counters, err := via.set.newCounters(ctx, "counters", lab.callers, 2)
	collection := via.database.Collection(counters.Name())
	var load *load
	load = newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		session, err := via.database.Client().StartSession()
		if err != nil {
			return err
		}
		defer session.EndSession(ctx)
		_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			var found counter
			if err := collection.FindOne(ctx, byID(2*caller)).Decode(&found); err != nil {
				return nil, err
			}
			if err := matchedOne(collection.UpdateOne(ctx, byID(2*caller), increment())); err != nil {
				return nil, err
			}
			if err := matchedOne(collection.UpdateOne(ctx, byID(2*caller+1), increment())); err != nil {
				return nil, err
			}
			return nil, sameCount("the counter that was read", found.N, load.counted[caller])
		})
		return err
	})
	return contestant{servers: via.servers, round: load.round, verify: counters.verifier(load)}, err
}

// readyPerSecond is more jobs than the callers can claim.
const readyPerSecond = 10_000

// claim has every caller take the oldest ready job of one queue.
func claim(ctx context.Context, lab *lab, via route) (contestant, error) {
	stored := via.set.client.Database(dataDatabase).Collection("queue")
	queue := via.database.Collection(stored.Name())
	oldest := options.FindOneAndUpdate().SetSort(bson.D{{Key: "_id", Value: 1}})
	claimed := make([][]int, lab.callers)
	load := newLoad(lab.callers, 1, func(ctx context.Context, caller int) error {
		var job counter
		err := queue.FindOneAndUpdate(ctx, bson.M{"ready": true}, bson.M{"$set": bson.M{"ready": false, "owner": caller}}, oldest).Decode(&job)
		claimed[caller] = append(claimed[caller], job.ID)
		return err
	})

	added := 0
	refill := func(ctx context.Context) error {
		var jobs []bson.M
		for wanted := int(load.total()) + int(readyPerSecond*lab.settings.round.Seconds()) + lab.callers; added < wanted; added++ {
			jobs = append(jobs, bson.M{"_id": added, "ready": true})
		}
		_, err := stored.InsertMany(ctx, jobs)
		return err
	}
	verify := func(ctx context.Context) error {
		type job struct {
			ID    int `bson:"_id"`
			Owner int
		}
		taken, err := readCommitted[job](ctx, stored, bson.M{"ready": false})
		owners := map[int]int{}
		for _, job := range taken {
			owners[job.ID] = job.Owner
		}
		for caller, ids := range claimed {
			for _, id := range ids {
				if owner, known := owners[id]; !known || owner != caller {
					return errors.Join(err, fmt.Errorf("caller %d was given job %d, which is not stored as its own", caller, id))
				}
			}
		}
		return sameCount("the claimed jobs", int64(len(taken)), load.total())
	}
	_, err := stored.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.D{{Key: "ready", Value: 1}, {Key: "_id", Value: 1}}})
	return contestant{servers: via.servers, setUp: refill, round: load.round, verify: verify}, err
}
