package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// These tests load MongoDB fully, so none is parallel.

// neighbour is a well-behaved lease. Its updates go through an index, whose statistics
// count every time that MongoDB finished one, whether or not its transaction committed.
type neighbour struct {
	*node
	held   *leasedv1.Lease
	change *leasedv1.Operation
}

func newNeighbour(n *node) neighbour {
	n.t.Helper()
	_, err := n.data.Collection("neighbour").Indexes().CreateOne(n.ctx, mongo.IndexModel{Keys: bson.M{"key": 1}})
	mustSucceed(n.t, err)
	held := n.hold("neighbour")
	n.mustWrite(held, n.insert("neighbour", `{"key": 1}`))
	return neighbour{n, held, n.update("neighbour", &leasedv1.Update{Filter: jsonDocument(`{"key": 1}`), Update: jsonDocument(`{"$inc": {"count": 1}}`)})}
}

func (n neighbour) attempts() int {
	n.t.Helper()
	cursor, err := n.data.Collection("neighbour").Aggregate(n.ctx, bson.A{bson.M{"$indexStats": bson.M{}}, bson.M{"$match": bson.M{"name": "key_1"}}})
	mustSucceed(n.t, err)
	var indexes []struct{ Accesses struct{ Ops int } }
	mustSucceed(n.t, cursor.All(n.ctx, &indexes))
	return indexes[0].Accesses.Ops
}

// crowd has callers of one lease repeat a write until the test ends. Each must get the
// refusal, or else succeed if that is zero. It returns a count of their answers.
func (n *node) crowd(callers int, refusal wire.Reason, operations ...*leasedv1.Operation) (answers func() int) {
	held := n.hold("crowd")
	ctx, stop := context.WithCancel(n.ctx)
	var running sync.WaitGroup
	n.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	var count atomic.Int64
	for caller := range callers {
		running.Go(func() {
			for sent := 0; ; sent++ {
				_, err := n.FencedWrite(ctx, &leasedv1.FencedWriteRequest{
					Name: held.GetName(), Generation: held.GetGeneration(), RequestId: fmt.Sprint(caller, "/", sent), Operations: operations,
				})
				if ctx.Err() != nil {
					return
				}
				if wire.ReasonOf(err) != refusal || refusal == 0 && err != nil {
					n.t.Errorf("a write of the crowd got %v, want %v", err, refusal)
					return
				}
				count.Add(1)
			}
		})
	}
	return func() int { return int(count.Load()) }
}

func TestALeaseWhoseWritesFailAbortsNoOtherLeasesWrites(t *testing.T) {
	for _, failure := range []struct {
		refusal   wire.Reason
		callers   int
		operation func(*site) *leasedv1.Operation
	}{
		{wire.DuplicateKey, 128, func(s *site) *leasedv1.Operation { return s.insert("items", `{"_id": 1}`) }},
		{wire.DuplicateKey, 16, func(s *site) *leasedv1.Operation { return s.insert("items", `{"_id": 1}`) }},
		{wire.ExpectationFailed, 128, func(s *site) *leasedv1.Operation {
			update := s.update("items", &leasedv1.Update{Filter: jsonDocument(`{"_id": 2}`), Update: jsonDocument(`{"$set": {"a": 1}}`)})
			update.ExpectMatched = new(int64(1))
			return update
		}},
		{wire.WriteRejected, 16, func(s *site) *leasedv1.Operation {
			return s.update("items", &leasedv1.Update{Filter: jsonDocument(`{"_id": 1}`), Update: jsonDocument(`{"$inc": {"text": 1}}`)})
		}},
	} {
		t.Run(fmt.Sprint(wire.ReasonName(failure.refusal), "/", failure.callers), func(t *testing.T) {
			n := newNeighbour(newSite(t).start())
			n.mustWrite(n.held, n.insert("items", `{"_id": 1, "text": "a"}`))
			answers := n.crowd(failure.callers, failure.refusal, failure.operation(n.site))
			testbed.Eventually(t, "the crowd to fail", func() bool { return answers() > 0 })
			const writes = 30
			for range writes {
				n.mustWrite(n.held, n.change)
			}
			// On a busy machine a transaction may also run out of time, and be repeated.
			if attempts := n.attempts(); attempts < writes || attempts > writes+3 {
				t.Errorf("MongoDB ran the neighbour's %d writes %d times", writes, attempts)
			}
		})
	}
}

