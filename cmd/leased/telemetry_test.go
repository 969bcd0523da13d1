package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/trace"
	metricservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/server"
)

// receiver is an OTLP/HTTP endpoint.
type receiver struct {
	mutex   sync.Mutex
	traces  traceservice.ExportTraceServiceRequest
	metrics metricservice.ExportMetricsServiceRequest
}

func (r *receiver) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	body, err := io.ReadAll(request.Body)
	into := map[string]proto.Message{"/v1/traces": &r.traces, "/v1/metrics": &r.metrics}[request.URL.Path]
	if err != nil || into == nil || (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, into) != nil {
		writer.WriteHeader(http.StatusBadRequest)
	}
}

// ancestries lists each span's name after those of all its ancestors.
func (r *receiver) ancestries() []string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	spans := map[string]*tracev1.Span{}
	for _, resource := range r.traces.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				spans[string(span.GetTraceId())+string(span.GetSpanId())] = span
			}
		}
	}
	var lines []string
	for _, span := range spans {
		var line []string
		for ; span != nil; span = spans[string(span.GetTraceId())+string(span.GetParentSpanId())] {
			line = slices.Insert(line, 0, span.GetName())
		}
		lines = append(lines, strings.Join(line, " > "))
	}
	return lines
}

func TestAFencedWriteIsOneTraceAndShowsInTheMetrics(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	received := &receiver{}
	collector := httptest.NewServer(received)
	defer collector.Close()
	command := exec.Command(testbed.Build(t, "cmd/leased"), "serve", "--mongo-uri", testbed.Mongo(t), "--database", testbed.Database(t), "--allow-write", "*=*.*")
	command.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_HEADERS=Bearer collector-secret"}
	instance := testbed.StartInstance(t, command)

	exporter, err := otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(collector.URL+"/v1/traces"))
	must(err)
	tracers := trace.NewTracerProvider(trace.WithBatcher(exporter))
	leases, err := client.New([]string{instance.Address}, client.TracerProvider(tracers))
	must(err)
	defer leases.Close()
	must(leases.Lead(t.Context(), "private-name", func(ctx context.Context, lease *client.Lease) error {
		ctx, span := tracers.Tracer("test").Start(ctx, "settle")
		defer span.End()
		_, err := lease.Write(ctx, client.Insert(testbed.Database(t), "payments", bson.M{"paid": true}))
		return err
	}, client.Holder("private-holder")))

	connection, err := grpc.NewClient(instance.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	defer connection.Close()
	api := leasedv1.NewLeaseServiceClient(connection)
	slot := &leasedv1.Slot{Time: timestamppb.Now(), NextTime: timestamppb.New(time.Now().Add(time.Hour))}
	granted, err := api.Acquire(t.Context(), &leasedv1.AcquireRequest{Name: "nightly", JobKey: "private-key", Slot: slot})
	must(err)
	_, err = api.Release(t.Context(), &leasedv1.ReleaseRequest{Name: "nightly", Generation: granted.GetLease().GetGeneration(), CompleteJob: true})
	must(err)

	// A series that an alert or the manual names, but the service lacks, fails silently in production.
	var scraped string
	testbed.Eventually(t, "a heartbeat and the job in the metrics", func() bool {
		response, err := http.Get("http://" + instance.HTTPAddress + "/metrics")
		must(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(err)
		scraped = string(body)
		return strings.Contains(scraped, "leased_stream_lag_seconds") && strings.Contains(scraped, "leased_job_last_success")
	})
	for _, path := range []string{"../../deploy/prometheus/alerts.yaml", "../../docs/telemetry.md"} {
		content, err := os.ReadFile(path)
		must(err)
		for _, series := range regexp.MustCompile(`\bleased_[a-z_]+`).FindAllString(string(content), -1) {
			needsTLS := series == "leased_certificate_expiry_seconds"
			if !needsTLS && !regexp.MustCompile(`\n(# TYPE )?`+series+`[ {]`).MatchString(scraped) {
				t.Errorf("%s names %s, which /metrics lacks", path, series)
			}
		}
	}
	if !strings.Contains(scraped, `leased_calls_total{method="FencedWrite",outcome="ok"} 1`) || strings.Contains(scraped, "private-") {
		t.Errorf("/metrics must count the write, and hold no holder, and no name but a job's:\n%s", scraped)
	}

	instance.Signal(syscall.SIGTERM)
	if status := instance.Wait(); status != 0 || strings.Contains(instance.Output(), "collector-secret") {
		t.Errorf("exited %d with the log:\n%s", status, instance.Output())
	}
	must(tracers.Shutdown(t.Context()))
	connected := regexp.MustCompile(`^settle > leased.Write > leased.v1.LeaseService/FencedWrite > leased.commit$`)
	if ancestries := received.ancestries(); !slices.ContainsFunc(ancestries, connected.MatchString) {
		t.Errorf("no trace leads from the client to the commit:\n%s", strings.Join(ancestries, "\n"))
	}
	if !strings.Contains(received.metrics.String(), "leased.calls") {
		t.Error("the collector got no metrics")
	}
}

func TestNothingIsExportedUnlessAsked(t *testing.T) {
	for _, test := range []struct {
		variables       string
		traces, metrics bool
	}{
		{"", false, false},
		{"OTEL_SERVICE_NAME=a OTEL_EXPORTER_OTLP_PROTOCOL=grpc", false, false},
		{"OTEL_EXPORTER_OTLP_ENDPOINT=a", true, true},
		{"OTEL_EXPORTER_OTLP_ENDPOINT=a OTEL_METRICS_EXPORTER=none", true, false},
		{"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=a", false, true},
		{"OTEL_TRACES_EXPORTER=console", true, false},
	} {
		t.Run(test.variables, func(t *testing.T) {
			setTelemetryVariables(t, test.variables)
			if traces, metrics := exportAsked("TRACES"), exportAsked("METRICS"); traces != test.traces || metrics != test.metrics {
				t.Errorf("traces %v, metrics %v", traces, metrics)
			}
		})
	}
}

func TestTelemetryVariables(t *testing.T) {
	for _, test := range []struct {
		variables, refusal string
		scraped            bool
	}{
		{variables: "", scraped: true},
		{variables: "OTEL_SDK_DISABLED=true OTEL_TRACES_EXPORTER=console"},
		{variables: "OTEL_TRACES_EXPORTER=pigeon", refusal: "OTEL_TRACES_EXPORTER"},
		{variables: "OTEL_METRICS_EXPORTER=pigeon", refusal: "OTEL_METRICS_EXPORTER"},
		{variables: "OTEL_RESOURCE_ATTRIBUTES=team", refusal: "OTEL_RESOURCE_ATTRIBUTES"},
	} {
		t.Run(test.variables, func(t *testing.T) {
			setTelemetryVariables(t, test.variables)
			config := server.Config{Logger: slog.New(slog.DiscardHandler)}
			stop, err := startTelemetry(t.Context(), &config)
			if err == nil {
				defer stop()
			}
			if (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("got %v, want %q", err, test.refusal)
			}
			if config.TracerProvider != nil || (config.MetricsHandler != nil) != test.scraped {
				t.Errorf("tracing %v, /metrics %v", config.TracerProvider != nil, config.MetricsHandler != nil)
			}
		})
	}
}

// setTelemetryVariables leaves the given OTEL_* variables as the only ones set.
func setTelemetryVariables(t *testing.T, variables string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}
