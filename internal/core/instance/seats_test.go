package instance

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// sit asks for one of the two seats of "job".
func (s *script) sit(caller string, wait time.Duration) *Command {
	c := &Command{Name: "job", Rule: &lease.Acquire{Key: caller, Holder: caller, TTL: time.Hour, Seats: 2}, Wait: wait, Caller: caller}
	s.step(c)
	return c
}

// fullHouse has both seats held, and the waiters parked.
func fullHouse(t *testing.T, waiters ...string) *script {
	s := newScript(t)
	s.wait(time.Millisecond)
	for _, caller := range append([]string{"a", "b"}, waiters...) {
		s.sit(caller, time.Hour)
		s.commit()
	}
	s.log = nil
	return s
}

func TestWaitersRestUntilASeatIsFree(t *testing.T) {
	s := fullHouse(t, "c", "d")
	s.wait(30 * time.Second)
	s.want()
	s.elsewhere("job#seat-2", lease.Release{Generation: 1})()
	s.want("shared job Acquire")
	s.commit()
	s.want("c: generation 2")
	s.wait(20 * time.Second)
	s.want()
}

func TestSeatsThatAreFreeTogetherAreClaimedInOneCommit(t *testing.T) {
	s := fullHouse(t, "c", "d", "e")
	s.elsewhere("job#seat-1", lease.Release{Generation: 1})()
	s.elsewhere("job#seat-2", lease.Release{Generation: 1})()
	s.commit()
	s.want("shared job Acquire", "c: generation 2", "d: generation 2")
}

func TestAClaimThatFindsItsSeatTakenDoesNotSpin(t *testing.T) {
	s := fullHouse(t, "c")
	s.elsewhere("job#seat-1", lease.Release{Generation: 1})()
	s.elsewhere("job#seat-1", lease.Disable{}) // Its notice is late.
	s.commit()
	s.wait(30 * time.Second)
	s.want("shared job Acquire")
	s.elsewhere("job#seat-1", lease.Enable{})()
	s.commit()
	s.want("shared job Acquire", "c: generation 2")
}

func TestASeatWhoseCallerHasGoneIsHandedBack(t *testing.T) {
	s := newScript(t)
	s.step(AbandonCommand{s.sit("a", 0)})
	s.commit()
	s.commit()
	s.want("shared job Acquire", "shared job#seat-1 Release")
	if seat := s.state("job#seat-1"); seat.Tenure.EndReason != lease.Released {
		t.Errorf("the seat is %+v", seat)
	}
}

func TestASeatsHolderIsRevokedAfterTheGraceOfAHandover(t *testing.T) {
	s := fullHouse(t, "c", "d")
	s.call("operator", "job#seat-1", lease.Handover{To: "d", Grace: time.Second, RenewAfter: func(time.Duration) time.Duration { return time.Second }})
	s.commit()
	s.wait(1900 * time.Millisecond)
	s.want("shared job#seat-1 Handover", "operator: done")
	s.wait(200 * time.Millisecond)
	s.commit()
	s.want("isolated job#seat-1 Enforce")
	s.elsewhere("job#seat-1", lease.Release{Generation: 1})()
	s.commit()
	s.want("shared job Acquire", "d: generation 2")
}
