package client_test

import (
	"context"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
)

func ExampleSeats() {
	c := connect()
	defer c.Close()

	err := c.Lead(context.Background(), "export", func(ctx context.Context, lease *client.Lease) error {
		fmt.Println("working as", lease.Name())
		_, err := lease.Write(ctx, client.Insert("bank", "exports", bson.M{"seat": lease.Seat()}))
		return err
	}, client.Seats(3))
	if err != nil {
		log.Fatal(err)
	}
	// Output: working as export#seat-1
}

func ExampleAlso() {
	c := connect()
	defer c.Close()

	err := c.Lead(context.Background(), "accounts", func(ctx context.Context, lease *client.Lease) error {
		fmt.Println("holding", lease.Name(), "and", lease.Also()[0].Name)
		_, err := lease.Write(ctx,
			client.Update("bank", "accounts", bson.M{"_id": 7}, bson.M{"$inc": bson.M{"balance": -5}}),
			client.Insert("bank", "entries", bson.M{"account": 7, "amount": -5}))
		return err
	}, client.Also("ledger"))
	if err != nil {
		log.Fatal(err)
	}
	// Output: holding accounts and ledger
}
