package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	shortQueueCallers = 10
	queuedLease       = "lock"
	// A client renews a grant for which it has waited a sixth of the TTL. The pauses between
	// rounds would make every wait in the long queue that long at the default.
	queuedTTL = 10 * time.Minute
)

// longQueue compares hand-offs in a long queue with those in a short one, by their rate
// and by the oplog that each writes.
func longQueue(ctx context.Context, lab *lab) ([]result, error) {
	if lab.settings.baseline != "" {
		return contest{unit: "hand-offs/s", leased: newStandingQueue, peers: []peer{{}}}.run(ctx, lab)
	}
	long, short := &standingQueue{callers: lab.callers}, &standingQueue{callers: shortQueueCallers}
	results, err := contest{
		unit: "hand-offs/s", leased: long.prepare,
		peers: []peer{{short.prepare, target{Against: "leased-10", Floor: 0.8}}},
	}.run(ctx, lab)
	if err != nil {
		return nil, err
	}
	oplog := judge(target{Against: "leased-10-oplog", LowerIsBetter: true, Floor: 2}, "bytes/hand-off",
		results[0].Leased.scoring(long.bytesEach()), results[0].Other.scoring(short.bytesEach()))
	oplog.Rounds, oplog.Seconds = results[0].Rounds, results[0].Seconds
	return append(results, oplog), nil
}

// A standingQueue keeps its length from round to round: between them, the holder holds on.
// A load would let it drain at the end of each.
type standingQueue struct {
	callers int
	service *service
	grants  chan grant
	failed  chan error

	handOffs, oplogBytes int64
	// countedTo is the last entry of the oplog that oplogBytes covers.
	countedTo bson.Timestamp
}

// A grant's caller joins the queue again once released is closed.
type grant struct {
	lease    *client.Lease
	released chan struct{}
}

// newStandingQueue gives each of two builds a queue of its own.
func newStandingQueue(ctx context.Context, lab *lab) (contestant, error) {
	queue := &standingQueue{callers: lab.callers}
	return queue.prepare(ctx, lab)
}

func (q *standingQueue) prepare(ctx context.Context, lab *lab) (contestant, error) {
	var err error
	q.service, err = lab.startLeased(ctx, serviceOptions{})
	if err != nil {
		return contestant{}, err
	}
	q.grants, q.failed = make(chan grant), make(chan error, q.callers)
	calling, stop := context.WithCancel(ctx)
	var callers sync.WaitGroup
	for range q.callers {
		callers.Go(func() { q.failed <- q.call(calling) })
	}
	lab.onClose(func() {
		stop()
		callers.Wait()
	})
	if err := q.awaitFull(ctx); err != nil {
		return contestant{}, err
	}
	q.countedTo, err = q.oplogEdge(ctx, -1)
	return contestant{servers: q.service.servers(), setUp: q.countOplog, round: q.round, verify: q.verify}, err
}

func (q *standingQueue) call(ctx context.Context) error {
	for {
		lease, err := q.service.client.Acquire(ctx, queuedLease, client.Wait(client.Forever), client.TTL(queuedTTL))
		if err != nil {
			return err
		}
		granted := grant{lease: lease, released: make(chan struct{})}
		select {
		case q.grants <- granted:
			<-granted.released
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (q *standingQueue) awaitFull(ctx context.Context) error {
	for {
		response, err := q.service.stub.Get(ctx, &leasedv1.GetRequest{Name: queuedLease})
		if err != nil || len(response.GetState().GetWaiters()) == q.callers-1 {
			return err
		}
		select {
		case err := <-q.failed:
			return err
		case <-time.After(pollInterval):
		}
	}
}

func (q *standingQueue) round(ctx context.Context, length time.Duration) (sample, error) {
	var measured sample
	for start := time.Now(); measured.elapsed < length; {
		select {
		case err := <-q.failed:
			return sample{}, err
		case granted := <-q.grants:
			err := granted.lease.Release(ctx)
			close(granted.released)
			if err != nil {
				return sample{}, err
			}
		}
		elapsed := time.Since(start)
		measured.latencies = append(measured.latencies, elapsed-measured.elapsed)
		measured.elapsed = elapsed
		measured.operations++
		q.handOffs++
	}
	return measured, nil
}

func (q *standingQueue) verify(ctx context.Context) error {
	if err := q.countOplog(ctx); err != nil {
		return err
	}
	released, err := q.service.releasedTenures(ctx, queuedLease)
	if err != nil {
		return err
	}
	return sameCount("released tenures", released, q.handOffs)
}

func (q *standingQueue) bytesEach() float64 { return float64(q.oplogBytes) / float64(q.handOffs) }

func (q *standingQueue) oplog() *mongo.Collection {
	return q.service.mongo.client.Database("local").Collection("oplog.rs")
}

// oplogEdge is the time of the first entry if order is 1, and of the last if it is -1.
func (q *standingQueue) oplogEdge(ctx context.Context, order int) (bson.Timestamp, error) {
	var entry struct {
		Time bson.Timestamp `bson:"ts"`
	}
	err := q.oplog().FindOne(ctx, bson.M{}, options.FindOne().SetSort(bson.M{"$natural": order})).Decode(&entry)
	return entry.Time, err
}

// countOplog adds all that has been written since it last ran.
func (q *standingQueue) countOplog(ctx context.Context) error {
	cursor, err := q.oplog().Aggregate(ctx, bson.A{
		bson.M{"$match": bson.M{"ts": bson.M{"$gt": q.countedTo}}},
		bson.M{"$group": bson.M{"_id": nil, "bytes": bson.M{"$sum": bson.M{"$bsonSize": "$$ROOT"}}, "last": bson.M{"$max": "$ts"}}},
	})
	if err != nil {
		return err
	}
	var sums []struct {
		Bytes int64          `bson:"bytes"`
		Last  bson.Timestamp `bson:"last"`
	}
	if err := cursor.All(ctx, &sums); err != nil {
		return err
	}
	first, err := q.oplogEdge(ctx, 1)
	if err != nil {
		return err
	}
	if first.After(q.countedTo) {
		return errors.New("the oplog is too small to hold one round")
	}
	for _, sum := range sums {
		q.oplogBytes += sum.Bytes
		q.countedTo = sum.Last
	}
	return nil
}
