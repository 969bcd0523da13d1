// Package telemetry reports what happens inside an instance, as OpenTelemetry
// metrics and spans and as structured logs. No metric has a label that callers
// choose: here, names and holders appear in logs only.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/wire"
)

const scope = "github.com/leasedhq/leased"

// Recorder is one instance's instruments.
type Recorder struct {
	Logger *slog.Logger
	// Waiters and Watchers count the open calls of each kind.
	Waiters, Watchers metric.Int64UpDownCounter
	// Orphans counts the transactions that this instance has killed.
	Orphans metric.Int64Counter

	tracer                  trace.Tracer
	failureLog              rate.Sometimes
	grants, ends, failovers metric.Int64Counter
	groupSize               metric.Int64Histogram
	storeLatency, streamLag metric.Float64Histogram
}

// New registers the instruments.
func New(meters metric.MeterProvider, tracers trace.TracerProvider, logger *slog.Logger) (*Recorder, error) {
	meter := meters.Meter(scope)
	var failures []error
	counter := func(name, description string) metric.Int64Counter {
		instrument, err := meter.Int64Counter(name, metric.WithDescription(description))
		failures = append(failures, err)
		return instrument
	}
	gauge := func(name, description string) metric.Int64UpDownCounter {
		instrument, err := meter.Int64UpDownCounter(name, metric.WithDescription(description))
		failures = append(failures, err)
		return instrument
	}
	timer := func(name, description string) metric.Float64Histogram {
		instrument, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5))
		failures = append(failures, err)
		return instrument
	}
	groupSize, err := meter.Int64Histogram("leased.group.size", metric.WithDescription("Requests that shared a transaction."),
		metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512))
	r := &Recorder{
		Logger: logger, tracer: tracers.Tracer(scope), groupSize: groupSize, failureLog: rate.Sometimes{Interval: time.Second},
		Waiters:      gauge("leased.waiters", "Acquire calls that may wait in a queue."),
		Watchers:     gauge("leased.watchers", "Open Watch streams."),
		Orphans:      counter("leased.orphans.killed", "Transactions killed because they blocked others."),
		grants:       counter("leased.tenures.granted", "Tenures that this instance began."),
		ends:         counter("leased.tenures.ended", "Tenures that this instance ended, by reason."),
		failovers:    counter("leased.failovers", "Grants that followed an expired tenure."),
		storeLatency: timer("leased.store.duration", "Time of one MongoDB transaction, by lane and outcome."),
		streamLag:    timer("leased.stream.lag", "Time from writing a heartbeat to reading it in the change stream."),
	}
	// A series that starts at zero lets an alert see its first increase.
	ctx := context.Background()
	for _, reason := range []lease.EndReason{lease.Released, lease.Expired, lease.Revoked} {
		r.ends.Add(ctx, 0, endReason(reason))
	}
	r.grants.Add(ctx, 0)
	r.failovers.Add(ctx, 0)
	r.Orphans.Add(ctx, 0)
	r.Waiters.Add(ctx, 0)
	r.Watchers.Add(ctx, 0)
	return r, errors.Join(append(failures, err)...)
}

func endReason(reason lease.EndReason) metric.AddOption {
	return metric.WithAttributes(attribute.String("reason", string(reason)))
}

// Transaction is one attempt at a commit, which many requests may share.
type Transaction struct {
	Lane       string
	Requests   int
	Start, End time.Time
	// Outcome is committed, retried or failed.
	Outcome string
}

// The outcomes of a Transaction.
const (
	Committed = "committed"
	Retried   = "retried"
	Failed    = "failed"
)

// Transaction measures an attempt.
func (r *Recorder) Transaction(t Transaction) {
	ctx, lane := context.Background(), attribute.String("lane", t.Lane)
	r.storeLatency.Record(ctx, t.End.Sub(t.Start).Seconds(), metric.WithAttributes(lane, attribute.String("outcome", t.Outcome)))
	if t.Outcome == Committed {
		r.groupSize.Record(ctx, int64(t.Requests), metric.WithAttributes(lane))
	}
}

