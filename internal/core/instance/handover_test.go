package instance

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// handOver gives the holder a second to hear of it, and then the grace.
func handOver(grace time.Duration) lease.Handover {
	return lease.Handover{To: "chosen", Grace: grace, RenewAfter: func(time.Duration) time.Duration { return time.Second }}
}

// newHandover has another instance, which then dies, ask for a handover to a waiter of this one.
func newHandover(t *testing.T, grace time.Duration) (*script, *Command) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	waiter := s.acquire("chosen", "job", time.Minute, time.Hour)
	s.commit()
	s.want("shared job Acquire")
	s.elsewhere("job", handOver(grace))()
	return s, waiter
}

func TestAHolderIsRevokedAfterTheGraceHoweverItRenews(t *testing.T) {
	s, _ := newHandover(t, 4*time.Second)
	s.wait(3 * time.Second)
	s.elsewhere("job", lease.Renew{Generation: 1}, handOver(4*time.Second))()
	s.wait(2*time.Second - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.commit()
	s.want("isolated job Enforce")
	if phase := s.state("job").Phase; phase != lease.Stopping {
		t.Fatalf("the lease is %s", phase)
	}
	s.call("holder", "job", lease.Release{Generation: 1})
	s.commit()
	s.want("shared job Release", "holder: done", "chosen: generation 2")
}

func TestAnotherHandoverHasAGraceOfItsOwn(t *testing.T) {
	s, _ := newHandover(t, 4*time.Second)
	s.wait(3 * time.Second)
	s.elsewhere("job", handOver(5*time.Second))()
	s.wait(6*time.Second - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.want("isolated job Enforce")
}

func TestNobodyIsRevokedForAWaiterThatHasLeft(t *testing.T) {
	s, waiter := newHandover(t, 4*time.Second)
	s.step(AbandonCommand{waiter})
	s.commit()
	s.wait(20 * time.Second)
	s.want("isolated job Leave")
}

func TestTheGraceGoesOnWhenTheWaiterMovesHere(t *testing.T) {
	s := newScript(t)
	s.beating = []string{"here", "there"}
	s.hold("job", time.Hour, false)
	s.elsewhere("job", lease.Acquire{Key: "chosen", Holder: "chosen", Instance: "there", Wait: true}, handOver(time.Second))()
	s.wait(5 * time.Second)
	s.want()
	s.acquire("chosen", "job", time.Minute, time.Hour)
	s.wait(joinDelay)
	s.commit()
	s.wait(0)
	s.want("shared job Acquire", "isolated job Enforce")
}

func TestNobodyIsRevokedForAHandoverJustAfterAnElection(t *testing.T) {
	s, _ := newHandover(t, 0)
	s.wait(900 * time.Millisecond)
	s.elections++
	s.step(Tick{Elections: s.elections})
	s.wait(holderGrace - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.want("isolated job Enforce")
}
