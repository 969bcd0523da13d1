package main

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

func (c *call) write(ctx context.Context, lease *client.Lease) ([]protocol.Result, error) {
	operations, err := c.operations(lease.Generation())
	if err != nil {
		return nil, err
	}
	write := lease.Write
	if c.CompleteJob {
		write = lease.WriteAndComplete
	}
	results, err := write(ctx, operations...)
	described := make([]protocol.Result, len(results))
	for index, result := range results {
		described[index] = protocol.Result{
			Matched: result.Matched, Modified: result.Modified, Inserted: result.Inserted, Deleted: result.Deleted,
		}
		if id, ok := result.ID.ObjectIDOK(); ok {
			described[index].ObjectID = id.Hex()
		}
	}
	return described, err
}

func (c *call) operations(generation int64) ([]client.Operation, error) {
	if c.Op == "increment" {
		increment := client.Update(c.Database, c.Collection, bson.M{"_id": c.Key}, bson.M{"$inc": bson.M{"count": 1}}).Upsert()
		if c.ExpectMatched != nil {
			increment = increment.ExpectMatched(*c.ExpectMatched)
		}
		return []client.Operation{increment}, nil
	}
	id, err := bson.ObjectIDFromHex("65f1a2b3c4d5e6f708192a3b")
	if err != nil {
		return nil, err
	}
	amount, err := bson.ParseDecimal128("1234567890.123456789012345678")
	if err != nil {
		return nil, err
	}
	sample := bson.D{
		{Key: "_id", Value: id},
		{Key: "at", Value: time.Date(2026, 5, 29, 12, 34, 56, 789e6, time.UTC)},
		{Key: "amount", Value: amount},
		{Key: "large", Value: int64(9007199254740993)},
		{Key: "small", Value: int64(7)},
		{Key: "count", Value: int32(7)},
		{Key: "ratio", Value: 0.5},
		{Key: "bytes", Value: []byte{0x00, 0xff}},
		{Key: "text", Value: "naïve ☃"},
		{Key: "nested", Value: bson.D{{Key: "z"}, {Key: "a", Value: bson.A{true}}}},
		{Key: "generation", Value: generation},
	}
	return []client.Operation{
		client.Insert(c.Database, c.Collection, sample),
		client.Replace(c.Database, c.Collection, bson.M{"_id": "other"}, bson.M{"n": 1}).Upsert(),
		client.Update(c.Database, c.Collection, bson.M{"n": 1}, []bson.M{{"$set": bson.M{"n": 2}}}).Many().ExpectMatched(1),
		client.Delete(c.Database, c.Collection, bson.M{"n": 2}).ExpectMatched(1),
	}, nil
}
