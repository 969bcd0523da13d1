package instance

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// queued is a script in which "standby" waits for "job".
func queued(t *testing.T, wait time.Duration) (*script, *Command) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	standby := s.acquire("standby", "job", time.Hour, wait)
	s.commit()
	s.want("shared job Acquire")
	return s, standby
}

func TestAReleaseHereHandsOverInItsOwnCommit(t *testing.T) {
	s, _ := queued(t, time.Hour)
	s.call("release", "job", lease.Release{Generation: 1})
	s.commit()
	s.want("shared job Release", "release: done", "standby: generation 2")
}

func TestAReleaseElsewhereWakesTheWaiter(t *testing.T) {
	s, _ := queued(t, time.Hour)
	s.elsewhere("job", lease.Release{Generation: 1})()
	s.commit()
	s.want("isolated job Acquire", "standby: generation 2")
}

func TestJoiningAQueueSharesTheNextHandOffsCommit(t *testing.T) {
	s, _ := queued(t, time.Hour)
	s.acquire("third", "job", time.Hour, time.Hour)
	s.wait(joinDelay / 2)
	s.want()
	s.call("release", "job", lease.Release{Generation: 1})
	s.want("shared job Acquire+Release")
}

func TestAWaitThatRunsOutTriesOnceMore(t *testing.T) {
	s, _ := queued(t, time.Second)
	s.wait(time.Second)
	s.commit()
	s.want("shared job Acquire", "standby: held")
}

func TestAWaiterThatGoesAwayLeavesTheQueue(t *testing.T) {
	s, standby := queued(t, time.Hour)
	s.step(AbandonCommand{standby})
	s.commit()
	s.want("shared job Leave")
	if s.machine.admitted != (admitted{}) || len(s.state("job").Queue) > 0 {
		t.Errorf("left are %+v and %v", s.machine.admitted, s.state("job").Queue)
	}
}

func TestAGrantForACallerThatHasGoneIsHandedBack(t *testing.T) {
	s := newScript(t)
	s.step(AbandonCommand{s.acquire("caller", "job", time.Hour, 0)})
	s.commit()
	s.want("shared job Acquire", "shared job Release")
}

func TestAWaiterThatWasSkippedTakesItsPlaceBack(t *testing.T) {
	s, _ := queued(t, time.Hour)
	s.elsewhere("job", lease.Vacate{Instances: []string{"here"}})()
	s.wait(joinDelay)
	s.commit()
	s.want("isolated job Acquire")
	if state := s.state("job"); state.Waiting() != 1 {
		t.Errorf("the queue is %v", state.Queue)
	}
}

func TestAnUnclaimedOfferIsPassedOver(t *testing.T) {
	s := newScript(t)
	s.beating = []string{"here", "there"}
	s.hold("job", time.Hour, false)
	s.elsewhere("job", lease.Acquire{Key: "k", Instance: "there", Wait: true}, lease.Release{Generation: 1})()
	s.acquire("standby", "job", time.Hour, time.Hour)
	s.commit()
	s.wait(offerTime + maxOffset)
	s.commit()
	s.want("isolated job Acquire", "isolated job PassOver", "standby: generation 2")
}

func TestWaitersAreSentElsewhere(t *testing.T) {
	t.Run("without contact", func(t *testing.T) {
		s, _ := queued(t, time.Hour)
		s.beating = nil
		s.wait(lostAfter + checkInterval)
		s.want("standby: " + ErrLostContact.Error())
	})
	t.Run("at shutdown", func(t *testing.T) {
		s, _ := queued(t, time.Hour)
		s.step(ShutDown{})
		s.want("standby: " + ErrShuttingDown.Error())
	})
}

func TestALostWaitersPlaceIsWithdrawn(t *testing.T) {
	for name, lose := range map[string]func(s *script, standby *Command){
		"after an unknown commit": func(s *script, standby *Command) {
			s.step(AbandonCommand{standby})
			s.commit()
			s.acquire("lost", "job", time.Hour, time.Hour)
			g := s.plan()
			s.save(g.Changes[0])
			s.step(CommandsDone{Group: g, Err: failure(store.Unknown)})
			s.step(Notice{&store.Notice{Kind: store.Revised, State: s.state("job")}})
		},
		"after leaving and then withdrawing have failed": func(s *script, standby *Command) {
			s.step(AbandonCommand{standby})
			s.abort(store.Unknown)
			s.wait(withdrawTime)
			s.abort(store.Unknown)
		},
		"after an outage": func(s *script, _ *Command) {
			s.beating = nil
			s.wait(2 * lostAfter)
			s.beating = []string{"here"}
			s.wait(store.HeartbeatInterval + instanceGrace)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, standby := queued(t, time.Hour)
			lose(s, standby)
			s.wait(withdrawTime)
			s.commit()
			if state := s.state("job"); state.Waiting() != 0 || len(state.Queue) != 1 {
				t.Errorf("the queue is %v", state.Queue)
			}
			s.log = nil
			s.wait(vacancyTime / 2)
			s.want()
		})
	}
}

func TestWithdrawingSparesARetryThatIsInATransaction(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Hour, false)
	s.acquire("standby", "job", time.Hour, time.Hour)
	s.abort(store.Unknown)
	s.acquire("standby", "job", time.Hour, time.Hour)
	s.wait(withdrawTime)
	s.commit()
	s.commit()
	s.want("shared job Acquire", "standby: failed", "shared job Acquire", "isolated job Withdraw")
	if state := s.state("job"); state.Waiting() != 1 {
		t.Errorf("the queue is %v", state.Queue)
	}
}
