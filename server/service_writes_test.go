package server

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func TestEveryKindOfOperationInOneRequest(t *testing.T) {
	n := alone(t)
	binary, err := bson.Marshal(bson.D{{Key: "_id", Value: 3}, {Key: "big", Value: int64(1<<53 + 1)}})
	mustSucceed(t, err)
	kind := func(collection string, operation *leasedv1.Operation) *leasedv1.Operation {
		operation.Database, operation.Collection = n.data.Name(), collection
		return operation
	}
	remove := func(filter string, many bool) *leasedv1.Operation {
		return kind("b", &leasedv1.Operation{Kind: &leasedv1.Operation_Delete{Delete: &leasedv1.Delete{Filter: jsonDocument(filter), Many: many}}})
	}
	replace := func(filter string) *leasedv1.Operation {
		return kind("a", &leasedv1.Operation{Kind: &leasedv1.Operation_Replace{Replace: &leasedv1.Replace{
			Filter: jsonDocument(filter), Replacement: jsonDocument(`{"new": true}`), Upsert: true,
		}}})
	}
	operations := []*leasedv1.Operation{
		n.insert("a", `{"_id": 1, "n": 1}`), n.insert("a", `{"_id": 2, "n": 2}`),
		kind("a", &leasedv1.Operation{Kind: &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{
			Document: &leasedv1.Document{Encoding: &leasedv1.Document_Bson{Bson: binary}},
		}}}),
		n.update("a", &leasedv1.Update{Filter: jsonDocument(`{"n": {"$gt": 0}}`), Update: jsonDocument(`{"$max": {"n": 2}}`), Many: true}),
		n.update("a", &leasedv1.Update{Filter: jsonDocument(`{"_id": 1}`), Pipeline: []*leasedv1.Document{jsonDocument(`{"$set": {"m": "$n"}}`)}}),
		replace(`{"_id": 2}`), replace(`{"_id": 4}`),
		n.insert("b", `{"_id": 1}`), n.insert("b", `{"_id": 2}`), n.insert("b", `{"_id": 3}`), n.insert("b", `{"_id": 4}`),
		remove(`{"_id": {"$lt": 4}}`, false), remove(`{"_id": {"$lt": 4}}`, true),
	}
	held := n.hold("job")
	response, err := n.write(held, "id", operations...)
	mustSucceed(t, err)
	var got []string
	for _, result := range response.GetResults() {
		got = append(got, fmt.Sprintf("%d%d%d%d", result.GetMatched(), result.GetModified(), result.GetInserted(), result.GetDeleted()))
	}
	wantEqual(t, "matched, modified, inserted, deleted", strings.Join(got, " "), "0010 0010 0010 2100 1100 1100 0010 0010 0010 0010 0010 1001 2002")
	wantEqual(t, "the id in BSON", bson.Raw(response.GetResults()[2].GetId().GetBson()).Lookup("_id").Int32(), 3)
	wantEqual(t, "the upserted id", response.GetResults()[6].GetId().GetJson(), `{"_id":{"$numberInt":"4"}}`)
	wantEqual(t, "a", n.contents("a"), `{"_id":1,"n":2,"m":2} {"_id":2,"new":true} {"_id":3,"big":9007199254740993} {"_id":4,"new":true}`)
	wantEqual(t, "b", n.contents("b"), `{"_id":4}`)

	n.release(held)
	replay, err := n.start().write(held, "id", operations...)
	if err != nil || !proto.Equal(replay, response) {
		t.Errorf("a replay after the tenure got %v, %v", replay, err)
	}
	_, err = n.write(held, "id", operations[0])
	wantDetails(t, err, wire.RequestIDReused)
}

