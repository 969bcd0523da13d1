package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/wire"
)

func TestLateGrantIsRenewedBeforeItIsReturned(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(acquireCall) error { time.Sleep(time.Hour); return nil })
		lease := acquire(t, c, "job", client.Wait(client.Forever))
		equal(t, "renewals", len(s.renewals()), 1)
		equal(t, "requests", len(s.acquires()), 1)
		deadline, _ := lease.Deadline()
		equal(t, "the deadline", deadline.Sub(s.started), time.Hour+27*time.Second)
	})
}

func TestGrantForTheCallersOwnRequestIDIsRenewedHoweverQuick(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		acquire(t, c, "job")
		equal(t, "renewals", len(s.renewals()), 0)
		acquire(t, c, "other", client.RequestID("from before a restart"))
		equal(t, "renewals", len(s.renewals()), 1)
	})
}

func TestCallersOwnRequestIDComesWithTheClientsNonce(t *testing.T) {
	seen := map[string]bool{"": true}
	for range 2 {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			acquire(t, c, "job", client.RequestID("mine"))
			acquire(t, c, "job", client.RequestID("mine"))
			nonce := s.acquires()[0].request.GetNonce()
			equal(t, "empty, or another client's", seen[nonce], false)
			equal(t, "the nonce of a repetition", s.acquires()[1].request.GetNonce(), nonce)
			seen[nonce] = true
		})
	}
}

func TestGrantThatLapsedOnItsWayIsAskedForAgain(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(acquireCall) error { time.Sleep(time.Minute); return nil })
		on(s, func(call renewCall) error {
			if call.request.GetGeneration() == 1 {
				return errLeaseLost
			}
			return nil
		})
		equal(t, "the generation", acquire(t, c, "job", client.Wait(time.Hour)).Generation(), 2)
		requests := s.acquires()
		if requests[0].request.GetRequestId() == requests[1].request.GetRequestId() {
			t.Fatal("the ended tenure's request id was used again")
		}
		equal(t, "the second wait", requests[1].request.GetWait().AsDuration(), 59*time.Minute)
	})
}

func TestWaiterLeavesAFrozenInstanceWithItsRequestID(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.number > 1 {
				return nil
			}
			time.AfterFunc(time.Minute, func() { s.freeze(call.instance, true) })
			return call.hang()
		})
		acquire(t, c, "job", client.Wait(client.Forever))
		first, second := s.acquires()[0], s.acquires()[1]
		equal(t, "the request id", second.request.GetRequestId(), first.request.GetRequestId())
		if second.instance == first.instance || second.at < time.Minute || second.at > time.Minute+3*time.Second {
			t.Fatalf("moved from %s to %s at %v", first.instance, second.instance, second.at)
		}
	})
}

func TestCallsAvoidAFrozenInstanceUntilItIsBack(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "job")
		preferred := s.acquires()[0].instance
		write := func() (instance string, took time.Duration) {
			before := s.now()
			_, err := lease.Write(t.Context(), insert)
			must(t, err)
			return s.writes()[len(s.writes())-1].instance, s.now() - before
		}
		s.freeze(preferred, true)
		if instance, took := write(); instance == preferred || took > 3*time.Second {
			t.Fatalf("the first write went to %s and took %v", instance, took)
		}
		time.Sleep(time.Minute)
		_, took := write()
		equal(t, "the time of a later write", took, 0)

		s.freeze(preferred, false)
		time.Sleep(3 * time.Second)
		instance, _ := write()
		equal(t, "the instance after the thaw", instance, preferred)
	})
}

func TestCancelledAcquireIsHandedBack(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.number == 1 {
				return call.hang()
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Acquire(ctx, "job", client.Wait(time.Hour))
		wantError(t, err, context.DeadlineExceeded)
		first, replay := s.acquires()[0].request, s.acquires()[1].request
		equal(t, "the replay's id", replay.GetRequestId(), first.GetRequestId())
		equal(t, "the replay's wait", replay.GetWait().AsDuration(), 0)
		equal(t, "the released generation", s.releases()[0].request.GetGeneration(), 1)
	})
}

func TestCancelledAcquireNeverReleasesWhatARetryOfItsIDHolds(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.at < 2*time.Second {
				return call.hang()
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Acquire(ctx, "job", client.RequestID("mine"))
		wantError(t, err, context.DeadlineExceeded)
		acquire(t, c, "job", client.RequestID("mine"))
		time.Sleep(time.Minute)
		equal(t, "releases", len(s.releases()), 0)
	})
}

