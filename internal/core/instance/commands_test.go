package instance

import (
	"fmt"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func TestCommandsThatArriveDuringACommitShareTheNextWithRenewalsFirst(t *testing.T) {
	s := newScript(t)
	s.hold("a", time.Minute, false)
	s.acquire("first", "b", time.Minute, 0)
	s.want("shared b Acquire")
	s.acquire("second", "c", time.Minute, 0)
	s.call("check", "a", lease.Check{Generation: 1})
	s.call("renew", "a", lease.Renew{Generation: 1})
	s.want()
	s.commit()
	s.want("first: generation 1", "shared a Renew+Check, c Acquire")
}

func TestAStaleMirrorCostsARetryAndNotAWrongAnswer(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Minute, false)
	s.elsewhere("job", lease.Revoke{})
	s.call("renew", "job", lease.Renew{Generation: 1})
	s.commit()
	s.want("shared job Renew", "shared job Renew")
	s.commit()
	s.want("renew: lost")
}

func TestAnUnknownCommitIsNotRetried(t *testing.T) {
	s := newScript(t)
	s.acquire("caller", "job", time.Minute, 0)
	s.abort(store.Unknown)
	s.want("shared job Acquire", "caller: failed")
}

func TestAConflictIsHeldAgainstOneLease(t *testing.T) {
	s := newScript(t)
	s.acquire("first", "x", time.Minute, 0)
	s.acquire("blocked", "a", time.Minute, 0)
	s.acquire("free", "b", time.Minute, 0)
	s.commit()
	s.want("shared x Acquire", "first: generation 1", "shared a Acquire, b Acquire")
	s.abort(store.Conflict)
	s.want("isolated a Acquire", "isolated b Acquire")
	s.abort(store.Conflict)
	s.commit()
	s.want("free: generation 1")

	s.wait(store.OrphanAge + time.Millisecond)
	s.abort(store.Conflict)
	s.want("isolated a Acquire", `unblock ""`)
	s.wait(patience)
	s.abort(store.Conflict)
	s.want("isolated a Acquire", "blocked: failed")
}

func TestABlockedEndHoldsWritesBackAndThenKillsThem(t *testing.T) {
	s := newScript(t)
	s.hold("job", time.Minute, true)
	s.call("operator", "job", lease.Revoke{})
	s.call("renew", "job", lease.Renew{Generation: 1})
	s.abort(store.Conflict)
	s.wait(10 * time.Millisecond)
	s.want("isolated job Revoke", "isolated job Renew+Drain")
	s.commit()
	s.want("renew: generation 1", "isolated job Revoke")

	s.write("late", "job", "")
	s.abort(store.Conflict)
	s.wait(50 * time.Millisecond)
	s.want(`unblock "job"`, "isolated job Revoke")
	s.commit()
	s.wait(drainPause)
	s.want("operator: generation 1", "isolated job OpenFence")
	s.commit()
	s.want("late: stale_generation")
}

func TestRenewalsHaveABoundOfTheirOwn(t *testing.T) {
	s := newScript(t)
	for i := range maxCommands {
		s.call("reader", fmt.Sprint(i), lease.Read{})
	}
	s.want("shared 0 Read")
	s.call("one more", "job", lease.Read{})
	s.call("renew", "job", lease.Renew{Generation: 1})
	s.want("one more: too many requests in progress")
}
