package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// The script grants a name's last seat.
type seatCall = call[*leasedv1.AcquireSeatRequest]

// names lists the lease that each call was about.
func names[Request interface{ GetName() string }](calls []call[Request]) (found []string) {
	for _, seen := range calls {
		found = append(found, seen.request.GetName())
	}
	return found
}

func TestEveryCallAfterTheGrantHasTheSeatsName(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		// So late a grant is renewed before the caller gets it.
		on(s, func(seatCall) error { time.Sleep(10 * time.Second); return nil })
		lease := acquire(t, c, "export", client.Seats(3), client.Wait(time.Minute))
		equal(t, "the seat", lease.Seat(), 3)
		time.Sleep(6 * time.Second)
		_, err := lease.Write(t.Context(), insert)
		must(t, err)
		must(t, lease.Release(t.Context()))
		const seat = "export#seat-3"
		equal(t, "the handle's name", lease.Name(), seat)
		equal(t, "renewals", names(s.renewals()), []string{seat, seat})
		equal(t, "writes", names(s.writes()), []string{seat})
		equal(t, "releases", names(s.releases()), []string{seat})
	})
}

func TestOneSeatIsAPlainLease(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		equal(t, "the only seat", acquire(t, c, "one", client.Seats(1), client.JobKey("may")).Seat(), 0)
		equal(t, "a plain lease's seat", acquire(t, c, "plain").Seat(), 0)
		equal(t, "plain requests", names(s.acquires()), []string{"one", "plain"})
	})
}

func TestCancelledRequestForASeatIsHandedBack(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call seatCall) error {
			if call.number == 1 {
				return call.hang()
			}
			return nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err := c.Acquire(ctx, "export", client.Seats(2), client.Wait(time.Minute))
		wantError(t, err, context.Canceled)
		equal(t, "releases", names(s.releases()), []string{"export#seat-2"})
		equal(t, "plain requests", len(s.acquires()), 0)
	})
}

func TestBadSeatsAndNamesAreRefusedBeforeAnythingIsSent(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		for rule, options := range map[string][]client.LeaseOption{
			"not -1":           {client.Seats(-1)},
			"not 1001":         {client.Seats(1001)},
			"a job key":        {client.Seats(2), client.JobKey("may")},
			"a period":         {client.Seats(2), client.OncePer("day", nil)},
			"a request id":     {client.Seats(2), client.RequestID("mine")},
			"other leases":     {client.Seats(2), client.Also("other")},
			`the lease "job"`:  {client.Also("job")},
			`the lease "b"`:    {client.Also("b"), client.Also("b")},
			"an empty name":    {client.Also("")},
			"control":          {client.Also("a\n")},
			"at most 15 other": {client.Also(strings.Split("abcdefghijklmnop", "")...)},
		} {
			_, err := c.Acquire(t.Context(), "job", options...)
			if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), rule) {
				t.Errorf("got %v, want a refusal that says %q", err, rule)
			}
		}
		for _, option := range []client.LeaseOption{client.Seats(2), client.Also("other")} {
			err := c.Shard(t.Context(), "group", 2, func(context.Context, int, *client.Lease) error { return nil }, option)
			wantError(t, err, client.ErrInvalid)
		}
		equal(t, "calls", len(calls[any](s)), 0)
	})
}

func TestAnOlderInstanceRefusesSeatsAndJointCalls(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		unknown := status.Error(codes.Unimplemented, "unknown method")
		on(s, func(seatCall) error { return unknown })
		on(s, func(jointWriteCall) error { return unknown })
		on(s, func(call[*leasedv1.JointURIRequest]) error { return unknown })
		_, seatErr := c.Acquire(t.Context(), "export", client.Seats(2))
		lease := acquire(t, c, "a", client.Also("b"))
		_, writeErr := lease.Write(t.Context(), insert)
		_, uriErr := lease.FencedURI(t.Context(), "")
		for _, err := range []error{seatErr, writeErr, uriErr} {
			equal(t, "the reason", wire.ReasonOf(err), wire.UpgradeNeeded)
			equal(t, "whether the outcome is unknown", errors.Is(err, client.ErrUnknownOutcome), false)
		}
		equal(t, "plain requests", names(s.acquires()), []string{"a", "b"})
		equal(t, "plain writes", len(s.writes()), 0)
	})
}

func TestTheLeaderGaugeHasEachNameThatWasAskedFor(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	scripted(t, func(t *testing.T, _ *script, c *client.Client) {
		acquire(t, c, "export", client.Seats(2))
		acquire(t, c, "a", client.Also("b"))
		must(t, acquire(t, c, "c", client.Also("d")).Release(t.Context()))
		var collected metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &collected))
		got := map[string]int64{}
		for _, metric := range collected.ScopeMetrics[0].Metrics {
			gauge, _ := metric.Data.(metricdata.Gauge[int64])
			for _, point := range gauge.DataPoints {
				name, _ := point.Attributes.Get(0)
				got[name.Value.AsString()] = point.Value
			}
		}
		equal(t, "the gauge", got, map[string]int64{"export": 1, "a": 1, "b": 1})
	}, client.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
}
