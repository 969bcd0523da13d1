//go:build faults

package faults

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/history"
)

// Every instance's URI asks for w=1, under which the stranded primary would
// acknowledge writes that are then rolled back.
func TestRetriedIncrementsCountOnceThroughFailoversAndLostReplies(t *testing.T) {
	t.Parallel()
	r := record(startCluster(threeMembers(t)))
	tenure := r.expect(history.Done, r.acquire("counter", time.Hour, 0))
	var acknowledged atomic.Int64
	stop := r.background(func(ctx context.Context) {
		var writers sync.WaitGroup
		for writer := range 6 {
			writers.Go(func() {
				for pause(ctx, 20*time.Millisecond) {
					switch write := r.insist(on(writer%3, r.under(tenure, history.Write))); write.Outcome {
					case history.Done:
						acknowledged.Add(1)
					case history.TimedOut:
					default:
						t.Errorf("%v %s", &write, write.Result)
					}
				}
			})
		}
		writers.Wait()
	})
	progress := func() {
		goal := acknowledged.Load() + 20
		r.await("more increments", func() bool { return acknowledged.Load() >= goal })
	}

	r.disturb("failovers and lost replies", history.Everything, func() {
		for range sized(1, 5) {
			progress()
			if r.retryAfterLostReply(tenure).Outcome == history.Done {
				acknowledged.Add(1)
			}
			r.await("a commit whose reply is lost", r.instances[1].link.impose(dropCommitReplies))
			progress()
			r.instances[1].link.heal()
			strandPrimary(r.database)()
			r.awaitMembers()
		}
		progress()
		stop()
	})
	if count := r.expect(history.Done, r.under(tenure, history.Read)).Count; count != int(acknowledged.Load()) {
		t.Errorf("the counter is %d after %d acknowledged requests", count, acknowledged.Load())
	}
	r.verify()
}

// retryAfterLostReply sends a write again, to another instance, once it has been stored
// without its caller hearing so.
func (r *run) retryAfterLostReply(tenure history.Call) history.Call {
	write := on(0, r.under(tenure, history.Write))
	r.instances[0].front.DropReplies()
	answer := r.launch(write)
	r.await("the write to be stored", func() bool { return slices.Contains(r.ledgers()[write.Name].Order, write.Request) })
	r.instances[0].front.Heal()
	answer()
	return r.insist(on(1, write))
}

func (c *cluster) newClient() *client.Client {
	var addresses []string
	for _, i := range c.instances {
		addresses = append(addresses, i.front.Address())
	}
	connected, err := client.New(addresses)
	must(c.t, err)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

// candidate is a process that wants to lead, as its operator would see it.
type candidate struct {
	status  atomic.Int64
	leading atomic.Bool
}

func TestSomeoneLeadsAfterEveryOutage(t *testing.T) {
	t.Parallel()
	c := startCluster(oneMember(t))
	var candidates [2]candidate
	for i := range candidates {
		connected, self := c.newClient(), &candidates[i]
		c.background(func(ctx context.Context) {
			err := connected.Lead(ctx, "leader", func(ctx context.Context, _ *client.Lease) error {
				self.leading.Store(true)
				defer self.leading.Store(false)
				<-ctx.Done()
				return ctx.Err()
			}, client.TTL(shortTTL), client.OnStatus(func(status client.Status, _ error) { self.status.Store(int64(status)) }))
			if ctx.Err() == nil || !errors.Is(err, context.Canceled) {
				t.Errorf("a candidate gave up: %v", err)
			}
		})
	}
	is := func(i int, status client.Status) bool {
		return client.Status(candidates[i].status.Load()) == status && candidates[i].leading.Load() == (status == client.Leading)
	}
	settled := func() bool {
		return is(0, client.Leading) && is(1, client.Standby) || is(1, client.Leading) && is(0, client.Standby)
	}
	everyInstance := func(name string) func() func() {
		faults := instanceFaults()
		fault := faults[slices.IndexFunc(faults, func(f fault[*instance]) bool { return f.name == name })]
		return func() func() {
			first, second, third := fault.inject(c.instances[0]), fault.inject(c.instances[1]), fault.inject(c.instances[2])
			return func() { first(); second(); third() }
		}
	}

	c.await("a leader and a standby", settled)
	for name, outage := range map[string]func() func(){
		"the instances were killed":  everyInstance("kill an instance"),
		"the instances were cut off": everyInstance("cut an instance from its callers"),
		"MongoDB was frozen":         func() func() { return c.freeze(c.members...) },
	} {
		start, mend := time.Now(), outage()
		c.await("both to report the service unreachable while "+name, func() bool {
			return time.Since(start) > shortTTL && is(0, client.Unreachable) && is(1, client.Unreachable)
		})
		mend()
		c.await("a leader and a standby after "+name, settled)
	}
}
