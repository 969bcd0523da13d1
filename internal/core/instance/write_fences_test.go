package instance

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func (s *script) writeJointly(caller, requestID, name string, also ...string) *Write {
	w := &Write{Write: store.Write{Name: name, Generation: 1}, RequestID: requestID, Caller: caller}
	for _, other := range also {
		w.Also = append(w.Also, store.TenureID{Name: other, Generation: 1})
	}
	s.step(w)
	return w
}

func TestAJointWriteOpensItsClosedFencesInOneCommit(t *testing.T) {
	s := writing(t)
	s.hold("c", time.Hour, false)
	s.hold("d", time.Hour, false)
	s.writeJointly("joint", "", "a", "b", "c", "d")
	s.commit()
	s.finishWrites(nil)
	s.want("shared c OpenFence, d OpenFence", "shared joint", "joint: done")
}

func TestAMissingFenceSendsAJointWriteToEveryLease(t *testing.T) {
	s := writing(t)
	s.elsewhere("b", lease.Revoke{})
	w := s.writeJointly("late", "id", "a", "b")
	s.finishWrites(failure(store.Fenced))
	s.commit()
	s.finishWrites(nil)
	s.want("shared late", "shared a OpenFence, b OpenFence", "shared late(refusal)", "late: stale_generation")
	if name := w.Refusal.Details["name"]; name != "b" {
		t.Errorf("the refusal names %q", name)
	}
}

func TestAJointWriteWithTwoEndedTenuresIsAnsweredOnce(t *testing.T) {
	s := writing(t)
	s.writeJointly("late", "", "a", "never", "nor this")
	s.commit()
	s.want("shared never OpenFence, nor this OpenFence", "late: stale_generation")
}

func TestAJointWriteHoldsBackWhileAnyOfItsLeasesDrains(t *testing.T) {
	s := writing(t)
	s.elsewhere("b", lease.Drain{Generation: 1})()
	s.writeJointly("joint", "", "a", "b")
	s.write("plain", "a", "")
	s.finishWrites(nil)
	s.wait(drainTime / 2)
	s.want("shared plain", "plain: done")
	s.wait(drainTime)
	s.want("shared joint")
}

func TestAStaleJointWriteDoesNotFailItsLeasesPlainOne(t *testing.T) {
	s := writing(t)
	s.elsewhere("b", lease.Revoke{})
	s.write("running", "a", "")
	s.write("plain", "a", "")
	s.writeJointly("joint", "", "a", "b")
	s.finishWrites(nil)
	s.finishWrites(failure(store.Fenced))
	s.finishWrites(nil)
	s.want("shared running", "running: done", "shared plain, joint", "isolated plain", "plain: done", "isolated joint")
}
