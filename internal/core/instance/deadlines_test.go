package instance

import (
	"fmt"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func TestASilentTenureLapsesAfterItsTTLAndNoSooner(t *testing.T) {
	s := newScript(t)
	s.hold("job", 2*time.Second, false)
	s.wait(time.Second)
	s.call("renew", "job", lease.Renew{Generation: 1})
	s.commit()
	s.want("shared job Renew", "renew: generation 1")
	s.wait(2*time.Second - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.want("isolated job Lapse")
}

func TestTheFirstWaitersInstanceExpiresAndGrantsInOneCommit(t *testing.T) {
	s := newScript(t)
	s.hold("job", 2*time.Second, false)
	s.acquire("standby", "job", time.Minute, time.Hour)
	s.commit()
	s.wait(2 * time.Second)
	s.want("shared job Acquire", "isolated job Lapse")
	s.commit()
	s.want("standby: generation 2")
}

func TestOtherInstancesLeaveTheExpiryToTheFirstWaiters(t *testing.T) {
	s := newScript(t)
	s.beating = []string{"here", "there"}
	s.hold("job", 2*time.Second, false)
	s.elsewhere("job", lease.Acquire{Key: "k", Instance: "there", Wait: true})()
	s.wait(2*time.Second + deferTime - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.want("isolated job Lapse")
}

func TestNothingLapsesDuringAnOutageOrTheGraceAfterIt(t *testing.T) {
	s := newScript(t)
	s.hold("job", 5*time.Second, false)
	s.beating = nil
	s.wait(19500 * time.Millisecond)
	s.beating = []string{"here"}
	s.wait(500*time.Millisecond + holderGrace - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.want("isolated job Lapse")
}

func TestAnElectionPutsExpiryOffAndReopensTheStream(t *testing.T) {
	s := newScript(t)
	s.hold("job", 2*time.Second, false)
	s.wait(time.Second)
	s.elections++
	if !s.machine.Step(s.now, Tick{Elections: s.elections}).Reopen {
		t.Error("the stream stays with the old primary")
	}
	s.wait(holderGrace - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.want("isolated job Lapse")
}

func TestALongSilenceIsStoredForTheNextInstance(t *testing.T) {
	s := newScript(t)
	s.hold("job", 90*time.Second, false)
	s.wait(silenceInterval + maxOffset)
	s.commit()
	s.want("isolated job NoteSilence")

	next := newScript(t)
	next.stored = s.stored
	next.elsewhere("job")()
	next.wait(29 * time.Second)
	next.want()
	next.wait(time.Second + maxOffset)
	next.want("isolated job Lapse")
}

func TestHeartbeatsThatFellIntoAGapDoNotCountAsMissed(t *testing.T) {
	s := newScript(t)
	s.beating = []string{"here", "alive"}
	s.hold("job", time.Hour, false)
	s.elsewhere("job", lease.Acquire{Key: "k", Instance: "alive", Wait: true})()
	s.wait(5 * time.Second)

	s.beating = nil
	s.wait(store.HeartbeatInterval + store.HeartbeatInterval/2)
	s.step(Gap{})
	s.step(Notice{&store.Notice{Kind: store.Revised, State: s.state("job")}})
	s.beating = []string{"here"}
	s.wait(silentAfter - checkInterval)
	s.want()
	s.wait(2*checkInterval + maxOffset)
	s.want("isolated job Vacate")
}

func TestTheWaitersOfDeadInstancesAreSkippedTogetherAndThenDropped(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	for i := range 6 {
		s.beating = append(s.beating, fmt.Sprint("dead", i))
		s.elsewhere("job", lease.Acquire{Key: fmt.Sprint(i), Instance: fmt.Sprint("dead", i), Wait: true})()
	}
	s.beating = append(s.beating, "alive")
	s.elsewhere("job", lease.Acquire{Key: "k", Instance: "alive", Wait: true})()
	s.wait(5 * time.Second)
	s.want()

	s.beating = []string{"here", "alive"}
	s.wait(silentAfter + checkInterval + maxOffset)
	s.commit()
	s.want("isolated job Vacate")
	state := s.state("job")
	if next, _ := state.Next(); next.Instance != "alive" || len(state.Queue) != 7 {
		t.Fatalf("the queue is %v", state.Queue)
	}

	s.wait(vacancyTime + maxOffset)
	s.commit()
	s.want("isolated job Sweep")
	if queue := s.state("job").Queue; len(queue) != 1 {
		t.Fatalf("the queue is %v", queue)
	}
}

func TestEachVacantPlaceIsKeptForItsOwnTime(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	for _, key := range []string{"first", "second"} {
		s.elsewhere("job", lease.Acquire{Key: key, Digest: []byte(key), Instance: "there", Wait: true}, lease.Leave{Key: key, Instance: "there"})()
		s.wait(time.Second)
	}
	s.wait(vacancyTime - 2*time.Second + maxOffset)
	s.commit()
	s.want("isolated job Sweep")
	if queue := s.state("job").Queue; len(queue) != 1 || queue[0].Key != "second" {
		t.Fatalf("the queue is %v", queue)
	}

	s.wait(time.Second)
	s.want("isolated job Sweep")
	s.commit()
	if queue := s.state("job").Queue; len(queue) != 0 {
		t.Fatalf("the queue is %v", queue)
	}
}

func TestALateStreamMakesNoInstanceLookDead(t *testing.T) {
	s := newScript(t)
	s.beating = []string{"there", "here"}
	s.hold("job", time.Hour, false)
	s.elsewhere("job", lease.Acquire{Key: "k", Instance: "there", Wait: true})()
	s.wait(time.Second)
	s.beating = nil
	s.wait(time.Minute)
	s.beating = []string{"here", "there"}
	s.wait(time.Minute / 4)
	for _, effect := range s.log {
		if effect != "isolated job NoteSilence" {
			t.Errorf("got %q", effect)
		}
	}
	if s.machine.contact.peers["there"].silent {
		t.Error("the other instance is taken for dead")
	}
}

func TestAnIdleLeaseLeavesTheMirror(t *testing.T) {
	s := newScript(t)
	s.call("reader", "job", lease.Read{})
	s.commit()
	s.wait(idleTime)
	if len(s.machine.entries)+len(s.machine.timers.queue) > 0 {
		t.Errorf("%d entries and %d timers are left", len(s.machine.entries), len(s.machine.timers.queue))
	}
}
