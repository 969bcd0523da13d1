package client_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

type bundleCall = call[*leasedv1.RenewBundleRequest]

func (s *script) rounds() []bundleCall { return calls[*leasedv1.RenewBundleRequest](s) }

func (s *script) bundleResponseLocked(request *leasedv1.RenewBundleRequest) *leasedv1.RenewBundleResponse {
	ttl := request.GetTtl().AsDuration()
	response := &leasedv1.RenewBundleResponse{
		Bundle: "bundle", RenewAfter: durationpb.New(wire.RenewAfter(ttl)), ValidFor: durationpb.New(wire.ValidFor(ttl)),
	}
	for _, tenure := range request.GetTenures() {
		name, generation := tenure.GetName(), tenure.GetGeneration()
		switch generation {
		case s.asked:
			response.Leases = append(response.Leases, &leasedv1.Lease{Name: name, Generation: generation, Handover: &leasedv1.Handover{To: "another"}})
		case s.ended:
			response.Ended = append(response.Ended, &leasedv1.EndedTenure{Name: name, Generation: generation, EndReason: leasedv1.EndReason_END_REASON_REVOKED})
		case s.unrenewed:
			response.Unrenewed = append(response.Unrenewed, &leasedv1.TenureID{Name: name, Generation: generation})
		}
	}
	return response
}

func (s *script) reportInBundles(ended, unrenewed int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.ended = ended
	s.unrenewed = unrenewed
}

// lastRound is the latest renewal of a bundle, and the names that it listed.
func (s *script) lastRound() (round bundleCall, names []string) {
	rounds := s.rounds()
	round = rounds[len(rounds)-1]
	for _, tenure := range round.request.GetTenures() {
		names = append(names, tenure.GetName())
	}
	return round, names
}

func acquireMany(t *testing.T, c *client.Client, prefix string, count int, options ...client.LeaseOption) (leases []*client.Lease) {
	t.Helper()
	for index := range count {
		leases = append(leases, acquire(t, c, fmt.Sprint(prefix, index), options...))
	}
	return leases
}

func wantHeld(t *testing.T, leases []*client.Lease) {
	t.Helper()
	for _, lease := range leases {
		must(t, context.Cause(lease.Context()))
	}
}

func TestTenLeasesWithOneTTLShareTheirRenewals(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := append(acquireMany(t, c, "many", 10), acquireMany(t, c, "few", 9, client.TTL(time.Minute))...)
		time.Sleep(2 * time.Minute)
		wantHeld(t, leases)
		for _, renewal := range s.renewals() {
			equal(t, "what is renewed by itself", renewal.request.GetName()[:3], "few")
		}
		round, names := s.lastRound()
		equal(t, "the round", fmt.Sprintln(round.request.GetBundle(), round.request.GetTtl().AsDuration(), len(names)), "bundle 30s 10\n")
		if round.number < 24 || round.number > 30 {
			t.Errorf("%d rounds in four TTLs", round.number)
		}
	})
}

func TestNoBundleListsMoreThanTheServiceTakes(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		acquireMany(t, c, "job", wire.MaxBundle+10)
		time.Sleep(wire.RenewAfter(wire.DefaultTTL))
		var sizes []int
		for _, round := range s.rounds() {
			sizes = append(sizes, len(round.request.GetTenures()))
		}
		slices.Sort(sizes)
		equal(t, "the sizes", sizes, []int{10, wire.MaxBundle})
	})
}

func TestEachHandleOfABundleHearsItsOwnNews(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := acquireMany(t, c, "job", 12)
		time.Sleep(10 * time.Second)
		s.reportInBundles(leases[0].Generation(), leases[1].Generation())
		s.askToStop(leases[2].Generation())
		time.Sleep(wire.RenewAfter(wire.DefaultTTL))
		synctest.Wait()
		wantError(t, context.Cause(leases[0].Context()), client.ErrLost)
		<-leases[2].Handover()

		time.Sleep(time.Minute)
		wantHeld(t, leases[1:])
		for _, renewal := range s.renewals() {
			equal(t, "what is renewed by itself", renewal.request.GetName(), "job1")
		}
		_, names := s.lastRound()
		equal(t, "whether the lost lease is listed", slices.Contains(names, "job0"), false)
	})
}

func TestATenureThatNothingRenewsEndsAtItsOwnDeadline(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := acquireMany(t, c, "job", 11)
		on(s, func(renewCall) error { return wire.Errorf(wire.NotAllowed, "not yours") })
		s.reportInBundles(0, leases[0].Generation())
		<-leases[0].Context().Done()
		equal(t, "the end", s.now(), wire.ValidFor(wire.DefaultTTL))
		wantHeld(t, leases[1:])
	})
}

