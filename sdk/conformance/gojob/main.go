// Gojob is an ordinary program of the Go driver, which knows nothing of leases.
// drivers_test.go runs it.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

type account struct{ Balance int }

type step func(context.Context, *mongo.Database) (any, error)

func main() {
	uri, err := connstring.Parse(os.Getenv("MONGODB_URI"))
	if err != nil {
		log.Fatal(err)
	}
	client, err := mongo.Connect(options.Client().ApplyURI(uri.Original))
	if err != nil {
		log.Fatal(err)
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var outcomes []any
		for _, next := range []step{withdraw, restock, record, reopen} {
			outcome, err := next(context.Background(), client.Database(uri.Database))
			if refusal, ok := errors.AsType[mongo.CommandError](err); ok {
				outcome = refusal.Name
			} else if err != nil {
				log.Fatal(err)
			}
			outcomes = append(outcomes, outcome)
		}
		fmt.Println(outcomes...)
	}
}

func withdraw(ctx context.Context, database *mongo.Database) (any, error) {
	var after account
	err := database.Collection("accounts").FindOneAndUpdate(ctx, bson.M{"_id": 1}, bson.M{"$inc": bson.M{"balance": -10}},
		options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&after)
	return after.Balance, err
}

func restock(ctx context.Context, database *mongo.Database) (any, error) {
	result, err := database.Collection("accounts").UpdateByID(ctx, 1, bson.M{"$inc": bson.M{"items.$[item].count": 5}},
		options.UpdateOne().SetArrayFilters([]any{bson.M{"item.sku": "b"}}))
	if err != nil {
		return nil, err
	}
	return result.ModifiedCount, nil
}

func record(ctx context.Context, database *mongo.Database) (any, error) {
	session, err := database.Client().StartSession()
	if err != nil {
		return nil, err
	}
	defer session.EndSession(ctx)
	return session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		var found account
		if err := database.Collection("accounts").FindOne(ctx, bson.M{"_id": 1}).Decode(&found); err != nil {
			return nil, err
		}
		_, err := database.Collection("ledger").InsertOne(ctx, found)
		return found.Balance, err
	})
}

func reopen(ctx context.Context, database *mongo.Database) (any, error) {
	result, err := database.Collection("accounts").InsertOne(ctx, bson.M{"_id": 1})
	if mongo.IsDuplicateKeyError(err) {
		return "duplicate", nil
	}
	return result, err
}
