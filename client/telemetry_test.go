package client_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/metadata"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/wire"
)

func TestImportLinksNeitherTheServerNorTheSDK(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	var ours []string
	for path := range strings.FieldsSeq(string(output)) {
		if inside, ok := strings.CutPrefix(path, "github.com/leasedhq/leased/"); ok {
			ours = append(ours, inside)
		}
		if strings.HasPrefix(path, "go.opentelemetry.io/") && strings.Contains(path, "/sdk") || strings.HasSuffix(path, "/v2/mongo") {
			t.Errorf("the client links %s", path)
		}
	}
	equal(t, "our packages", ours, []string{"gen/leased/v1", "internal/wire", "internal/endpoints", "internal/period", "client"})
}

func TestMetricsCountRequestsAndShowWhoLeads(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			switch call.request.GetName() {
			case "taken":
				return wire.Errorf(wire.LeaseHeld, "no")
			case "awaited":
				return call.hang()
			default:
				return nil
			}
		})
		on(s, func(call renewCall) error {
			if call.number == 1 {
				return errUnavailable
			}
			return nil
		})
		acquire(t, c, "held")
		must(t, acquire(t, c, "released").Release(t.Context()))
		_, err := c.Acquire(t.Context(), "taken")
		wantError(t, err, client.ErrHeld)
		go func() { _, _ = c.Acquire(t.Context(), "awaited", client.Wait(client.Forever)) }()
		time.Sleep(6 * time.Second)

		var collected metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &collected))
		got := map[string]int64{}
		for _, metric := range collected.ScopeMetrics[0].Metrics {
			sum, _ := metric.Data.(metricdata.Sum[int64])
			gauge, _ := metric.Data.(metricdata.Gauge[int64])
			for _, point := range append(sum.DataPoints, gauge.DataPoints...) {
				label, _ := point.Attributes.Get(0)
				got[strings.TrimSpace(metric.Name+" "+label.Value.AsString())] = point.Value
			}
		}
		equal(t, "the metrics", got, map[string]int64{
			"leased.client.leader held": 1, "leased.client.leader awaited": 0,
			"leased.client.acquire.attempts": 4, "leased.client.acquire.failures LEASE_HELD": 1,
			"leased.client.renewals": 1, "leased.client.renewal.failures STORE_UNAVAILABLE": 1,
		})
	}, client.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
}

func TestWriteCarriesItsSpanToTheService(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	for _, options := range [][]client.Option{nil, {client.TracerProvider(provider)}} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			ctx, caller := provider.Tracer("test").Start(t.Context(), "caller")
			_, err := c.Write(ctx, "job", 1, insert)
			must(t, err)
			parent := caller.SpanContext()
			if options != nil {
				equal(t, "the span's parent", spans.Ended()[0].Parent().SpanID(), parent.SpanID())
				parent = spans.Ended()[0].SpanContext()
			}
			equal(t, "traceparent", metadata.ValueFromIncomingContext(s.writes()[0].ctx, "traceparent"),
				[]string{"00-" + parent.TraceID().String() + "-" + parent.SpanID().String() + "-01"})
		}, options...)
	}
}