func TestOverloadedCallWaitsAsLongAsItIsToldAndMovesOn(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.number == 1 {
				return wire.Busy("waiters", 2*time.Second)
			}
			return nil
		})
		acquire(t, c, "job")
		if at := s.acquires()[1].at; at < 2*time.Second || at > 3*time.Second {
			t.Fatalf("tried again after %v", at)
		}
		equal(t, "the same instance", s.acquires()[1].instance == s.acquires()[0].instance, false)
	})
}

func TestTryOnceGivesUpOnADeadService(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(acquireCall) error { return errUnavailable })
		_, err := c.Acquire(t.Context(), "job")
		wantError(t, err, client.ErrUnavailable)
		if !strings.Contains(err.Error(), "the service is unavailable") || !strings.Contains(err.Error(), "MongoDB has no primary") ||
			s.now() < 5*time.Second || s.now() > 6*time.Second {
			t.Fatalf("after %v: %v", s.now(), err)
		}
	}, client.RetryFor(5*time.Second))
}

func TestStatusTellsAnOutageFromStandingBy(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.at < time.Minute {
				return call.hang()
			}
			time.Sleep(time.Minute)
			return nil
		})
		for _, address := range addresses {
			time.AfterFunc(time.Minute, func() { s.freeze(address, true) })
			time.AfterFunc(5*time.Minute, func() { s.freeze(address, false) })
		}
		var seen []string
		acquire(t, c, "job", client.Wait(client.Forever), client.OnStatus(func(status client.Status, err error) {
			seen = append(seen, fmt.Sprint(int(s.now().Minutes()), " ", status, " ", errors.Is(err, client.ErrUnavailable)))
		}))
		equal(t, "minutes and statuses", seen, []string{"0 standing by false", "1 unreachable true", "5 standing by false", "6 leading false"})
	})
}

func TestRefusalsAreTyped(t *testing.T) {
	for reason, want := range map[wire.Reason]error{
		wire.LeaseHeld: client.ErrHeld, wire.JobCompleted: client.ErrJobCompleted,
		wire.LeaseDisabled: client.ErrDisabled, wire.HolderBanned: client.ErrDisabled,
		wire.NotAllowed: client.ErrDenied, wire.Unauthenticated: client.ErrDenied,
		wire.RequestIDReused: client.ErrInvalid, wire.LeaseLost: client.ErrLost,
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(acquireCall) error { return wire.Errorf(reason, "no") })
			_, err := c.Acquire(t.Context(), "job", client.RequestID("mine"))
			wantError(t, err, want)
			equal(t, "the reason", wire.ReasonOf(err), reason)
			equal(t, "requests", len(s.acquires()), 1)
		})
	}
}

func TestBadOptionsAreRefusedBeforeAnyCall(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		for field, option := range map[string]client.LeaseOption{
			"ttl": client.TTL(30), "holder": client.Holder("a\nb"), "wait": client.Wait(-1),
			"value": client.Value("\xff"), "lock_delay": client.LockDelay(time.Hour), "guard": client.Guard(16 * time.Second),
			"job_key": client.JobKey(strings.Repeat("k", 257)), "watchdog": client.Watchdog(-1), "request_id": client.RequestID("\x00"),
		} {
			_, err := c.Acquire(t.Context(), "job", option)
			wantInvalid(t, err, field)
		}
		idle := func(context.Context, int, *client.Lease) error { return nil }
		wantInvalid(t, c.Lead(t.Context(), "", nil), "name")
		wantInvalid(t, c.Lead(t.Context(), "job", nil), "work")
		wantInvalid(t, c.Shard(t.Context(), "group", 0, idle), "count")
		wantInvalid(t, c.Shard(t.Context(), strings.Repeat("g", 250), 1, idle), "group")
		wantInvalid(t, c.Shard(t.Context(), "group", 1, idle, client.JobKey("today")), "options")
		_, err := c.Check(t.Context(), "job", 0)
		wantInvalid(t, err, "generation")
		equal(t, "calls", len(calls[any](s)), 0)
	})
}

func wantInvalid(t *testing.T, err error, field string) {
	t.Helper()
	wantError(t, err, client.ErrInvalid)
	refusal, _ := errors.AsType[*client.Error](err)
	equal(t, "the field", refusal.Details["field"], field)
}
