package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
)

func ExampleClient_Lead() {
	c, err := client.New(serviceEndpoints()) // such as []string{"127.0.0.1:7420"}
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	settle := func(ctx context.Context, lease *client.Lease) error {
		fmt.Println("settling")
		_, err := lease.Write(ctx, client.Update("bank", "payments",
			bson.M{"settled": false}, bson.M{"$set": bson.M{"settled": true}}).Many())
		return err
	}
	for range 2 {
		err := c.Lead(context.Background(), "daily-settlement", settle, client.JobKey("2026-05-29"))
		if errors.Is(err, client.ErrJobCompleted) {
			fmt.Println("settled already")
		} else if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// settling
	// settled already
}

func ExampleClient_Acquire() {
	ctx := context.Background()
	c := connect()
	defer c.Close()

	lease, err := c.Acquire(ctx, "migration", client.Holder("host-a"), client.TTL(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	_, err = c.Acquire(ctx, "migration", client.Holder("host-b"))
	if refusal, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrHeld) {
		fmt.Println("held by", refusal.Details["holder"])
	}
	if err := lease.Release(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(context.Cause(lease.Context()))
	// Output:
	// held by host-a
	// the lease was released
}

func ExampleLease_Write() {
	c := connect()
	defer c.Close()

	err := c.Lead(context.Background(), "accounts", func(ctx context.Context, lease *client.Lease) error {
		if _, err := lease.Write(ctx, client.Insert("bank", "accounts", bson.M{"_id": "savings", "balance": 100})); err != nil {
			return err
		}
		for range 2 {
			// Both operations apply, or neither does.
			_, err := lease.Write(ctx,
				client.Insert("bank", "withdrawals", bson.M{"account": "savings", "amount": 70}),
				client.Update("bank", "accounts",
					bson.M{"_id": "savings", "balance": bson.M{"$gte": 70}},
					bson.M{"$inc": bson.M{"balance": -70}}).ExpectMatched(1))
			switch {
			case err == nil:
				fmt.Println("paid")
			case errors.Is(err, client.ErrExpectationFailed):
				fmt.Println("not enough money")
			default:
				return err
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// paid
	// not enough money
}

func ExampleClient_Watch() {
	ctx := context.Background()
	c := connect()
	defer c.Close()

	lease, err := c.Acquire(ctx, "reports", client.Holder("host-a"))
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range c.Watch(ctx, "reports") {
		if err != nil {
			log.Fatal(err)
		}
		if past := event.GetState().GetPrevious(); past != nil {
			fmt.Println(past.GetLease().GetHolder(), "is gone:", past.GetEndReason())
			break
		}
		if current := event.GetState().GetLease(); current != nil {
			fmt.Println(current.GetHolder(), "holds it")
			if err := lease.Release(ctx); err != nil {
				log.Fatal(err)
			}
		}
	}
	// Output:
	// host-a holds it
	// host-a is gone: END_REASON_RELEASED
}

func ExampleClient_Follow() {
	ctx := context.Background()
	c := connect()
	defer c.Close()

	lease, err := c.Acquire(ctx, "scheduler", client.Value("starting"))
	if err != nil {
		log.Fatal(err)
	}
	for leader, err := range c.Follow(ctx, "scheduler") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(leader.Value)
		if leader.Value != "starting" {
			break
		}
		if err := lease.SetValue(ctx, "10.0.0.7:8080"); err != nil {
			log.Fatal(err)
		}
	}
	if err := lease.Release(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// starting
	// 10.0.0.7:8080
}

func ExampleClient_Shard() {
	c := connect()
	defer c.Close()

	// The only worker gets every shard. This one stops once it has them all.
	ctx, stop := context.WithCancel(context.Background())
	var started sync.WaitGroup
	started.Add(3)
	go func() {
		started.Wait()
		stop()
	}()
	err := c.Shard(ctx, "orders", 3, func(ctx context.Context, shard int, _ *client.Lease) error {
		fmt.Println("serving shard", shard)
		started.Done()
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
	// Unordered output:
	// serving shard 0
	// serving shard 1
	// serving shard 2
}
