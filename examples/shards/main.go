// Shards is a worker that takes its share of twelve shards and counts upward in
// each, with fenced writes. Run `leased dev`, and then this in several terminals:
//
//	go run ./examples/shards
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
)

const (
	group      = "examples/counters"
	shardCount = 12
)

func main() {
	endpoints := flag.String("endpoints", "127.0.0.1:7420", "the service's instances, separated by commas")
	ttl := flag.Duration("ttl", 5*time.Second, "how long a dead worker keeps its shards")
	flag.Parse()
	log.SetFlags(log.LstdFlags | log.Lmicroseconds | log.LUTC)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*endpoints, ","), *ttl)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, endpoints []string, ttl time.Duration) error {
	leases, err := client.New(endpoints)
	if err != nil {
		return err
	}
	defer leases.Close()
	return leases.Shard(ctx, group, shardCount, count, client.TTL(ttl), client.OnStatus(func(_ client.Status, err error) {
		if err != nil {
			log.Println(err)
		}
	}))
}

func count(ctx context.Context, shard int, lease *client.Lease) error {
	log.Printf("took shard %d with generation %d", shard, lease.Generation())
	defer func() { log.Printf("left shard %d: %v", shard, context.Cause(ctx)) }()

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		// The lease's own context lets a write finish while the shard drains.
		_, err := lease.Write(lease.Context(),
			client.Update("examples", "counters", bson.M{"_id": shard}, bson.M{"$inc": bson.M{"count": 1}}).Upsert())
		if err != nil {
			return err
		}
	}
}
