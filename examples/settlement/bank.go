//go:build unix

package main

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const paymentCount = 100_000

func createPayments(ctx context.Context, bank *mongo.Database) error {
	payments := make([]payment, paymentCount)
	for index := range payments {
		payments[index] = payment{ID: int64(index + 1), Amount: int64(100 + index%9900)}
	}
	_, err := bank.Collection("payments").InsertMany(ctx, payments)
	return err
}

// verify trusts nothing that the workers said.
func verify(ctx context.Context, bank *mongo.Database) error {
	cursor, err := bank.Collection("payments").Aggregate(ctx, bson.A{
		bson.M{"$group": bson.M{
			"_id":    "$generation",
			"count":  bson.M{"$sum": 1},
			"amount": bson.M{"$sum": "$amount"},
			"once":   bson.M{"$sum": bson.M{"$toInt": bson.M{"$eq": bson.A{"$settlements", 1}}}},
		}},
		bson.M{"$sort": bson.M{"_id": 1}},
	})
	if err != nil {
		return err
	}
	var tenures []struct {
		Generation          int64 `bson:"_id"`
		Count, Amount, Once int64
	}
	if err := cursor.All(ctx, &tenures); err != nil {
		return err
	}
	var once, amount int64
	fmt.Println("In MongoDB:")
	for _, tenure := range tenures {
		fmt.Printf("  generation %d settled %d payments\n", tenure.Generation, tenure.Count)
		once, amount = once+tenure.Once, amount+tenure.Amount
	}
	if once != paymentCount {
		return fmt.Errorf("only %d of %d payments were settled exactly once", once, paymentCount)
	}
	var done checkpoint
	if err := bank.Collection("checkpoints").FindOne(ctx, bson.M{"_id": leaseName}).Decode(&done); err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	if done.Total != amount {
		return fmt.Errorf("the checkpoint's total is %d, but the payments add up to %d", done.Total, amount)
	}
	fmt.Printf("Verified: all %d payments were settled exactly once, and the totals agree.\n", once)
	return nil
}
