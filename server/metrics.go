package server

import (
	"context"
	"errors"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/version"
	"github.com/leasedhq/leased/internal/wire"
)

// The outcomes of a call that are not reasons of the API.
const (
	outcomeOK       = "ok"
	outcomeCanceled = "canceled"
	outcomeDeadline = "deadline_exceeded"
	outcomeInternal = "internal"
)

// outcomeOf names how a call ended, from a closed set.
func outcomeOf(err error) string {
	if err == nil {
		return outcomeOK
	}
	if refusal := wire.FromError(err); refusal != nil {
		return reasonOutcome(refusal.Reason)
	}
	switch code := status.Code(err); {
	case errors.Is(err, context.DeadlineExceeded) || code == codes.DeadlineExceeded:
		return outcomeDeadline
	// A bare Unavailable is the transport's word for a caller that has gone.
	case errors.Is(err, context.Canceled) || code == codes.Canceled || code == codes.Unavailable:
		return outcomeCanceled
	default:
		return outcomeInternal
	}
}

func reasonOutcome(reason wire.Reason) string { return strings.ToLower(wire.ReasonName(reason)) }

// methodMetrics measures one method of the API.
type methodMetrics struct {
	name string
	// calls counts by outcome. Atomics that are read at collection cost a call
	// far less than a counter that hashes its attributes.
	calls     map[string]*atomic.Int64
	duration  metric.Float64Histogram
	labelling []metric.RecordOption
}

func (m *methodMetrics) count(outcome string) {
	if calls := m.calls[outcome]; calls != nil {
		calls.Add(1)
	}
}

func (m *methodMetrics) time(ctx context.Context, elapsed time.Duration) {
	m.duration.Record(ctx, elapsed.Seconds(), m.labelling...)
}

// callMetrics holds the API's methods by their full names. It never changes once made.
type callMetrics map[string]*methodMetrics

func newCallMetrics(meter metric.Meter) (callMetrics, error) {
	duration, err := meter.Float64Histogram("leased.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Time to answer a unary call, including an Acquire's wait."),
		metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	if err != nil {
		return nil, err
	}
	outcomes := []string{outcomeOK, outcomeCanceled, outcomeDeadline, outcomeInternal}
	for reason := range leasedv1.ErrorReason_name {
		outcomes = append(outcomes, reasonOutcome(wire.Reason(reason)))
	}
	methods := callMetrics{}
	for _, method := range methodsOf(apiServices()...) {
		measured := &methodMetrics{name: path.Base(method), calls: map[string]*atomic.Int64{}, duration: duration}
		measured.labelling = []metric.RecordOption{metric.WithAttributes(attribute.String("method", measured.name))}
		for _, outcome := range outcomes {
			measured.calls[outcome] = new(atomic.Int64)
		}
		methods[method] = measured
	}
	return methods, nil
}

func methodsOf(services ...grpc.ServiceDesc) []string {
	var methods []string
	for _, service := range services {
		for _, method := range service.Methods {
			methods = append(methods, "/"+service.ServiceName+"/"+method.MethodName)
		}
		for _, stream := range service.Streams {
			methods = append(methods, "/"+service.ServiceName+"/"+stream.StreamName)
		}
	}
	return methods
}

// alertedOn reports whether a series exists before its first call. Prometheus
// sees no increase in a series that starts at 1, so an alert would miss that call.
func alertedOn(method, outcome string) bool {
	switch outcome {
	case outcomeOK, outcomeInternal, reasonOutcome(wire.StoreUnavailable), reasonOutcome(wire.Overloaded),
		reasonOutcome(wire.Unauthenticated), reasonOutcome(wire.NotAllowed):
		return true
	default:
		return (method == "FencedWrite" || method == "JointWrite") && outcome == reasonOutcome(wire.StaleGeneration)
	}
}

// publishMetrics reports the instance's counts and state. It goes on after Run
// has returned, so that the provider's last export has the final counts.
func (i *instance) publishMetrics(meter metric.Meter) error {
	calls, callsErr := meter.Int64ObservableCounter("leased.calls", metric.WithUnit("{call}"),
		metric.WithDescription("Finished calls, by method and outcome."))
	ready, readyErr := meter.Int64ObservableGauge("leased.ready",
		metric.WithDescription("1 while the instance can write to MongoDB and read its changes."))
	stale, staleErr := meter.Int64ObservableGauge("leased.stale_files", metric.WithUnit("{file}"),
		metric.WithDescription("Auth and TLS files whose latest version could not be put in force."))
	expiry, expiryErr := meter.Int64ObservableGauge("leased.certificate.expiry", metric.WithUnit("s"),
		metric.WithDescription("When the instance's TLS certificate runs out, as Unix time."))
	info, infoErr := meter.Int64ObservableGauge("leased.build.info",
		metric.WithDescription("Always 1. Its labels name the build."))
	if err := errors.Join(callsErr, readyErr, staleErr, expiryErr, infoErr); err != nil {
		return err
	}
	build := version.Current()
	_, err := meter.RegisterCallback(func(_ context.Context, collector metric.Observer) error {
		for _, method := range i.observer.methods {
			for outcome, counted := range method.calls {
				if count := counted.Load(); count > 0 || alertedOn(method.name, outcome) {
					collector.ObserveInt64(calls, count, metric.WithAttributes(attribute.String("method", method.name), attribute.String("outcome", outcome)))
				}
			}
		}
		var serving int64
		if i.readiness.serving.Load() {
			serving = 1
		}
		collector.ObserveInt64(ready, serving)
		collector.ObserveInt64(info, 1, metric.WithAttributes(attribute.String("version", build.Version), attribute.String("commit", build.Commit)))
		collector.ObserveInt64(stale, i.gate.Stale())
		if notAfter, secured := i.gate.CertificateExpiry(); secured {
			collector.ObserveInt64(expiry, notAfter.Unix())
		}
		return nil
	}, calls, ready, stale, expiry, info)
	return err
}
