package server

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func TestOneOfManyRivalsWinsAcrossInstances(t *testing.T) {
	one := alone(t)
	nodes := []*node{one, one.start(), one.start()}
	for round := range 5 {
		results := make(chan acquired, 30)
		var rivals sync.WaitGroup
		for i := range cap(results) {
			rivals.Go(func() {
				granted, err := nodes[i%3].Acquire(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "same label"})
				results <- acquired{lease: granted.GetLease(), err: err}
			})
		}
		rivals.Wait()
		close(results)
		var winners []*leasedv1.Lease
		for result := range results {
			if result.err == nil {
				winners = append(winners, result.lease)
			} else {
				wantDetails(t, result.err, wire.LeaseHeld, "holder", "same label", "generation", round+1)
			}
		}
		if len(winners) != 1 {
			t.Fatalf("round %d has the winners %v", round, winners)
		}
		nodes[round%3].release(winners[0])
	}
}

func TestAWaiterGetsAFullTTLPastOneThatDied(t *testing.T) {
	n := alone(t)
	first := n.hold("job")
	doomed, kill := context.WithCancel(n.ctx)
	n.queue(doomed, &leasedv1.AcquireRequest{Name: "job", Holder: "dead", RequestId: "dead"})
	n.awaitQueue("job", "dead")
	second := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "next", Ttl: seconds(2)})
	n.awaitQueue("job", "dead", "next")
	third := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "last"})
	kill()
	n.awaitQueue("job", "next", "last")
	time.Sleep(2 * time.Second) // The wait must outlast the waiter's own TTL.

	releasedAt := time.Now()
	n.release(first)
	granted := <-second
	mustSucceed(t, granted.err)
	n.mustWrite(granted.lease, n.increment("total"))
	last := <-third
	mustSucceed(t, last.err)
	if lasted := last.at.Sub(releasedAt); lasted < 2*time.Second {
		t.Errorf("the waiter's tenure lasted %v of its 2 s", lasted)
	}
	wantEqual(t, "the last generation", last.lease.GetGeneration(), 3)
}

func TestADeadHoldersLeaseIsGrantedNoSoonerThanItsTTL(t *testing.T) {
	one := alone(t)
	two := one.start()
	var cases sync.WaitGroup
	for i, timing := range []struct{ ttl, delay float64 }{{0.5, 0}, {2, 0}, {10, 0}, {0.5, 1.5}} {
		name, sent := fmt.Sprint("job", i), time.Now()
		dead := one.grant(&leasedv1.AcquireRequest{Name: name, Ttl: seconds(timing.ttl), LockDelay: seconds(timing.delay)})
		standby := two.queue(one.ctx, &leasedv1.AcquireRequest{Name: name})
		cases.Go(func() {
			granted := <-standby
			if waited := granted.at.Sub(sent); granted.err != nil || waited.Seconds() < timing.ttl+timing.delay {
				t.Errorf("with %+v the standby got %v after %v", timing, granted.err, waited)
			}
			wantRefusal(t, "renewing after the takeover", one.renew(dead), wire.LeaseLost)
		})
	}
	cases.Wait()
}

func TestRenewalsThroughOneInstanceHoldOffAnother(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.grant(&leasedv1.AcquireRequest{Name: "job", Ttl: seconds(2)})
	standby := two.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job"})
	var lastSent time.Time
	for start := time.Now(); time.Since(start) < 4*time.Second; time.Sleep(100 * time.Millisecond) {
		lastSent = time.Now()
		mustSucceed(t, one.renew(held))
	}
	// Waiters that come and go change the lease's document, and must not prolong it.
	for {
		_, err := two.Acquire(one.ctx, &leasedv1.AcquireRequest{Name: "job", Wait: seconds(0.05)})
		wantDetails(t, err, wire.LeaseHeld)
		select {
		case granted := <-standby:
			if granted.err != nil || granted.at.Sub(lastSent) < 2*time.Second {
				t.Fatalf("the standby got %v, %v after the last renewal", granted.err, granted.at.Sub(lastSent))
			}
			return
		default:
		}
	}
}

