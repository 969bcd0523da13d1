package server

import (
	"maps"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func countedCalls(t *testing.T, reader metric.Reader) map[string]int64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	mustSucceed(t, reader.Collect(t.Context(), &collected))
	counts := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			if instrument.Name != "leased.calls" {
				continue
			}
			for _, point := range instrument.Data.(metricdata.Sum[int64]).DataPoints {
				method, _ := point.Attributes.Value("method")
				outcome, _ := point.Attributes.Value("outcome")
				if point.Value > 0 {
					counts[method.AsString()+" "+outcome.AsString()] = point.Value
				}
			}
		}
	}
	return counts
}

func TestCallsAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	reader, operator, data := metric.NewManualReader(), newAccount("operator", "*", "hold, write, admin"), testbed.Database(t)
	running := launch(t, Config{
		AuthFile: authFileOf(t, operator), AllowWrite: []string{"*=*.*"}, MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)),
	})
	api, ctx := running.dial(t, nil), operator.context(t)
	succeed := func(_ any, err error) {
		t.Helper()
		mustSucceed(t, err)
	}

	generation := api.take(ctx, t, "job", "host-a")
	_, err := api.Acquire(ctx, &leasedv1.AcquireRequest{Name: "job"})
	wantRefusal(t, "a second Acquire", err, wire.LeaseHeld)
	_, err = api.Acquire(t.Context(), &leasedv1.AcquireRequest{Name: "job"})
	wantRefusal(t, "a stranger", err, wire.Unauthenticated)
	wantRefusal(t, "a watch", callOnce(ctx, api, leasedv1.LeaseService_Watch_FullMethodName, &leasedv1.WatchRequest{}), wire.NotAllowed)
	for range 2 {
		succeed(api.Renew(ctx, &leasedv1.RenewRequest{Name: "job", Generation: generation}))
	}
	succeed(api.FencedWrite(ctx, insertInto("job", generation, data, "payments")))
	handover := &leasedv1.HandoverRequest{Name: "job", To: "host-b"}
	_, err = api.Handover(ctx, handover)
	wantRefusal(t, "a handover with nobody waiting", err, wire.NoSuchWaiter)
	waited := make(chan error, 1)
	go func() {
		_, err := api.Acquire(ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "host-b", Wait: durationpb.New(time.Minute)})
		waited <- err
	}()
	var handovers int64
	testbed.Eventually(t, "a handover to the waiter", func() bool {
		handovers++
		_, err := api.Handover(ctx, handover)
		return err == nil
	})
	succeed(api.Revoke(ctx, &leasedv1.RevokeRequest{Name: "job", Reason: "stuck", Force: true}))
	mustSucceed(t, <-waited)
	_, err = api.FencedWrite(ctx, insertInto("job", generation, data, "payments"))
	wantRefusal(t, "a write after the revoke", err, wire.StaleGeneration)
	succeed(api.Disable(ctx, &leasedv1.DisableRequest{Name: "job", Reason: "migration"}))
	succeed(api.Enable(ctx, &leasedv1.EnableRequest{Name: "job"}))
	succeed(api.ForgetJob(ctx, &leasedv1.ForgetJobRequest{Name: "job", JobKey: "monday"}))
	succeed(api.RetireJob(ctx, &leasedv1.RetireJobRequest{Name: "job"}))
	succeed(api.Purge(ctx, &leasedv1.PurgeRequest{Prefix: "j", Idle: durationpb.New(time.Hour)}))

	want := map[string]int64{
		"Acquire ok": 2, "Acquire lease_held": 1, "Acquire unauthenticated": 1, "Watch not_allowed": 1, "Renew ok": 2,
		"FencedWrite ok": 1, "FencedWrite stale_generation": 1, "Handover no_such_waiter": handovers, "Handover ok": 1,
		"Revoke ok": 1, "Disable ok": 1, "Enable ok": 1, "ForgetJob ok": 1, "RetireJob ok": 1, "Purge ok": 1,
	}
	if got := countedCalls(t, reader); !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
	running.log.await(t, "lease renewed", "level", "DEBUG", "lease", "job", "generation", generation)
	running.log.await(t, "stale write refused", "lease", "job", "generation", generation, "end_reason", "revoked", "principal", "operator")
	running.log.await(t, "admin action", "action", "Revoke", "reason", "stuck", "holder", "host-a", "force", true)
	for _, method := range leasedv1.AdminService_ServiceDesc.Methods {
		running.log.await(t, "admin action", "action", method.MethodName, "principal", "operator", "outcome", "ok")
	}
}
