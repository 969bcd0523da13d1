package gateway_test

import (
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/server"
)

func TestCommandsAreMeasuredAndTracedUnderFixedLabels(t *testing.T) {
	t.Parallel()
	reader, spans := sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
	instance := gatewaytest.Start(t, func(config *server.Config, _ string) {
		config.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
		config.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	})
	held := instance.Acquire("job")
	through := logIn(t, instance, held)
	through.want(succeeds, instance.Data, `{"find": "rows"}`)
	through.want(protocol.CommandNotSupported, instance.Data, `{"nonsense": 1}`)
	instance.Release(held)
	through.want(protocol.StaleGeneration, instance.Data, `{"create": "rows"}`)
	through.want(protocol.StaleGeneration, instance.Data, `{"insert": "rows", "documents": [{}]}`)

	var collected metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &collected))
	var series []string
	var connections, staleWrites int64
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			switch metric.Name {
			case "leased.gateway.connections":
				connections = metric.Data.(metricdata.Sum[int64]).DataPoints[0].Value
			case "leased.gateway.stale_writes":
				staleWrites = metric.Data.(metricdata.Sum[int64]).DataPoints[0].Value
			case "leased.gateway.duration":
				for _, point := range metric.Data.(metricdata.Histogram[float64]).DataPoints {
					series = append(series, point.Attributes.Encoded(attribute.DefaultEncoder()))
				}
			}
		}
	}
	slices.Sort(series)
	want := []string{
		"command=create,outcome=stale", "command=find,outcome=ok", "command=insert,outcome=stale", "command=other,outcome=refused", "command=saslStart,outcome=ok",
	}
	if !slices.Equal(series, want) || connections != 1 {
		t.Errorf("got %v and %d connections, want %v and 1", series, connections, want)
	}
	if staleWrites != 1 {
		t.Errorf("counted %d stale writes, want the insert alone", staleWrites)
	}
	if !slices.ContainsFunc(spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		return span.Name() == "leased.gateway/find" && slices.Contains(span.Attributes(), attribute.String("leased.name", "job"))
	}) {
		t.Error("the read has no span")
	}
}