func TestOnlyObservedSilenceShortensAWait(t *testing.T) {
	old := alone(t)
	old.grant(&leasedv1.AcquireRequest{Name: "backdated", Ttl: seconds(3600)})
	old.grant(&leasedv1.AcquireRequest{Name: "silent", Ttl: seconds(3600)})
	mustSucceed(t, old.running.stop())
	longAgo := time.Now().Add(-48 * time.Hour)
	for name, fields := range map[string]bson.M{
		"backdated": {"tenure.acquired_at": longAgo, "tenure.last_renewal": longAgo, "changed_at": longAgo},
		"silent":    {"silence": lease.Silence{Duration: time.Hour - time.Second}},
	} {
		_, err := old.own.Collection("leases").UpdateByID(old.ctx, name, bson.M{"$set": fields})
		mustSucceed(t, err)
	}

	n := old.start()
	mustSucceed(t, (<-n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "silent"})).err)
	if state := n.state("backdated"); state.GetLease() == nil || state.GetTimeLeft().AsDuration() < 55*time.Minute {
		t.Fatalf("stored times have shortened a tenure: %v", state)
	}
}

func TestARetryKeepsItsPlaceAndItsAnswerOnAnotherInstance(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := two.hold("job")
	request := func() *leasedv1.AcquireRequest {
		return &leasedv1.AcquireRequest{Name: "job", Holder: "first", RequestId: "id", Value: strings.Repeat("v", wire.MaxValueBytes)}
	}
	original := one.queue(one.ctx, request())
	two.awaitQueue("job", "first")
	behind := two.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "second"})
	two.awaitQueue("job", "first", "second")
	wantEqual(t, "leases that store a waiter's value", one.stored("leases", bson.M{"$expr": bson.M{"$gt": bson.A{bson.M{"$bsonSize": "$$ROOT"}, 2048}}}), 0)

	mustSucceed(t, one.running.stop())
	wantRefusal(t, "a waiter of a stopped instance", (<-original).err, wire.StoreUnavailable)
	retry := two.queue(one.ctx, request())
	two.release(held)
	granted := <-retry
	mustSucceed(t, granted.err)
	wantEqual(t, "the replayed generation", two.grant(request()).GetGeneration(), granted.lease.GetGeneration())
	wantEqual(t, "the value", granted.lease.GetValue(), request().GetValue())

	two.release(granted.lease)
	mustSucceed(t, (<-behind).err)
	_, err := two.Acquire(one.ctx, request())
	wantDetails(t, err, wire.LeaseLost, "end_reason", "RELEASED")
	_, err = two.Acquire(one.ctx, &leasedv1.AcquireRequest{Name: "job", RequestId: "id"})
	wantDetails(t, err, wire.RequestIDReused)
}

func TestAnOfferPassesAnInstanceThatIsGone(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := two.hold("job")
	one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "stranded"})
	two.awaitQueue("job", "stranded")
	behind := two.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "alive"})
	two.awaitQueue("job", "stranded", "alive")
	mustSucceed(t, one.running.stop())
	two.release(held)
	mustSucceed(t, (<-behind).err)
	testbed.Eventually(t, "the vacant place to be given up", func() bool { return one.stored("leases", bson.M{"queue": bson.M{"$exists": true}}) == 0 })
}

func TestARefusalIsFinal(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	request := &leasedv1.AcquireRequest{Name: "job", RequestId: "id", Wait: seconds(0.05)}
	_, err := n.Acquire(n.ctx, request)
	wantDetails(t, err, wire.LeaseHeld, "holder", "holder", "waiters", 0)
	n.release(held)
	_, err = n.Acquire(n.ctx, request)
	wantDetails(t, err, wire.LeaseHeld, "holder", "holder")
}

func TestAReplayDoesNotQueueBehindItsOwnTenure(t *testing.T) {
	n := alone(t)
	request := &leasedv1.AcquireRequest{Name: "job", RequestId: "id", Ttl: seconds(600), Wait: seconds(600)}
	first := n.grant(request)
	wantEqual(t, "the replayed generation", n.grant(request).GetGeneration(), first.GetGeneration())
	wantEqual(t, "waiters", len(n.state("job").GetWaiters()), 0)
}