func TestAThousandBlockedWritesTimeOutAndHoldUpNoOtherLease(t *testing.T) {
	n := newNeighbour(newSite(t).start())
	held := n.hold("crowd")
	n.mustWrite(held, n.increment("locked"), n.increment("brief"))
	defer n.lock(n.data.Collection("counters"), "locked")()
	const callers = 1000
	answers := make(chan error, callers)
	var sent sync.WaitGroup
	for caller := range callers {
		sent.Go(func() {
			// Unlike a plain call, a stream shows when its request has been sent.
			stream, err := n.NewStream(n.ctx, &grpc.StreamDesc{}, leasedv1.LeaseService_FencedWrite_FullMethodName)
			if err != nil {
				answers <- err
				return
			}
			// RecvMsg reports a failure to send.
			_ = stream.SendMsg(&leasedv1.FencedWriteRequest{
				Name: held.GetName(), Generation: held.GetGeneration(), RequestId: fmt.Sprint(caller), Operations: []*leasedv1.Operation{n.increment("locked")},
			})
			go func() { answers <- stream.RecvMsg(&leasedv1.FencedWriteResponse{}) }()
		})
	}
	sent.Wait()
	mustSucceed(t, n.renew(held))

	unlock := n.lock(n.data.Collection("counters"), "brief")
	written := make(chan error, 1)
	go func() {
		_, err := n.write(n.held, "", n.change, n.increment("brief"))
		written <- err
	}()
	testbed.Eventually(t, "the neighbour's write to conflict and be tried again", func() bool { return n.attempts() > 1 })
	unlock()
	mustSucceed(t, <-written)

	earlier := len(answers)
	for i := range callers {
		err := <-answers
		if wire.ReasonOf(err) == wire.Overloaded {
			continue
		}
		wantDetails(t, err, wire.WriteTimeout)
		if !strings.Contains(err.Error(), "other transactions") {
			t.Fatalf("the cause is not that other transactions held the document: %v", err)
		}
		if i < earlier {
			t.Fatal("the neighbour's write was answered only after the blocked ones began to time out")
		}
	}
	n.wantCount("locked", 1)
}

// slowUpdate scans a collection for about this long, and then changes its last document.
func (s *site) slowUpdate(length time.Duration) *leasedv1.Operation {
	s.t.Helper()
	const documents = 100
	scanned := s.data.Collection("scanned")
	for id := range documents {
		_, err := scanned.InsertOne(s.ctx, bson.M{"_id": id})
		mustSucceed(s.t, err)
	}
	filter := func(steps int) string {
		return fmt.Sprintf(`{"$expr": {"$eq": [{"$min": {"$range": ["$_id", {"$add": ["$_id", %d]}]}}, %d]}}`, steps, documents-1)
	}
	const trialSteps = 2000
	var trial bson.D
	mustSucceed(s.t, bson.UnmarshalExtJSON([]byte(filter(trialSteps)), false, &trial))
	var times []time.Duration
	for range 5 {
		began := time.Now()
		mustSucceed(s.t, scanned.FindOne(s.ctx, trial).Err())
		times = append(times, time.Since(began))
	}
	steps := max(int(trialSteps*length/slices.Min(times)), 1)
	return s.update("scanned", &leasedv1.Update{Filter: jsonDocument(filter(steps)), Update: jsonDocument(`{"$inc": {"count": 1}}`)})
}

func TestALargeWritePassesAnotherLeasesQueueOfLargeWrites(t *testing.T) {
	n := newNeighbour(newSite(t).start())
	const callers = 16
	n.mustWrite(n.held, slices.Repeat([]*leasedv1.Operation{n.insert("scanned", `{}`)}, 300)...)
	scan := n.update("scanned", &leasedv1.Update{Filter: jsonDocument(`{"absent": 1}`), Update: jsonDocument(`{"$set": {"a": 1}}`)})
	answers := n.crowd(callers, 0, slices.Repeat([]*leasedv1.Operation{scan}, 500)...)
	testbed.Eventually(t, "the crowd to queue", func() bool { return answers() > 0 })
	before := answers()
	n.mustWrite(n.held, slices.Repeat([]*leasedv1.Operation{n.change}, 100)...)
	if passed := answers() - before; passed >= callers/2 {
		t.Errorf("%d of the crowd's writes were answered while the neighbour's waited", passed)
	}
}

func TestALeaseWhoseWritesCrawlSharesNoTransaction(t *testing.T) {
	n := newNeighbour(newSite(t).start())
	const callers = 4
	answers := n.crowd(callers, 0, n.slowUpdate(150*time.Millisecond))
	testbed.Eventually(t, "the crowd to crawl", func() bool { return answers() > 0 })
	for until := answers() + 2*callers; answers() < until && !t.Failed(); {
		n.mustWrite(n.held, n.change)
	}
	// A transaction is one entry of the oplog.
	transactions := func(collections ...string) int64 {
		var namespaces []string
		for _, collection := range collections {
			namespaces = append(namespaces, n.data.Name()+"."+collection)
		}
		count, err := n.data.Client().Database("local").Collection("oplog.rs").CountDocuments(n.ctx, bson.M{"o.applyOps.ns": bson.M{"$all": namespaces}})
		mustSucceed(t, err)
		return count
	}
	wantEqual(t, "transactions with both leases' writes", transactions("scanned", "neighbour"), 0)
	if crowd, own := transactions("scanned"), transactions("neighbour"); crowd == 0 || own <= 2*crowd {
		t.Errorf("the neighbour committed %d times and the crowd %d times, as if they took turns", own, crowd)
	}
}
