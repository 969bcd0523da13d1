//go:build conformance

package conformance

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func stop(t *testing.T, instance *testbed.Instance) {
	t.Helper()
	instance.Signal(syscall.SIGTERM)
	equal(t, "the instance's exit status", instance.Wait(), 0)
}

func TestALeaseOutlastsRestartsUntilItIsRevoked(t *testing.T) {
	const (
		ttl = shortTTL
		// The next generation is odd and above 2^53, so no double can hold it.
		floor = 1 << 53
	)
	first := &service{database: testbed.Database(t), data: "none"}
	stop(t, first.startInstance(t))
	output, err := exec.CommandContext(t.Context(), testbed.Build(t, "cmd/leased"), "after-restore",
		"--mongo-uri", testbed.Mongo(t), "--database", first.database, "--above", strconv.Itoa(floor)).CombinedOutput()
	if err != nil {
		t.Fatalf("after-restore: %v\n%s", err, output)
	}
	s := startServiceOn(t, first.database)
	// Only now, so that this, the longest test, is first in line for its workers.
	t.Parallel()

	atOnceInEachLanguage(t, func(t *testing.T, language string) {
		instances := []*testbed.Instance{s.startInstance(t), s.startInstance(t)}
		w := startWorker(t, language, instances[0].Address, instances[1].Address)
		leader := w.lead(language, ttl)
		granted := leader.expect("leading")
		if granted.Generation <= floor || granted.Generation%2 == 0 {
			t.Fatalf("generation %d is not an odd number above 2^53", granted.Generation)
		}

		for _, instance := range instances {
			leader.expectSilence(3 * ttl)
			stop(t, instance)
			leader.expectSilence(2 * ttl)
			instance.Restart()
		}
		leader.expectSilence(time.Until(granted.at.Add(20 * ttl)))
		s.expectHeld(t, language, granted.Generation)
		leader.tell(s.increment(leader)).expect("done")
		leader.awaitStatus("leading")

		s.revoke(t, language)
		equal(t, "the end reason", leader.expectReason("stopping", "LEASE_LOST").EndReason, "REVOKED")
	})
}

func TestALeaderReturnsAfterEachOutageAndAStandbyReportsIt(t *testing.T) {
	t.Parallel()
	s := startService(t)
	atOnceInEachLanguage(t, func(t *testing.T, language string) {
		instance := s.startInstance(t)
		w := startWorker(t, language, instance.Address)
		rival := s.take(t, language+"/taken")
		standby := w.lead(language+"/taken", shortTTL)
		standby.awaitStatus("standby")
		leader := w.lead(language, shortTTL)
		generation := leader.expect("leading").Generation

		for _, outage := range []struct{ begin, end func() }{
			{func() { instance.Kill() }, instance.Restart},
			{func() { stop(t, instance) }, instance.Restart},
			{func() { instance.Freeze() }, func() { instance.Thaw() }},
		} {
			outage.begin()
			leader.expectReason("stopping", "LEASE_LOST")
			leader.finish()
			standby.awaitStatus("unreachable")
			testbed.Eventually(t, "the tenure to lapse", func() bool { return s.state(t, language).GetLease() == nil })

			outage.end()
			next := leader.expect("leading").Generation
			if next <= generation {
				t.Fatalf("generation %d followed %d", next, generation)
			}
			generation = next
			standby.awaitStatus("standby")
		}

		s.release(t, standby.Name, rival)
		standby.expect("leading")
		standby.awaitStatus("leading")
	})
}

func TestAWatchResumesOnAnotherInstanceWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	s := startService(t)
	other := s.startInstance(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		first, second := testbed.StartProxy(t, other.Address), testbed.StartProxy(t, s.address)
		w := startWorker(t, language, first.Address(), second.Address())
		name := language + "/watched"
		holder := w.send(command{Op: "acquire", Name: name, Holder: "worker", Value: "old", TTLMillis: longTTL.Milliseconds()})
		generation := holder.expect("leading").Generation

		second.Cut()
		second.ResetConnections()
		watch := w.send(command{Op: "watch", Prefix: language + "/"})
		expect := func(want event) {
			t.Helper()
			want.ID, want.Event = watch.ID, "change"
			equal(t, "the change", fmt.Sprintf("%+v", watch.expect("change").event), fmt.Sprintf("%+v", want))
		}
		expect(event{Type: "SNAPSHOT_BEGIN"})
		expect(event{Type: "SNAPSHOT", Name: name, Generation: generation, Holder: "worker", Value: "old"})
		expect(event{Type: "SNAPSHOT_END"})
		holder.tell(command{Op: "set_value", Value: "new"}).expect("done")
		expect(event{Type: "UPDATED", Name: name, Generation: generation, Holder: "worker", Value: "new"})

		// The stream gets no error: the client has to notice the silence.
		first.Cut()
		s.release(t, name, generation)
		rival := s.take(t, name)
		s.revoke(t, name)
		second.Heal()
		expect(event{Type: "ENDED", Name: name, Generation: generation, Holder: "worker", EndReason: "RELEASED"})
		expect(event{Type: "ACQUIRED", Name: name, Generation: rival, Holder: "rival"})
		expect(event{Type: "ENDED", Name: name, Generation: rival, Holder: "rival", EndReason: "REVOKED"})

		watch.cancel()
		watch.expectReason("error", "CANCELLED")
	})
}
