package instance

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func TestAnInstanceThatStartsGivesTheTenuresThatItFindsTheGrace(t *testing.T) {
	before := newScript(t)
	before.hold("found", time.Second, false)

	s := newScript(t)
	s.stored = before.stored
	s.machine = New(Config{Instance: "here", WriteTime: writeTime, Random: rand.New(rand.NewPCG(1, 1))})
	s.elsewhere("found")()
	s.wait(store.HeartbeatInterval)

	// A tenure that it has seen begin owes nothing to the start.
	s.hold("new", time.Second, false)
	s.wait(time.Second + maxOffset)
	s.commit()
	s.want("isolated new Lapse")
	s.wait(holderGrace - time.Second - maxOffset - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.want("isolated found Lapse")
}

func TestDeadInstancesWaitersDoNotWaitForTheHoldersGrace(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Second, false)
	for i := range 3 {
		s.elsewhere("job", lease.Acquire{Key: fmt.Sprint(i), Instance: fmt.Sprint("dead", i), Wait: true})()
	}
	s.elections++
	s.wait(silentAfter + checkInterval + maxOffset)
	s.commit()
	s.want("isolated job Vacate")
}

func TestARevokedTenureDoesNotWaitForTheHoldersGrace(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Second, false)
	s.elsewhere("job", lease.Revoke{Generation: s.state("job").Generation})()
	s.elections++
	s.wait(instanceGrace + checkInterval)
	s.want("isolated job Lapse")
}
