package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	instrumentationScope = "github.com/leasedhq/leased/client"
	leaseNameKey         = attribute.Key("lease.name")
)

// MeterProvider receives the client's metrics: leased.client.leader, which is 1
// for each lease held and 0 for each awaited, and the counters
// leased.client.acquire.attempts, .acquire.failures, .renewals and
// .renewal.failures. Without it none are recorded.
func MeterProvider(provider metric.MeterProvider) Option {
	return func(s *clientSettings) { s.providers.meter = provider }
}

// TracerProvider receives a span for each call but renewals and watches. With or
// without it, a span in a call's context is passed on to the service.
func TracerProvider(provider trace.TracerProvider) Option {
	return func(s *clientSettings) { s.providers.tracer = provider }
}

type providers struct {
	meter  metric.MeterProvider
	tracer trace.TracerProvider
}

// telemetry does nothing, and allocates nothing, for a provider that is not set.
type telemetry struct {
	tracer trace.Tracer

	// registration is nil without metrics.
	registration                                         metric.Registration
	attempts, acquireFailures, renewals, renewalFailures metric.Int64Counter

	mutex sync.Mutex
	// names holds only the leases in use, which bounds the gauge's series.
	names map[string]usage
}

type usage struct{ users, holders int }

func (t *telemetry) start(from providers) error {
	if from.tracer != nil {
		t.tracer = from.tracer.Tracer(instrumentationScope)
	}
	if from.meter == nil {
		return nil
	}
	meter := from.meter.Meter(instrumentationScope)
	var failures error
	counter := func(name, description string) metric.Int64Counter {
		made, err := meter.Int64Counter(name, metric.WithDescription(description))
		failures = errors.Join(failures, err)
		return made
	}
	t.attempts = counter("leased.client.acquire.attempts", "Requests for a lease.")
	t.acquireFailures = counter("leased.client.acquire.failures", "Requests for a lease that failed, and rounds in which no instance answered one.")
	t.renewals = counter("leased.client.renewals", "Renewals that succeeded.")
	t.renewalFailures = counter("leased.client.renewal.failures", "Attempts to renew that failed.")
	leader, err := meter.Int64ObservableGauge("leased.client.leader",
		metric.WithDescription("1 while this client holds the lease, 0 while it waits for it."))
	failures = errors.Join(failures, err)
	if failures != nil {
		return fmt.Errorf("create the client's metrics: %w", failures)
	}
	t.names = map[string]usage{}
	t.registration, err = meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		for name, usage := range t.names {
			observer.ObserveInt64(leader, int64(min(usage.holders, 1)), metric.WithAttributes(leaseNameKey.String(name)))
		}
		return nil
	}, leader)
	return err
}

func (t *telemetry) stop() error {
	if t.registration == nil {
		return nil
	}
	return t.registration.Unregister()
}

// count changes how many calls and handles use a name, and how many hold it.
func (t *telemetry) count(name string, users, holders int) {
	if t.registration == nil {
		return
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	before := t.names[name]
	t.names[name] = usage{users: before.users + users, holders: before.holders + holders}
	if t.names[name].users == 0 {
		delete(t.names, name)
	}
}

// countHeld counts a handle in or out. A seat goes by the name that was awaited.
func (t *telemetry) countHeld(held subject, change int) {
	t.count(held.asked, change, change)
	for _, other := range held.also {
		t.count(other.Name, change, change)
	}
}

func (t *telemetry) acquireAttempted() {
	if t.registration != nil {
		t.attempts.Add(context.Background(), 1)
	}
}

func (t *telemetry) acquireFailed(err error) {
	if t.registration != nil {
		t.acquireFailures.Add(context.Background(), 1, withReason(err))
	}
}

func (t *telemetry) renewed(err error) {
	switch {
	case t.registration == nil:
	case err == nil:
		t.renewals.Add(context.Background(), 1)
	default:
		t.renewalFailures.Add(context.Background(), 1, withReason(err))
	}
}

func withReason(err error) metric.AddOption {
	reason := "UNREACHABLE"
	if refusal := wire.FromError(err); refusal != nil {
		reason = wire.ReasonName(refusal.Reason)
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrClosed) {
		reason = "CANCELLED"
	}
	return metric.WithAttributes(attribute.String("reason", reason))
}

// span is a trace.Span that may be absent.
type span struct{ started trace.Span }

// trace starts a call's span, and puts the trace context in its metadata.
func (t *telemetry) trace(ctx context.Context, operation, name string) (context.Context, span) {
	var call span
	if t.tracer != nil {
		ctx, call.started = t.tracer.Start(ctx, operation,
			trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(leaseNameKey.String(name)))
	}
	if trace.SpanContextFromContext(ctx).IsValid() {
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		for key, value := range carrier {
			ctx = metadata.AppendToOutgoingContext(ctx, key, value)
		}
	}
	return ctx, call
}

func (s span) end(err error) {
	if s.started == nil {
		return
	}
	if err != nil {
		s.started.SetStatus(codes.Error, err.Error())
	}
	s.started.End()
}