func TestARefusedWriteAppliesNothingEver(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	n.mustWrite(held, n.insert("items", `{"_id": 1, "n": "text"}`))
	expecting := n.update("items", &leasedv1.Update{Filter: jsonDocument(`{"_id": 2}`), Update: jsonDocument(`{"$set": {"n": 1}}`)})
	expecting.ExpectMatched = proto.Int64(1)
	own := n.insert("leases", `{}`)
	own.Database = n.own.Name()
	refused := []struct {
		operation *leasedv1.Operation
		reason    wire.Reason
	}{
		{n.insert("items", `{"_id": 1}`), wire.DuplicateKey},
		{expecting, wire.ExpectationFailed},
		{n.update("items", &leasedv1.Update{Filter: jsonDocument(`{"_id": 1}`), Update: jsonDocument(`{"$inc": {"n": 1}}`)}), wire.WriteRejected},
		{n.update("items", &leasedv1.Update{Filter: jsonDocument(`{"$nonsense": 1}`), Update: jsonDocument(`{"$inc": {"n": 1}}`)}), wire.WriteRejected},
		{n.update("items", &leasedv1.Update{Filter: jsonDocument(`{"\u0024where": "1"}`), Update: jsonDocument(`{"$inc": {"n": 1}}`)}), wire.WriteRejected},
		{own, wire.WriteRejected},
		{n.insert("items", `{"a":`+strings.Repeat("[", 3<<20)), wire.FieldInvalid},
	}
	tryAll := func() {
		t.Helper()
		for i, test := range refused {
			_, err := n.write(held, fmt.Sprint(i), n.insert("others", `{}`), test.operation)
			wantDetails(t, err, test.reason, "operation", 1)
		}
		wantEqual(t, "the operations before the refused ones", n.contents("others"), "")
	}
	tryAll()
	// Now the first three would succeed, but their delayed copies must not.
	mustSucceed(t, n.data.Collection("items").Drop(n.ctx))
	n.mustWrite(held, n.insert("items", `{"_id": 2}`))
	tryAll()
}

func TestAWriteNeedsItsOwnTenure(t *testing.T) {
	one := alone(t)
	two := one.start()
	first := one.hold("job")
	future := &leasedv1.Lease{Name: "job", Generation: first.GetGeneration() + 1}
	_, err := one.write(future, "early", one.increment("total"))
	wantDetails(t, err, wire.StaleGeneration, "generation", 2, "highest_generation", 1, "end_reason", "UNSPECIFIED")
	wantEqual(t, "fences after a refused write", one.stored("fences", bson.M{}), 0)

	one.mustWrite(first, one.increment("total"))
	two.release(first)
	_, err = one.write(first, "", one.increment("total"))
	wantDetails(t, err, wire.StaleGeneration, "end_reason", "RELEASED")
	wantEqual(t, "fences after the tenure", one.stored("fences", bson.M{}), 0)

	second := two.hold("job")
	_, err = one.write(first, "late", one.increment("total"))
	wantDetails(t, err, wire.StaleGeneration, "highest_generation", 2, "end_reason", "RELEASED")
	_, err = one.write(second, "early", one.increment("total"))
	wantDetails(t, err, wire.StaleGeneration)
	one.wantCount("total", 1)
}