// Trace adds the attempt to one request's trace. A span has one parent, so each
// request gets its own copy of the commit that it shared.
func (r *Recorder) Trace(request context.Context, t Transaction) {
	if !trace.SpanFromContext(request).IsRecording() {
		return
	}
	_, span := r.tracer.Start(request, "leased.commit", trace.WithTimestamp(t.Start), trace.WithAttributes(
		attribute.String("leased.lane", t.Lane), attribute.Int("leased.group.size", t.Requests), attribute.String("leased.outcome", t.Outcome)))
	if t.Outcome == Failed {
		span.SetStatus(codes.Error, "the outcome is unknown")
	}
	span.End(trace.WithTimestamp(t.End))
}

// StoreFailed logs the driver's text, at most once a second, and returns what
// the caller is told instead.
func (r *Recorder) StoreFailed(err error) error {
	if !errors.Is(err, context.Canceled) {
		r.failureLog.Do(func() { r.Logger.Warn("MongoDB call failed", "error", err) })
	}
	return wire.Unavailable("MongoDB did not complete the request")
}

// StreamLag measures one heartbeat's way back.
func (r *Recorder) StreamLag(lag time.Duration) {
	r.streamLag.Record(context.Background(), lag.Seconds())
}

// Change reports the tenures that a committed change began and ended.
func (r *Recorder) Change(change *lease.Change) {
	ctx := context.Background()
	log := func(level slog.Level, message string, tenure *lease.Tenure, more ...slog.Attr) {
		r.Logger.LogAttrs(ctx, level, message, append([]slog.Attr{
			slog.String("lease", change.State.Name), slog.String("holder", tenure.Holder), slog.Int64("generation", tenure.Generation),
		}, more...)...)
	}
	for _, event := range change.Events {
		switch event.Kind {
		case lease.EventAcquired:
			r.grants.Add(ctx, 1)
			log(slog.LevelInfo, "leadership acquired", event.Tenure, jobFields(event.Tenure)...)
		case lease.EventEnded:
			r.ends.Add(ctx, 1, endReason(event.Tenure.EndReason))
			if event.Tenure.EndReason == lease.Expired {
				log(slog.LevelWarn, "lease expired", event.Tenure, slog.Duration("ttl", event.Tenure.TTL), slog.Bool("overran", event.Tenure.Overran))
			}
			log(slog.LevelInfo, "leadership lost", event.Tenure, endFields(event.Tenure)...)
		case lease.EventUpdated, lease.EventDisabled, lease.EventEnabled, lease.EventReported:
		}
	}
	for i := range change.Reported {
		log(slog.LevelInfo, "outcome reported", &change.Reported[i], endFields(&change.Reported[i])...)
	}
	for i := range change.Failovers {
		r.failovers.Add(ctx, 1)
		log(slog.LevelWarn, "failover detected", &change.Failovers[i], slog.String("successor", change.State.Tenure.Holder))
	}
}

func jobFields(tenure *lease.Tenure) (fields []slog.Attr) {
	if tenure.JobKey != "" {
		fields = append(fields, slog.String("job_key", tenure.JobKey))
	}
	if tenure.Slot != nil {
		fields = append(fields, slog.Time("slot", tenure.Slot.Time), slog.Int("try", int(tenure.Try)))
	}
	return fields
}

func endFields(tenure *lease.Tenure) []slog.Attr {
	fields := []slog.Attr{slog.String("reason", string(tenure.EndReason)), slog.Duration("duration", tenure.Duration())}
	fields = append(fields, jobFields(tenure)...)
	report := tenure.Report
	if report == nil {
		return fields
	}
	fields = append(fields, slog.String("outcome", string(report.Kind)))
	if report.ExitStatus != 0 {
		fields = append(fields, slog.Int("exit_status", int(report.ExitStatus)))
	}
	if report.Signal != "" {
		fields = append(fields, slog.String("signal", report.Signal))
	}
	if report.Error != "" {
		fields = append(fields, slog.String("error", report.Error))
	}
	return fields
}
