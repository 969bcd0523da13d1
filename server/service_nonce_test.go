package server

import (
	"fmt"
	"testing"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// process is the request of one of several processes that share a request id.
func process(nonce string) *leasedv1.AcquireRequest {
	return &leasedv1.AcquireRequest{Name: "job", Holder: "shared", Ttl: seconds(600), LockDelay: seconds(60), RequestId: "id", Nonce: nonce}
}

func TestOnlyTheLatestProcessWithARequestIDCanWrite(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.grant(process("first"))
	one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "waiter"})
	one.awaitQueue("job", "waiter")

	displaced := "first"
	for _, nonce := range []string{"second", "third"} {
		one.mustWrite(held, one.increment("count"))
		next := two.grant(process(nonce))
		wantEqual(t, "the new generation", next.GetGeneration(), held.GetGeneration()+1)
		_, err := one.write(held, "", one.increment("count"))
		wantDetails(t, err, wire.StaleGeneration, "end_reason", "REVOKED")
		_, err = one.Acquire(one.ctx, process(displaced))
		wantDetails(t, err, wire.LeaseLost, "generation", held.GetGeneration())
		wantEqual(t, "the generation of a retry", one.grant(process(nonce)).GetGeneration(), next.GetGeneration())
		held, displaced = next, nonce
	}
	one.wantCount("count", 2)
	one.awaitQueue("job", "waiter")

	// This is also what an instance that knows of no nonces makes of any copy.
	_, err := one.Acquire(one.ctx, process(""))
	wantDetails(t, err, wire.LeaseLost, "generation", 1)
	history, err := one.History(one.ctx, &leasedv1.HistoryRequest{Name: "job"})
	mustSucceed(t, err)
	wantEqual(t, "the reason", history.GetTenures()[0].GetRevokeReason(), "another process took over its request id")
}

func TestATakeoverStopsABusyWriter(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.grant(process("old"))
	const writers = 8
	ended := make(chan error, writers)
	for i := range writers {
		go func() {
			var err error
			for err == nil {
				_, err = one.write(held, "", one.increment(fmt.Sprint(i)))
			}
			ended <- err
		}()
	}
	testbed.Eventually(t, "writes to flow", func() bool { return one.contents("counters") != "" })
	two.grant(process("new"))
	atTakeover := one.contents("counters")
	for range writers {
		wantDetails(t, <-ended, wire.StaleGeneration)
	}
	wantEqual(t, "the data", one.contents("counters"), atTakeover)
}

func TestTheLatestProcessInheritsAPlaceInTheQueue(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.hold("job")
	first := one.queue(one.ctx, process("first"))
	one.awaitQueue("job", "shared")
	one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "waiter"})
	one.awaitQueue("job", "shared", "waiter")

	second := one.queue(one.ctx, process("second"))
	wantDetails(t, (<-first).err, wire.LeaseLost)
	third := two.queue(two.ctx, process("third"))
	wantDetails(t, (<-second).err, wire.LeaseLost)
	wantDetails(t, (<-two.queue(two.ctx, process("first"))).err, wire.LeaseLost)
	one.awaitQueue("job", "shared", "waiter")

	one.release(held)
	granted := <-third
	mustSucceed(t, granted.err)
	_, err := one.Acquire(one.ctx, process("second"))
	wantDetails(t, err, wire.LeaseLost)
	one.mustWrite(granted.lease, one.increment("count"))
}

func TestATakeoverDoesNotRepeatAJobThatAWriteCompleted(t *testing.T) {
	n := alone(t)
	old, restarted := process("old"), process("new")
	old.JobKey, restarted.JobKey = "monday", "monday"
	held := n.grant(old)
	_, err := n.FencedWrite(n.ctx, &leasedv1.FencedWriteRequest{
		Name: "job", Generation: held.GetGeneration(), Operations: []*leasedv1.Operation{n.increment("count")}, CompleteJob: true,
	})
	mustSucceed(t, err)
	_, err = n.Acquire(n.ctx, restarted)
	wantDetails(t, err, wire.JobCompleted)
	mustSucceed(t, n.renew(held))
}

func TestABadNonceIsRefused(t *testing.T) {
	n := alone(t)
	for _, request := range []*leasedv1.AcquireRequest{{Name: "job", Nonce: "without an id"}, process("a\x1eb")} {
		_, err := n.Acquire(n.ctx, request)
		wantDetails(t, err, wire.FieldInvalid, "field", "nonce")
	}
}