func TestABundlesDeadlineCountsFromItsSending(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(round bundleCall) error {
			if round.number > 1 {
				return errUnavailable
			}
			time.Sleep(time.Second)
			return nil
		})
		for _, lease := range acquireMany(t, c, "job", 10) {
			<-lease.Context().Done()
			wantError(t, context.Cause(lease.Context()), client.ErrUnavailable)
			equal(t, "the end", s.now(), s.rounds()[0].at+wire.ValidFor(wire.DefaultTTL))
		}
		time.Sleep(time.Minute)
		if round, _ := s.lastRound(); round.at > s.now()-time.Minute {
			t.Errorf("a round at %v had nothing to renew", round.at)
		}
	})
}

func TestAValueIsRepeatedByTheHandleAndNoRoundCanOvertakeIt(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := acquireMany(t, c, "job", 10)
		must(t, leases[0].SetValue(t.Context(), "old"))
		arrived := make(chan struct{})
		on(s, func(round bundleCall) error {
			if round.number == 1 {
				close(arrived)
				time.Sleep(time.Second)
			}
			return nil
		})
		<-arrived
		must(t, leases[0].SetValue(t.Context(), "new"))
		equal(t, "when the value was stored", s.now(), s.rounds()[0].at)
		time.Sleep(time.Minute)
		wantHeld(t, leases)
		for _, round := range s.rounds() {
			for _, tenure := range round.request.GetTenures() {
				equal(t, "whether a round has a value", tenure.Value != nil, false)
			}
		}
		renewals := calls[*leasedv1.RenewRequest](s)
		last := renewals[len(renewals)-1]
		equal(t, "the value that is repeated", last.request.GetValue(), "new")
		equal(t, "whether it is still repeated", s.now()-last.at <= wire.RenewAfter(wire.DefaultTTL), true)
	})
}

func TestARoundThatHangsHoldsUpNoRenewalOfAHandleThatItHasNotCovered(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := acquireMany(t, c, "job", 10)
		s.reportInBundles(0, leases[0].Generation())
		on(s, func(round bundleCall) error {
			if round.number > 1 {
				return status.Error(codes.Unavailable, "no answer")
			}
			return nil
		})
		time.Sleep(time.Minute)
		wantHeld(t, leases[:1])
		equal(t, "whether a handle that relied on the bundle is lost", leases[1].Context().Err() != nil, true)
	})
}

func TestAJointHandleIsListedWholeAndLostWithAnyOfItsTenures(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		others := acquireMany(t, c, "job", 10)
		joint := acquire(t, c, "main", client.Also("other"))
		time.Sleep(time.Minute)
		_, names := s.lastRound()
		equal(t, "the tenures listed, and those renewed singly", []int{len(names), len(s.renewals())}, []int{12, 0})
		s.reportInBundles(joint.Also()[0].Generation, 0)
		<-joint.Context().Done()
		wantError(t, context.Cause(joint.Context()), client.ErrLost)
		time.Sleep(time.Minute)
		wantHeld(t, others)
		_, names = s.lastRound()
		equal(t, "the tenures listed", len(names), 10)
	})
}

func TestALeaseThatStallsOrCannotBeReleasedIsLeftOutAtOnce(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		wantLeftOut := func(name string) {
			t.Helper()
			synctest.Wait()
			round, names := s.lastRound()
			if round.at != s.now() || slices.Contains(names, name) {
				t.Fatalf("at %v, the last round was at %v and listed %q", s.now(), round.at, names)
			}
		}
		leases := acquireMany(t, c, "job", 11)
		<-acquire(t, c, "stalled", client.Watchdog(time.Minute)).Context().Done()
		wantLeftOut("stalled")

		time.Sleep(time.Second)
		on(s, func(releaseCall) error { return wire.Errorf(wire.NotAllowed, "not yours") })
		if leases[0].Release(t.Context()) == nil {
			t.Fatal("the release succeeded")
		}
		wantLeftOut("job0")
	})
}

func TestBelowTenLeasesEachRenewsItselfAndTheBundleIsLeftToLapse(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		leases := acquireMany(t, c, "job", 10)
		time.Sleep(time.Minute)
		must(t, leases[0].Release(t.Context()))
		before := len(s.rounds())
		time.Sleep(time.Minute)
		wantHeld(t, leases[1:])
		equal(t, "the rounds", len(s.rounds()), before)

		acquire(t, c, "tenth")
		time.Sleep(wire.RenewAfter(wire.DefaultTTL))
		equal(t, "the bundle of the next round", s.rounds()[before].request.GetBundle(), "")
	})
}

func TestLeasesAreRenewedSinglyWhileTheServiceHasNoBundles(t *testing.T) {
	for _, refusal := range []error{status.Error(codes.Unimplemented, "unknown method"), wire.NeedsUpgrade("a bundle")} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(round bundleCall) error {
				// The service is older at first, and again after a while.
				if round.at < time.Minute || round.at > 3*time.Minute {
					return refusal
				}
				return nil
			})
			leases := acquireMany(t, c, "job", 10)
			time.Sleep(2 * time.Minute)
			singly := len(s.renewals())
			time.Sleep(time.Minute)
			equal(t, "single renewals once there are bundles", len(s.renewals()), singly)
			time.Sleep(time.Minute)
			wantHeld(t, leases)
		})
	}
}
