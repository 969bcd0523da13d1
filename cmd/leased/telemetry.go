package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/leasedhq/leased/internal/version"
	"github.com/leasedhq/leased/server"
)

// flushTimeout bounds how long an unreachable collector delays the exit.
const flushTimeout = 3 * time.Second

// startTelemetry gives config its providers and /metrics. Nothing leaves the
// process unless an OTEL_* variable asks for it. stop sends what is still buffered.
func startTelemetry(ctx context.Context, config *server.Config) (stop func(), err error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return func() {}, nil
	}
	logger := config.Logger
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("telemetry failed", "error", err) }))
	otel.SetLogger(withoutValues(logger))

	identity, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "leased"),
		attribute.String("service.version", version.Current().Version),
		// Without it, the pushed metrics of several instances overwrite each other.
		attribute.String("service.instance.id", rand.Text()),
	), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}

	var tracers *trace.TracerProvider
	if exportAsked("TRACES") {
		exporter, err := autoexport.NewSpanExporter(ctx)
		if err != nil {
			return nil, fmt.Errorf("exporting traces: check OTEL_TRACES_EXPORTER (otlp, console or none) and OTEL_EXPORTER_OTLP_*: %w", err)
		}
		tracers = trace.NewTracerProvider(trace.WithResource(identity), trace.WithBatcher(exporter))
		config.TracerProvider = tracers
	}
	meters, handler, err := newMeters(ctx, identity)
	if err != nil {
		return nil, err
	}
	config.MeterProvider, config.MetricsHandler = meters, handler

	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		var err error
		if tracers != nil {
			err = tracers.Shutdown(ctx)
		}
		if err = errors.Join(err, meters.Shutdown(ctx)); err != nil {
			logger.Warn("telemetry failed", "error", err)
		}
	}, nil
}

func newMeters(ctx context.Context, identity *resource.Resource) (*metric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scraped, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, nil, fmt.Errorf("preparing /metrics: %w", err)
	}
	options := []metric.Option{metric.WithResource(identity), metric.WithReader(scraped)}
	// For "prometheus", autoexport would open a third port, outside TLS and authentication.
	if exportAsked("METRICS") && os.Getenv("OTEL_METRICS_EXPORTER") != "prometheus" {
		pushed, err := autoexport.NewMetricReader(ctx)
		if err != nil {
			return nil, nil, fmt.Errorf("exporting metrics: check OTEL_METRICS_EXPORTER (otlp, console, prometheus or none) and OTEL_EXPORTER_OTLP_*: %w", err)
		}
		options = append(options, metric.WithReader(pushed))
	}
	return metric.NewMeterProvider(options...), promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

// exportAsked reports whether the environment names an exporter or an endpoint
// for a signal. Left to itself, autoexport would send to localhost.
func exportAsked(signal string) bool {
	if exporter := os.Getenv("OTEL_" + signal + "_EXPORTER"); exporter != "" {
		return exporter != "none"
	}
	return os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT") != ""
}

// withoutValues logs the SDK's complaints less the values that it quotes, which
// include the secrets in a malformed OTEL_EXPORTER_OTLP_HEADERS.
func withoutValues(logger *slog.Logger) logr.Logger {
	return funcr.New(func(_, complaint string) { logger.Warn("telemetry is misconfigured", "error", complaint) },
		funcr.Options{RenderArgsHook: func([]any) []any { return nil }})
}
