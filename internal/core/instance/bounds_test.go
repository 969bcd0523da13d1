package instance

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func boundedAcquire(ttl, atLeast, atMost time.Duration) lease.Acquire {
	return lease.Acquire{Key: "holder", TTL: ttl, Limits: &lease.Limits{AtLeast: atLeast, AtMost: atMost}}
}

// restart replaces the machine with one whose wall clock is so much later, and which finds the lease as it starts.
func (s *script) restart(name string, later time.Duration) {
	s.now = s.now.Add(later)
	s.machine = New(Config{Instance: "here", WriteTime: writeTime, Random: rand.New(rand.NewPCG(1, 1))})
	s.step(Notice{&store.Notice{Kind: store.Revised, State: s.state(name)}})
	s.nextHeartbeat = s.now
	s.due = s.now
	s.wait(0)
}

func (s *script) renew(name string) {
	s.t.Helper()
	s.call("holder", name, lease.Renew{Generation: 1})
	s.commit()
	s.want("shared "+name+" Renew", "holder: generation 1")
}

func TestAWaiterIsGrantedAsTheAtLeastPasses(t *testing.T) {
	s := newScript(t)
	s.elsewhere("job", boundedAcquire(2*time.Second, time.Minute, 0))()
	s.wait(2*time.Second + maxOffset)
	s.commit()
	s.want("isolated job Lapse")
	s.acquire("next", "job", time.Minute, time.Hour)
	s.commit()
	s.log = nil
	s.wait(58*time.Second - maxOffset - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.commit()
	s.want("isolated job ReachBound", "next: generation 2")
}

func TestAnOutageOfEveryInstanceDoesNotStretchAnAtLeast(t *testing.T) {
	s := newScript(t)
	s.elsewhere("job", boundedAcquire(time.Minute, 23*time.Hour, 0), lease.Release{Generation: 1})()
	s.restart("job", 12*time.Hour)
	s.restart("job", 11*time.Hour-time.Second)
	s.wait(time.Second + clockAllowance - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.commit()
	s.want("isolated job ReachBound")
	if phase := s.state("job").Phase; phase != lease.Free {
		t.Fatalf("the lease is %s", phase)
	}
}

func TestARunningInstanceTimesAnAtLeastWithoutWallClocks(t *testing.T) {
	s := newScript(t)
	behind := lease.Begin(s.state("job"), lease.Setting{Now: s.now.Add(-48 * time.Hour)})
	behind.Apply(boundedAcquire(time.Minute, time.Minute, 0))
	behind.Apply(lease.Release{Generation: 1})
	s.save(behind)
	notice := Notice{&store.Notice{Kind: store.Revised, State: behind.State}}
	s.step(notice)
	s.wait(30 * time.Second)
	s.step(Gap{})
	s.step(notice)
	s.wait(30*time.Second - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.want("isolated job ReachBound")
}

func TestAnAtMostIsCountedAcrossRestartsWhateverTheWallClockSays(t *testing.T) {
	s := newScript(t)
	s.elsewhere("job", boundedAcquire(30*time.Second, 0, time.Minute))()
	for range 5 {
		s.wait(10 * time.Second)
		s.renew("job")
		s.restart("job", 48*time.Hour)
	}
	s.wait(10*time.Second - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.commit()
	if tenure := s.state("job").Tenure; !tenure.Overran {
		t.Fatalf("after %q the tenure is %+v", s.log, tenure)
	}
}

func TestAShortenedAtMostLeavesTheHolderWhatItWasPromised(t *testing.T) {
	s := newScript(t)
	s.elsewhere("job", boundedAcquire(30*time.Second, 0, time.Hour))()
	s.wait(10 * time.Second)
	s.call("holder", "job", lease.Extend{Generation: 1, Limits: lease.Limits{AtMost: time.Second}})
	s.commit()
	s.acquire("next", "job", time.Minute, time.Hour)
	s.commit()
	s.log = nil
	s.wait(time.Second)
	s.commit()
	s.want("isolated job ReachBound")
	s.wait(19*time.Second - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.commit()
	s.want("isolated job Lapse", "next: generation 2")
}
