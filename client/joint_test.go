package client_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

type jointWriteCall = call[*leasedv1.JointWriteRequest]

// holdUp makes each request for name stand in the queue until the script's clock reads free.
func holdUp(s *script, name string, free time.Duration) {
	on(s, func(call acquireCall) error {
		if call.request.GetName() != name {
			return nil
		}
		select {
		case <-time.After(min(free-call.at, call.request.GetWait().AsDuration())):
		case <-call.ctx.Done():
		}
		if s.now() < free {
			return wire.Errorf(wire.LeaseHeld, "another holds it")
		}
		return nil
	})
}

// revoke refuses every renewal of a generation.
func revoke(s *script, generation int64) {
	on(s, func(call renewCall) error {
		if call.request.GetGeneration() == generation {
			return errLeaseLost
		}
		return nil
	})
}

// askToStop has a generation hear of a handover at its first renewal, and not with its grant.
func askToStop(s *script, generation int64) {
	on(s, func(renewCall) error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.asked = generation
		return nil
	})
}

func TestLeasesAreTakenInNameOrderAndTheMainOneIsReleasedFirst(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "b", client.Also("c", "a"), client.JobKey("may"), client.Value("here"))
		equal(t, "requests", names(s.acquires()), []string{"a", "b", "c"})
		for _, seen := range s.acquires() {
			equal(t, "who has the job and the value", seen.request.GetJobKey()+seen.request.GetValue() != "", seen.request.GetName() == "b")
		}
		equal(t, "the main tenure", client.Tenure{Name: lease.Name(), Generation: lease.Generation()}, client.Tenure{Name: "b", Generation: 2})
		equal(t, "the others", lease.Also(), []client.Tenure{{Name: "a", Generation: 1}, {Name: "c", Generation: 3}})

		_, err := lease.Write(t.Context(), insert)
		must(t, err)
		equal(t, "the write's other tenures", len(calls[*leasedv1.JointWriteRequest](s)[0].request.GetAlso()), 2)
		time.Sleep(6 * time.Second)
		equal(t, "renewals", slices.Sorted(slices.Values(names(s.renewals()))), []string{"a", "b", "c"})

		must(t, lease.Complete(t.Context()))
		must(t, lease.Release(t.Context()))
		equal(t, "releases", len(s.releases()), 3)
		for index, seen := range s.releases() {
			equal(t, "which release is the main one", seen.request.GetName() == "b", index == 0)
			equal(t, "which release completes the job", seen.request.GetCompleteJob(), index == 0)
		}
	})
}

func TestOneWaitCoversAllTheLeases(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		holdUp(s, "a", 20*time.Second)
		holdUp(s, "b", time.Hour)
		_, err := c.Acquire(t.Context(), "a", client.Also("b"), client.Wait(2*time.Minute))
		wantError(t, err, client.ErrHeld)
		equal(t, "whether the error names the lease", strings.HasPrefix(err.Error(), `lease "b": `), true)
		equal(t, "the time", s.now(), 2*time.Minute)
		// The first lease outlived its TTL, or it would have been asked for again.
		equal(t, "requests", names(s.acquires()), []string{"a", "b"})
		equal(t, "releases", names(s.releases()), []string{"a"})
	})
}

func TestALeaseThatCannotBeKeptDuringTheWaitStartsItAgain(t *testing.T) {
	for _, takeAway := range []func(*script){
		func(s *script) { revoke(s, 1) },
		func(s *script) { askToStop(s, 1) },
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			takeAway(s)
			holdUp(s, "c", time.Minute)
			var statuses []client.Status
			lease := acquire(t, c, "c", client.Also("a", "b"), client.Wait(time.Hour), client.Watchdog(time.Second),
				client.OnStatus(func(status client.Status, _ error) { statuses = append(statuses, status) }))
			equal(t, "releases", slices.Sorted(slices.Values(names(s.releases()))), []string{"a", "b"})
			equal(t, "the others", lease.Also(), []client.Tenure{{Name: "a", Generation: 3}, {Name: "b", Generation: 4}})
			equal(t, "statuses", statuses, []client.Status{client.Standby, client.Leading})
			must(t, lease.Context().Err())
		})
	}
}

func TestALeaseThatIsGivenBackInAnOutageIsReleasedAfterIt(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		const outage = 5 * time.Minute
		holdUp(s, "b", time.Hour)
		on(s, func(call releaseCall) error {
			if call.at < outage {
				return errUnavailable
			}
			return nil
		})
		_, err := c.Acquire(t.Context(), "a", client.Also("b"))
		wantError(t, err, client.ErrHeld)
		equal(t, "when the error came", s.now(), 3*time.Second)
		time.Sleep(outage)
		releases := s.releases()
		equal(t, "whether a release came after the outage", releases[len(releases)-1].at >= outage, true)
	})
}

func TestAJointHandleEndsAtItsEarliestDeadline(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		holdUp(s, "b", 3*time.Second)
		on(s, func(call acquireCall) error {
			if call.request.GetName() == "c" {
				time.Sleep(time.Second)
			}
			return nil
		})
		on(s, func(call renewCall) error {
			if call.request.GetName() == "a" {
				return call.hang()
			}
			return nil
		})
		lease := acquire(t, c, "c", client.Also("a", "b"), client.Wait(time.Minute))
		<-lease.Context().Done()
		wantError(t, context.Cause(lease.Context()), client.ErrLost)
		equal(t, "the time", s.now(), wire.ValidFor(wire.DefaultTTL))
	})
}

func TestLeadStopsForAnyOfItsLeasesAndReleasesThemAll(t *testing.T) {
	for cause, takeAway := range map[error]func(*script){
		client.ErrLost:     func(s *script) { revoke(s, 2) },
		client.ErrHandover: func(s *script) { askToStop(s, 2) },
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			takeAway(s)
			var stopped error
			must(t, c.Lead(t.Context(), "a", func(ctx context.Context, lease *client.Lease) error {
				if lease.Generation() == 1 {
					<-ctx.Done()
					stopped = context.Cause(ctx)
					equal(t, "whether the first renewal brought the news", s.now() <= wire.RenewAfter(wire.DefaultTTL), true)
				}
				return nil
			}, client.Also("b")))
			wantError(t, stopped, cause)
			equal(t, "releases", names(s.releases()), []string{"a", "b", "a", "b"})
		})
	}
}

func TestAJobIsNotCompletedAfterAnotherLeaseHasEnded(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "a", client.Also("b"), client.JobKey("may"))
		revoke(s, 2)
		wantError(t, lease.Complete(t.Context()), client.ErrLost)
		equal(t, "releases", names(s.releases()), []string{"a", "b"})
		main := s.releases()[0].request
		equal(t, "whether the job was completed", main.GetCompleteJob(), false)
		equal(t, "the outcome", main.GetOutcome().GetKind(), leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED)
	})
}

func TestACompletionOfUnknownOutcomeKeepsTheOtherLeasesAndCanBeRepeated(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call releaseCall) error {
			if call.at < 40*time.Second {
				return errUnavailable
			}
			return nil
		})
		lease := acquire(t, c, "a", client.Also("b"), client.JobKey("may"))
		wantError(t, lease.Complete(t.Context()), client.ErrUnknownOutcome)
		equal(t, "whether the other was released", slices.Contains(names(s.releases()), "b"), false)
		// The other lease covered the work, so its lapse since then changes nothing.
		revoke(s, 2)
		must(t, lease.Complete(t.Context()))
	})
}
