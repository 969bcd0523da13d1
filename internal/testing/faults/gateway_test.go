//go:build faults

package faults

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// leaderVariable turns this test binary into a leader that can be frozen.
const leaderVariable = "LEASED_FAULTS_LEADER"

func TestAFrozenLeadersTransactionNeitherCommitsNorDelaysItsSuccessor(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	r.checkFrozenLeader("leader", nil)
	r.checkFrozenLeader("leader-and-instance", r.instances[0])
	r.verify()
}

func (r *run) checkFrozenLeader(name string, frozen *instance) {
	r.t.Helper()
	leader, successor := r.freezeLeader(name, frozen)
	if leader.Outcome != history.Lost {
		r.t.Errorf("the leader woke to %v %s; want StaleGeneration", &leader, leader.Result)
	}
	// A transaction does not wait for a lock: one that was still held would have failed it.
	if successor.Outcome != history.Done || successor.Count != 0 {
		r.t.Errorf("the successor found %d writes, and got %v %s", successor.Count, &successor, successor.Result)
	}
}

// freezeLeader freezes a process with an open transaction on instance 0, and perhaps an instance
// too. They wake once a successor has read the ledger and tried a transaction of its own.
func (r *run) freezeLeader(name string, frozen *instance) (leader, successor history.Call) {
	r.t.Helper()
	tenure := r.expect(history.Done, on(1, r.acquire(name, shortTTL, 0)))
	stopRenewing := r.keepRenewing(tenure)
	uri, err := r.fencedURI(tenure)
	must(r.t, err)
	leader = on(0, r.under(tenure, history.Write))
	leader.Route = history.Transaction
	leader.Sent = r.now()
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), fmt.Sprint(leaderVariable, "=", uri, " ", r.instances[0].gatewayAddress, " ", name, " ", leader.Request))
	process := testbed.StartProcess(r.t, command)
	r.await("the leader's transaction", func() bool { return strings.HasPrefix(process.Output(), "open\n") })

	read := history.Call{Kind: history.Read, Name: name}
	r.disturb("freeze a leader", 0, func() {
		process.Freeze()
		if frozen != nil {
			frozen.Freeze()
		}
		stopRenewing()
		took := r.stopwatch()
		next := r.expect(history.Done, on(1, r.acquire(name, time.Minute, recovery)))
		took("the successor's wait", shortTTL+isolation)
		r.expect(history.Done, read)
		d, err := r.openDriver(next, r.instances[1])
		must(r.t, err)
		defer d.close()
		successor = d.transact(recovery, nil)

		if frozen != nil {
			frozen.Thaw()
		}
		process.Thaw()
		process.Wait()
		leader.Answered = r.now()
		outcome, result, _ := strings.Cut(strings.TrimPrefix(process.Output(), "open\n"), "\n")
		leader.Outcome = history.Outcome(outcome)
		leader.Result = result
		r.record(func(h *history.History) { h.Calls = append(h.Calls, leader) })
		r.expect(history.Done, read)
	})
	return leader, successor
}

// runLeader opens a transaction, commits it once it has been frozen and thawed, prints the outcome and exits.
func runLeader(arguments string) {
	var uri, host string
	var write history.Call
	if _, err := fmt.Sscan(arguments, &uri, &host, &write.Name, &write.Request); err != nil {
		log.Fatal(err)
	}
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetHosts([]string{host}))
	if err != nil {
		log.Fatal(err)
	}
	session, err := client.StartSession()
	if err != nil {
		log.Fatal(err)
	}
	if err := stage(context.Background(), session, &write); err != nil {
		log.Fatal(err)
	}
	thawed := make(chan os.Signal, 1)
	signal.Notify(thawed, syscall.SIGCONT)
	fmt.Println("open")
	<-thawed
	if err := session.CommitTransaction(context.Background()); err != nil {
		fmt.Printf("%s\n%v", outcomeOf(err), err)
	} else {
		fmt.Println(history.Done)
	}
	os.Exit(0)
}

// retryElsewhere drops the reply to a write and to a commit, once each has applied. The
// driver sends them again, and prefers another instance for that.
func (r *run) retryElsewhere(name string) {
	r.t.Helper()
	tenure := r.expect(history.Done, r.acquire(name, time.Minute, 0))
	d, err := r.openDriver(tenure, r.instances...)
	must(r.t, err)
	defer d.close()
	d.read(recovery)
	for _, send := range []func() history.Call{
		func() history.Call { return d.write(recovery) },
		func() history.Call { return d.transact(recovery, nil) },
	} {
		r.await("a retry on another instance", func() bool {
			answer, dropped := r.dropOneReply(send)
			return dropped >= 0 && dropped != answer.Instance && answer.Outcome != history.Unknown
		})
	}
	r.expect(history.Done, r.under(tenure, history.Release))
}

// dropOneReply returns the last answer to a write, and the instance whose reply was dropped, or -1.
func (r *run) dropOneReply(send func() history.Call) (history.Call, int) {
	var dropped atomic.Int64
	dropped.Store(-1)
	for index, i := range r.instances {
		i.gatewayFront.impose(func(command bson.Raw, reply bool) fate {
			return when(dropWriteReplies(command, reply) == drop && dropped.CompareAndSwap(-1, int64(index)), drop)
		})
		defer i.gatewayFront.heal()
	}
	answer := send()
	return answer, int(dropped.Load())
}