func TestAFullQueueRefusesWaitersButNotRenewals(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	waiting, leave := context.WithCancel(n.ctx)
	defer leave()
	for range lease.MaxWaiters {
		n.queue(waiting, &leasedv1.AcquireRequest{Name: "job"})
	}
	testbed.Eventually(t, "a full queue", func() bool { return len(n.state("job").GetWaiters()) == lease.MaxWaiters })
	wantDetails(t, (<-n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job"})).err, wire.Overloaded, "retry_after_ms", 1000)
	mustSucceed(t, n.renew(held))
	leave()
	n.awaitQueue("job")
}

func TestABlockedLeaseHoldsUpNoOther(t *testing.T) {
	n := alone(t)
	blocked, others := n.hold("blocked"), []*leasedv1.Lease{n.hold("a"), n.hold("b"), n.hold("c")}
	unlock := n.lock(n.own.Collection("leases"), "blocked")
	stuck := make(chan error, 1)
	go func() { stuck <- n.renew(blocked) }()
	for range 10 {
		for _, other := range others {
			mustSucceed(t, n.renew(other))
		}
	}
	wantEqual(t, "answers for the locked lease", len(stuck), 0)
	unlock()
	mustSucceed(t, <-stuck)
}

func TestNoAnswerComesWithoutACommit(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.mustWrite(held, n.insert("items", `{"_id": 1}`))
	// This commit takes effect and reports that it has not, as when its session is killed.
	heal := n.failCommands(bson.M{"writeConcernError": bson.M{"code": 11601, "errmsg": "secret driver text"}}, "commitTransaction")
	for what, call := range map[string]func() error{
		"check": func() error {
			_, err := n.Check(n.ctx, &leasedv1.CheckRequest{Name: "job", Generation: 1})
			return err
		},
		"get":         func() error { _, err := n.Get(n.ctx, &leasedv1.GetRequest{Name: "job"}); return err },
		"held":        func() error { _, err := n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "job"}); return err },
		"lost":        func() error { return n.renew(&leasedv1.Lease{Name: "job", Generation: 9}) },
		"renewed":     func() error { return n.renew(held) },
		"duplicate":   func() error { _, err := n.write(held, "", n.insert("items", `{"_id": 1}`)); return err },
		"incremented": func() error { _, err := n.write(held, "once", n.increment("total")); return err },
	} {
		err := call()
		wantRefusal(t, what, err, wire.StoreUnavailable)
		if strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("the driver's text reached the caller: %v", err)
		}
	}
	heal()
	_, err := n.write(held, "once", n.increment("total"))
	mustSucceed(t, err)
	n.wantCount("total", 1)
}

func TestBadFieldsAreNamed(t *testing.T) {
	n := alone(t)
	acquire := func(request *leasedv1.AcquireRequest) error { _, err := n.Acquire(n.ctx, request); return err }
	failure := func(_ any, err error) error { return err }
	for _, test := range []struct {
		field string
		err   error
	}{
		{"name", acquire(&leasedv1.AcquireRequest{})},
		{"name", acquire(&leasedv1.AcquireRequest{Name: "a\x1f0"})},
		{"holder", acquire(&leasedv1.AcquireRequest{Name: "a", Holder: strings.Repeat("h", 257)})},
		{"ttl", acquire(&leasedv1.AcquireRequest{Name: "a", Ttl: seconds(0)})},
		{"ttl", acquire(&leasedv1.AcquireRequest{Name: "a", Ttl: seconds(86401)})},
		{"ttl", acquire(&leasedv1.AcquireRequest{Name: "a", Ttl: &durationpb.Duration{Seconds: 5, Nanos: -1}})},
		{"wait", acquire(&leasedv1.AcquireRequest{Name: "a", Wait: seconds(-1)})},
		{"lock_delay", acquire(&leasedv1.AcquireRequest{Name: "a", LockDelay: seconds(61)})},
		{"value", acquire(&leasedv1.AcquireRequest{Name: "a", Value: strings.Repeat("v", 4097)})},
		{"job_key", acquire(&leasedv1.AcquireRequest{Name: "a", JobKey: "\n"})},
		{"request_id", acquire(&leasedv1.AcquireRequest{Name: "a", RequestId: "\t"})},
		{"generation", n.renew(&leasedv1.Lease{Name: "a"})},
		{"generation", failure(n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "a", Generation: -1}))},
		{"ban", failure(n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "a", Ban: seconds(31 * 86400)}))},
		{"reason", failure(n.Disable(n.ctx, &leasedv1.DisableRequest{Name: "a", Reason: "\x1b[2J"}))},
		{"job_key", failure(n.ForgetJob(n.ctx, &leasedv1.ForgetJobRequest{Name: "a"}))},
		{"idle", failure(n.Purge(n.ctx, &leasedv1.PurgeRequest{}))},
		{"page_size", failure(n.List(n.ctx, &leasedv1.ListRequest{PageSize: 1001}))},
		{"operations", failure(n.write(&leasedv1.Lease{Name: "a", Generation: 1}, ""))},
	} {
		wantDetails(t, test.err, wire.FieldInvalid, "field", test.field)
	}
	wantEqual(t, "stored leases", n.stored("leases", bson.M{"_id": bson.M{"$type": "string"}}), 0)
}
