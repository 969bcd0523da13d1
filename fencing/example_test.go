package fencing_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/fencing"
	"github.com/leasedhq/leased/internal/dev/localmongo"
)

func ExampleAdvance() {
	ctx := context.Background()
	bank, stop := startBank(ctx)
	defer stop()

	// The generation comes from Lease.Generation.
	pay := func(generation int64) error {
		session, err := bank.Client().StartSession()
		if err != nil {
			return err
		}
		defer session.EndSession(ctx)
		_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			if err := fencing.Advance(ctx, bank.Collection("fences"), "settlement", generation); err != nil {
				return nil, err
			}
			return bank.Collection("payments").InsertOne(ctx, bson.M{"amount": 100})
		})
		return err
	}

	fmt.Println("the new leader:", pay(8))
	fmt.Println("the old leader is stale:", errors.Is(pay(7), fencing.ErrStale))
	// Output:
	// the new leader: <nil>
	// the old leader is stale: true
}

func ExampleGuard() {
	filter, update := fencing.Guard("settlement", 7)
	fmt.Println(filter)
	fmt.Println(update)
	// Output:
	// {"_id": "settlement","generation": {"$numberLong":"7"}}
	// {"$inc": {"writes": {"$numberLong":"1"}}}
}

func startBank(ctx context.Context) (bank *mongo.Database, stop func()) {
	replicaSet, err := localmongo.Start(ctx, localmongo.Options{})
	if err != nil {
		log.Fatal(err)
	}
	connection, err := mongo.Connect(options.Client().ApplyURI(replicaSet.URI()))
	if err != nil {
		log.Fatal(err)
	}
	return connection.Database("bank"), func() {
		if err := errors.Join(connection.Disconnect(ctx), replicaSet.Stop()); err != nil {
			log.Fatal(err)
		}
	}
}
