package main

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	crowdDocuments = 2000
	scansPerWrite  = 500
	// crawlTime is just under the 250 ms after which a shared transaction is given up.
	crawlTime = 200 * time.Millisecond
)

func crowdCounters(ctx context.Context, service *service) (counters, error) {
	return service.mongo.newCounters(ctx, "crowd", crowdDocuments, 1)
}

// duplicates insert a new key, and then one that exists.
func duplicates(ctx context.Context, service *service) (crowd, error) {
	counters, err := crowdCounters(ctx, service)
	insert := func(id any) []client.Operation {
		return []client.Operation{client.Insert(dataDatabase, counters.Name(), bson.M{"_id": id})}
	}
	return crowd{
		calm:     func(int) []client.Operation { return insert(bson.NewObjectID()) },
		troubled: func(caller int) []client.Operation { return insert(caller % crowdDocuments) },
		refusal:  leasedv1.ErrorReason_ERROR_REASON_DUPLICATE_KEY,
	}, err
}

// expectations update one document, and expect to match one and then two.
func expectations(ctx context.Context, service *service) (crowd, error) {
	counters, err := crowdCounters(ctx, service)
	expecting := func(matched int64) func(int) []client.Operation {
		return func(caller int) []client.Operation {
			return []client.Operation{counters.increment(caller % crowdDocuments).ExpectMatched(matched)}
		}
	}
	return crowd{calm: expecting(1), troubled: expecting(2), refusal: leasedv1.ErrorReason_ERROR_REASON_EXPECTATION_FAILED}, err
}

// blocked all update one document, and then one that another program's transaction holds.
func blocked(ctx context.Context, service *service) (crowd, error) {
	counters, err := crowdCounters(ctx, service)
	updating := func(id int) func(int) []client.Operation {
		return func(int) []client.Operation { return []client.Operation{counters.increment(id)} }
	}
	return crowd{
		calm: updating(0), troubled: updating(1), refusal: leasedv1.ErrorReason_ERROR_REASON_WRITE_TIMEOUT,
		startTrouble: func(ctx context.Context) (func(), error) { return counters.lock(ctx, 1) },
	}, err
}

// scans send many updates that match nothing, by _id and then by a field with no index.
func scans(ctx context.Context, service *service) (crowd, error) {
	counters, err := crowdCounters(ctx, service)
	by := func(field string) func(int) []client.Operation {
		update := client.Update(dataDatabase, counters.Name(), bson.M{field: -1}, increment())
		return func(int) []client.Operation { return slices.Repeat([]client.Operation{update}, scansPerWrite) }
	}
	return crowd{calm: by("_id"), troubled: by("n"), refusal: leasedv1.ErrorReason_ERROR_REASON_WRITE_TIMEOUT}, err
}

// crawls send one update, by _id and then with a filter that takes crawlTime.
func crawls(ctx context.Context, service *service) (crowd, error) {
	counters, err := crowdCounters(ctx, service)
	if err != nil {
		return crowd{}, err
	}
	steps := 100
	for range 3 {
		began := time.Now()
		if _, err := counters.UpdateOne(ctx, costlyFilter(steps), increment()); err != nil {
			return crowd{}, err
		}
		steps = max(int(float64(steps)*crawlTime.Seconds()/time.Since(began).Seconds()), 1)
	}
	return crowd{
		calm: func(caller int) []client.Operation {
			return []client.Operation{counters.increment(caller % crowdDocuments)}
		},
		troubled: func(int) []client.Operation {
			return []client.Operation{client.Update(dataDatabase, counters.Name(), costlyFilter(steps), increment())}
		},
	}, nil
}

// costlyFilter matches nothing, after adding up so many numbers for each document. That
// stands for a larger collection, which would take long to load.
func costlyFilter(steps int) bson.M {
	numbers := bson.M{"$range": bson.A{"$_id", bson.M{"$add": bson.A{"$_id", steps}}}}
	return bson.M{"$expr": bson.M{"$lt": bson.A{bson.M{"$sum": numbers}, 0}}}
}
