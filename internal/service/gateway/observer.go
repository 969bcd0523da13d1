package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
)

const (
	scope        = "github.com/leasedhq/leased/gateway"
	warningBurst = 50
)

// observer reports on connections and commands. Its labels come from fixed lists, and it records no document.
type observer struct {
	logger      *slog.Logger
	warnings    *rate.Limiter
	tracer      trace.Tracer
	connections metric.Int64UpDownCounter
	durations   metric.Float64Histogram
	staleWrites metric.Int64Counter
}

func newObserver(config Config) (*observer, error) {
	meter := config.Meters.Meter(scope)
	connections, connectionsErr := meter.Int64UpDownCounter("leased.gateway.connections", metric.WithDescription("Open connections to the gateway."))
	durations, durationsErr := meter.Float64Histogram("leased.gateway.duration", metric.WithUnit("s"),
		metric.WithDescription("Time to answer a command of the gateway, by command and outcome."),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 30))
	staleWrites, staleWritesErr := meter.Int64Counter("leased.gateway.stale_writes",
		metric.WithDescription("Writes and commits that the gateway refused because their tenure had ended."))
	if err := errors.Join(connectionsErr, durationsErr, staleWritesErr); err != nil {
		return nil, err
	}
	connections.Add(context.Background(), 0)
	// An alert sees the first increase only of a series that began at zero, which a histogram's cannot.
	staleWrites.Add(context.Background(), 0)
	return &observer{
		logger: config.Telemetry.Logger, warnings: rate.NewLimiter(1, warningBurst),
		tracer: config.Tracers.Tracer(scope), connections: connections, durations: durations, staleWrites: staleWrites,
	}, nil
}

// warn logs one line a second after a burst, since strangers can cause it.
func (o *observer) warn(message string, arguments ...any) {
	if o.warnings.Allow() {
		o.logger.Warn(message, arguments...)
	}
}

// start begins to time a command. finish reads the request again, once it has been vetted.
func (o *observer) start(ctx context.Context, r *request, peer func() string) (_ context.Context, finish func(reply bson.Raw)) {
	started := time.Now()
	ctx, span := o.tracer.Start(ctx, "leased.gateway", trace.WithSpanKind(trace.SpanKindServer))
	return ctx, func(reply bson.Raw) {
		name, failure := cmp.Or(r.verdict.Name, "other"), protocol.Failure(reply)
		outcome := outcomeOf(failure)
		o.durations.Record(ctx, time.Since(started).Seconds(), metric.WithAttributes(attribute.String("command", name), attribute.String("outcome", outcome)))
		// A write with w: 0 has no other way to tell of either.
		if outcome == "stale" && (r.verdict.Kind == vet.Write || r.verdict.Kind == vet.Finish) {
			o.staleWrites.Add(ctx, 1)
			o.warn("stale write refused", "lease", r.tenures.own().Name, "generation", r.tenures.own().Generation, "command", name, "peer", peer())
		} else if outcome == "refused" {
			o.warn("the gateway refused a command", "lease", r.tenures.own().Name, "peer", peer(), "error", failure)
		}
		if span.IsRecording() {
			span.SetName("leased.gateway/" + name)
			span.SetAttributes(attribute.String("leased.name", r.tenures.own().Name), attribute.Int64("leased.generation", r.tenures.own().Generation),
				attribute.Bool("leased.transaction", r.inTransaction), attribute.String("leased.outcome", outcome))
			if outcome == "unavailable" {
				span.SetStatus(codes.Error, failure.Code.Name)
			}
		}
		span.End()
	}
}

func outcomeOf(failure *protocol.Error) string {
	if failure == nil {
		return "ok"
	}
	switch failure.Code {
	case protocol.StaleGeneration:
		return "stale"
	case protocol.Unauthorized, protocol.CommandNotSupported, protocol.AuthenticationFailed, protocol.MechanismUnavailable:
		return "refused"
	case protocol.HostUnreachable, protocol.ExceededTimeLimit:
		return "unavailable"
	default:
		return "failed"
	}
}