func TestCopiesOfAWriteApplyOnceAcrossInstances(t *testing.T) {
	one := alone(t)
	nodes, held := []*node{one, one.start()}, one.hold("job")
	// Of two transactions that create one collection, one fails at its commit, which is an unknown outcome.
	mustSucceed(t, one.data.CreateCollection(one.ctx, "counters"))
	var writers sync.WaitGroup
	for i := range 400 {
		writers.Go(func() {
			if _, err := nodes[i%2].write(held, fmt.Sprint(i/4), one.increment("total")); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	one.wantCount("total", 100)
}

// keepWriting increments a counter from many callers until stop is called or the
// tenure ends. stop returns how many writes were acknowledged.
func keepWriting(n *node, held *leasedv1.Lease, counter string, callers int) (count, stop func() int) {
	var mutex sync.Mutex
	var writers sync.WaitGroup
	acknowledged, stopped := 0, false
	for range callers {
		writers.Go(func() {
			for going := true; going; {
				_, err := n.write(held, "", n.increment(counter))
				if err != nil && wire.ReasonOf(err) != wire.StaleGeneration {
					n.t.Error(err)
				}
				mutex.Lock()
				if going = err == nil && !stopped; err == nil {
					acknowledged++
				}
				mutex.Unlock()
			}
		})
	}
	count = func() int {
		mutex.Lock()
		defer mutex.Unlock()
		return acknowledged
	}
	return count, func() int {
		mutex.Lock()
		stopped = true
		mutex.Unlock()
		writers.Wait()
		return count()
	}
}

func TestABusyHolderDoesNotStarveARevoke(t *testing.T) {
	one := alone(t)
	two, held := one.start(), one.hold("job")
	count, stop := keepWriting(one, held, "total", 64)
	testbed.Eventually(t, "writes to flow", func() bool { return count() > 200 })
	_, err := two.Revoke(one.ctx, &leasedv1.RevokeRequest{Name: "job"})
	mustSucceed(t, err)
	atRevoke := one.contents("counters")
	one.wantCount("total", stop())
	wantEqual(t, "the data once the revoke had returned", atRevoke, one.contents("counters"))
}

const slowSum = `{"$reduce": {"input": {"$range": [0, "$n"]}, "initialValue": 0, "in": {"$add": ["$$value", "$$this"]}}}`

// endless is an update that MongoDB works on for minutes. It changes nothing, so
// its copies do not conflict.
func endless(n *node, held *leasedv1.Lease) *leasedv1.Operation {
	var inserts []*leasedv1.Operation
	for range 1000 {
		inserts = append(inserts, n.insert("slow", `{"n": 200000}`))
	}
	n.mustWrite(held, inserts...)
	return n.update("slow", &leasedv1.Update{Filter: jsonDocument(`{"$expr": {"$lt": [` + slowSum + `, 0]}}`), Update: jsonDocument(`{"$set": {"n": 0}}`)})
}

// longWrites counts the writes that MongoDB has been running for longer than a group may.
func (s *site) longWrites() int {
	var reply struct{ Inprog []bson.Raw }
	mustSucceed(s.t, s.own.Client().Database("admin").RunCommand(s.ctx, bson.D{
		{Key: "currentOp", Value: 1}, {Key: "appName", Value: "leased/" + s.own.Name()},
		{Key: "transaction.timeActiveMicros", Value: bson.M{"$gt": 700000}}, {Key: "command.comment", Value: bson.M{"$exists": true}},
	}).Decode(&reply))
	return len(reply.Inprog)
}

func TestABadOrSlowWriteFailsAlone(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	slowUpdate := endless(n, held)
	n.mustWrite(held, n.insert("items", `{"_id": 1}`))
	// Creating it can take a write past its group's time, and it would then queue behind the slow one.
	mustSucceed(t, n.data.CreateCollection(n.ctx, "counters"))
	count, stop := keepWriting(n, held, "total", 8)
	slow := make(chan error, 1)
	go func() {
		_, err := n.write(held, "slow", n.insert("before", `{}`), slowUpdate)
		slow <- err
	}()
	_, err := n.write(held, "", n.insert("items", `{"_id": 1}`))
	wantDetails(t, err, wire.DuplicateKey)
	// Each caller gets several answers, under the same lease, before the slow write gets its own.
	before := count()
	testbed.Eventually(t, "the other writes to go on", func() bool { return count() > before+8*3 })
	wantEqual(t, "answers to the slow write so far", len(slow), 0)
	n.wantCount("total", stop())
	wantDetails(t, <-slow, wire.WriteTimeout)
	wantEqual(t, "the slow write's changes", n.contents("before"), "")
}

func TestASlowWriteDoesNotOutlastARevoke(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	slowUpdate, slow := endless(n, held), make(chan error, 1)
	go func() {
		_, err := n.write(held, "slow", slowUpdate)
		slow <- err
	}()
	testbed.Eventually(t, "MongoDB to be running the write", func() bool { return n.longWrites() > 0 })
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job"})
	mustSucceed(t, err)
	wantDetails(t, <-slow, wire.StaleGeneration, "end_reason", "REVOKED")
}

func TestAWriteThatAnotherProgramBlocksWaitsAlone(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	n.mustWrite(held, n.increment("locked"))
	unlock := n.lock(n.data.Collection("counters"), "locked")
	blocked := make(chan error, 1)
	go func() {
		_, err := n.write(held, "blocked", n.increment("locked"))
		blocked <- err
	}()
	for range 20 {
		n.mustWrite(held, n.increment("free"))
	}
	wantDetails(t, <-blocked, wire.WriteTimeout)
	unlock()
	n.wantCount("locked", 1)
}
