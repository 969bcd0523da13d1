package instance

import (
	"errors"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const (
	bundle, spareBundle = lease.BundleMark + "first", lease.BundleMark + "spare"
	bundleTTL           = 30 * time.Second
)

// bundled has generation 1 of "a" and "b" in a bundle that another instance opened.
func bundled(t *testing.T) *script {
	s := newScript(t)
	s.elsewhere(bundle, lease.OpenBundle{TTL: bundleTTL})()
	for _, name := range []string{"a", "b"} {
		s.elsewhere(name, lease.Acquire{Key: name, TTL: bundleTTL}, lease.Join{Renew: lease.Renew{Generation: 1}, Bundle: bundle, TTL: bundleTTL})()
	}
	s.wait(2 * contendedTime)
	return s
}

// claim starts a renewal, and commits the bundle's own part of it.
func (s *script) claim(names ...string) *BundleRenewal {
	s.t.Helper()
	r := &BundleRenewal{Bundle: bundle, Spare: spareBundle, TTL: bundleTTL, Caller: "client"}
	for _, name := range names {
		r.Claims = append(r.Claims, Claim{Name: name, Renew: lease.Renew{Generation: 1}})
	}
	s.step(r)
	s.want("shared " + bundle + " RenewBundle")
	s.commit()
	return r
}

// stream delivers what is stored.
func (s *script) stream(names ...string) {
	for _, name := range names {
		s.step(Notice{&store.Notice{Kind: store.Revised, State: s.state(name)}})
	}
}

func TestARenewalWritesOnlyTheBundleAndWaitsForTheStream(t *testing.T) {
	s := bundled(t)
	for range 10 {
		earlier := s.state(bundle)
		r := s.claim("a", "b")
		s.step(Notice{&store.Notice{Kind: store.Revised, State: earlier}})
		s.want()
		s.stream(bundle)
		s.want("client: done")
		if r.Claims[0].Err != nil || r.Claims[0].Outcome != nil {
			t.Fatalf("got %+v", r.Claims[0])
		}
		s.wait(bundleTTL / 2)
	}
	s.want()
	if member := s.state("a"); s.machine.TimeLeft(s.now, &member) != bundleTTL/2 || s.machine.RenewedAt(&member) != s.now.Add(-bundleTTL/2) {
		t.Errorf("%v are left of a renewal at %v", s.machine.TimeLeft(s.now, &member), s.machine.RenewedAt(&member))
	}
}

func TestAStaleMirrorCoversNoTenureThatHasEnded(t *testing.T) {
	s := bundled(t)
	deliver := s.elsewhere("a", lease.Release{Generation: 1})
	r := s.claim("a", "b")
	deliver()
	s.stream(bundle)
	s.commit()
	s.want("isolated a Join", "client: done")
	if r.Claims[0].Outcome.Refusal.EndReason != lease.Released {
		t.Errorf("got %+v", r.Claims[0].Outcome)
	}
}

func TestAfterAGapOnlyTheSnapshotVouchesForATenure(t *testing.T) {
	s := bundled(t)
	s.step(Gap{})
	s.call("reader", "a", lease.Read{})
	s.commit()
	s.want("shared a Read", "reader: done")
	s.elsewhere("a", lease.Release{Generation: 1})
	r := s.claim("a")
	s.stream(bundle)
	s.commit()
	s.commit()
	if outcome := r.Claims[0].Outcome; outcome == nil || outcome.Refusal == nil {
		t.Errorf("got %+v after %q", outcome, s.log)
	}
}

func TestWithALateStreamNoTenureIsCoveredAndUnlistedOnesAreStillDropped(t *testing.T) {
	s := bundled(t)
	r := s.claim("a")
	s.wait(bundleTTL/6 - time.Nanosecond)
	s.want()
	s.wait(time.Nanosecond)
	s.commit()
	s.want("client: done", "shared b Drop")
	if !errors.Is(r.Claims[0].Err, ErrUnconfirmed) {
		t.Errorf("got %+v", r.Claims[0])
	}
}

func TestADroppedTenureIsTimedFromTheCommitOfItsDrop(t *testing.T) {
	s := bundled(t)
	s.claim("a")
	s.stream(bundle)
	s.want("client: done", "shared b Drop")
	// Until that commit, another instance can tell the client that the bundle covers it.
	g := s.plan()
	s.wait(time.Second)
	s.save(g.Changes[0])
	s.step(CommandsDone{Group: g})
	s.wait(bundleTTL / 2)
	s.elsewhere(bundle, lease.RenewBundle{TTL: bundleTTL})()
	s.wait(bundleTTL/2 - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.commit()
	s.want("isolated b Lapse")
	if phase := s.state("b").Phase; phase != lease.Free {
		t.Errorf("the lease is %s", phase)
	}
}

func TestTheInstanceThatEndsABundleExpiresItsTenuresAtOnce(t *testing.T) {
	s := bundled(t)
	s.elsewhere(bundle, lease.RenewBundle{TTL: bundleTTL})()
	s.wait(bundleTTL - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.want("isolated " + bundle + " Lapse")
	s.commit()
	s.wait(0)
	s.commit()
	s.want("isolated a Lapse, b Lapse")
	if len(s.machine.bundles) > 0 || s.state("a").Tenure.EndReason != lease.Expired {
		t.Errorf("got %+v, and the bundles %v", s.state("a"), s.machine.bundles)
	}
}

func TestTheOtherInstancesExpireThemLater(t *testing.T) {
	s := bundled(t)
	s.elsewhere(bundle, lease.RenewBundle{TTL: bundleTTL})()
	s.wait(bundleTTL - time.Nanosecond)
	ended := s.state(bundle)
	s.elsewhere(bundle, lease.Lapse{Countdown: ended.Countdown()})
	s.step(Notice{&store.Notice{Kind: store.Purged, State: lease.State{Name: bundle}}})
	s.wait(sweepTime - time.Nanosecond)
	s.want()
	s.wait(maxOffset)
	s.want("isolated a Lapse, b Lapse")
}

func TestAnInstanceThatHasMissedABundleReadsItBeforeAnyExpiry(t *testing.T) {
	s := bundled(t)
	s.step(Gap{})
	s.stream("a")
	s.wait(bundleTTL + maxOffset)
	s.commit()
	s.wait(bundleTTL / 2)
	s.want("isolated a Lapse")
	if phase := s.state("a").Phase; phase != lease.Held {
		t.Errorf("the lease is %s", phase)
	}
}

func TestABundleThatHasEndedIsReplaced(t *testing.T) {
	s := bundled(t)
	s.step(Gap{})
	delete(s.stored, bundle)
	r := s.claim("a")
	s.commit()
	s.commit()
	s.want("shared "+spareBundle+" OpenBundle", "shared a Join", "client: done")
	if r.Bundle != spareBundle || s.state("a").Bundle != spareBundle {
		t.Errorf("the client has %q, and the tenure %q", r.Bundle, s.state("a").Bundle)
	}
}

func TestATenureThatIsHeldUpDoesNotHoldUpTheOthers(t *testing.T) {
	s := bundled(t)
	s.hold("new", bundleTTL, false)
	r := s.claim("a", "b", "new")
	s.stream(bundle)
	s.wait(maxJoinWait)
	s.commit()
	s.want("shared new Join", "client: done")
	if r.Claims[0].Err != nil || !errors.Is(r.Claims[2].Err, ErrUnconfirmed) {
		t.Errorf("got %+v", r.Claims)
	}
}

func TestARenewalThatFailsOrIsAbandonedCoversNothing(t *testing.T) {
	s := bundled(t)
	s.step(AbandonBundleRenewal{s.claim("a", "b")})
	s.stream(bundle)
	s.wait(bundleTTL / 2)
	s.want()

	s.step(&BundleRenewal{Bundle: bundle, Spare: spareBundle, TTL: bundleTTL, Caller: "client"})
	s.abort(store.Unknown)
	s.want("shared "+bundle+" RenewBundle", "client: "+failure(store.Unknown).Error())

	s.beating = nil
	r := s.claim("a", "b")
	s.wait(bundleTTL / 6)
	s.want("client: done")
	if !errors.Is(r.Claims[0].Err, ErrUnconfirmed) || !errors.Is(r.Claims[1].Err, ErrUnconfirmed) {
		t.Errorf("without a change stream, got %+v", r.Claims)
	}
}
