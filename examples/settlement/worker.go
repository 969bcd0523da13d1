//go:build unix

package main

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
)

const (
	leaseName = "settlement"
	batchSize = 1000
	// ttl is short so that the example is. Keep the default in production.
	ttl = 3 * time.Second
)

type payment struct {
	ID     int64 `bson:"_id"`
	Amount int64 `bson:"amount"`
	// Settlements counts how often the payment was settled.
	Settlements int64 `bson:"settlements"`
}

// checkpoint is where a successor resumes.
type checkpoint struct {
	LastPayment int64 `bson:"last_payment"`
	Total       int64 `bson:"total"`
}

// work is one worker process. It stands by until it leads or the job is done.
func work(ctx context.Context, name, endpoint, uri string) error {
	bank, err := openBank(uri)
	if err != nil {
		return err
	}
	leases, err := client.New([]string{endpoint})
	if err != nil {
		return err
	}
	defer leases.Close()

	err = leases.Lead(ctx, leaseName, func(ctx context.Context, lease *client.Lease) error {
		return settle(ctx, bank, leases, lease)
	}, client.Holder(name), client.TTL(ttl), client.JobKey("today"))
	if errors.Is(err, client.ErrJobCompleted) {
		return nil
	}
	return err
}

// settle goes on from the checkpoint. Nothing in a batch is safe to apply twice:
// the fence alone keeps a former leader from doing so.
func settle(ctx context.Context, bank *mongo.Database, leases *client.Client, lease *client.Lease) error {
	var done checkpoint
	err := bank.Collection("checkpoints").FindOne(ctx, bson.M{"_id": leaseName}).Decode(&done)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	for {
		payments, more, err := nextBatch(ctx, bank, done.LastPayment)
		if err != nil {
			return err
		}
		last, total := done.LastPayment, int64(0)
		for _, payment := range payments {
			last, total = payment.ID, total+payment.Amount
		}
		// The payments and the checkpoint commit together or not at all.
		batch := []client.Operation{
			client.Update("bank", "payments",
				bson.M{"_id": bson.M{"$gt": done.LastPayment, "$lte": last}},
				bson.M{"$inc": bson.M{"settlements": 1}, "$set": bson.M{"generation": lease.Generation()}},
			).Many().ExpectMatched(int64(len(payments))),
			client.Update("bank", "checkpoints",
				bson.M{"_id": leaseName},
				bson.M{"$set": bson.M{"last_payment": last}, "$inc": bson.M{"total": total}},
			).Upsert(),
		}
		write := lease.Write
		if !more {
			write = lease.WriteAndComplete
		}

		if err := awaitCue(ctx, leases, lease, done.LastPayment, batch); err != nil {
			return err
		}
		if _, err := write(ctx, batch...); err != nil || !more {
			return err
		}
		done.LastPayment = last
	}
}

func nextBatch(ctx context.Context, bank *mongo.Database, after int64) (payments []payment, more bool, err error) {
	cursor, err := bank.Collection("payments").Find(ctx, bson.M{"_id": bson.M{"$gt": after}},
		options.Find().SetSort(bson.M{"_id": 1}).SetLimit(batchSize+1))
	if err != nil {
		return nil, false, err
	}
	err = cursor.All(ctx, &payments)
	return payments[:min(len(payments), batchSize)], len(payments) > batchSize, err
}
