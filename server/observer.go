package server

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

// A misconfigured client retries without end, so only so many of its refusals
// are logged. All of them are counted.
const (
	deniedLogsPerSecond = 1
	deniedLogBurst      = 50
)

// observer counts the API's calls and logs those that an operator cares about.
type observer struct {
	logger     *slog.Logger
	methods    callMetrics
	deniedLogs *rate.Limiter
}

func newObserver(logger *slog.Logger, methods callMetrics) *observer {
	return &observer{logger: logger, methods: methods, deniedLogs: rate.NewLimiter(deniedLogsPerSecond, deniedLogBurst)}
}

func (o *observer) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	method := o.methods[info.FullMethod]
	if method == nil {
		return next(ctx, request)
	}
	began := time.Now()
	reply, err := next(ctx, request)
	method.time(ctx, time.Since(began))
	outcome := o.finish(ctx, method, err)

	switch request := request.(type) {
	case *leasedv1.FencedWriteRequest:
		if err != nil {
			o.logStaleWrite(ctx, request, err)
		}
	case *leasedv1.JointWriteRequest:
		if err != nil {
			o.logStaleWrite(ctx, request.GetWrite(), err)
		}
	case *leasedv1.RenewRequest:
		if err == nil && o.logger.Enabled(ctx, slog.LevelDebug) {
			o.logger.DebugContext(ctx, "lease renewed", append(callerFields(ctx), "lease", request.GetName(), "generation", request.GetGeneration())...)
		}
	default:
		if fields := adminFields(request, reply); fields != nil {
			o.logger.InfoContext(ctx, "admin action", append(append(callerFields(ctx), "action", method.name, "outcome", outcome), fields...)...)
		}
	}
	return reply, err
}

func (o *observer) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	err := next(server, stream)
	if method := o.methods[info.FullMethod]; method != nil {
		o.finish(stream.Context(), method, err)
	}
	return err
}

func (o *observer) finish(ctx context.Context, method *methodMetrics, err error) (outcome string) {
	outcome = outcomeOf(err)
	method.count(outcome)
	if err == nil {
		return outcome
	}
	switch outcome {
	case reasonOutcome(wire.NotAllowed), reasonOutcome(wire.Unauthenticated):
		o.logDenied(ctx, append(callerFields(ctx), "method", method.name, "error", err)...)
	case outcomeInternal:
		o.logger.ErrorContext(ctx, "call failed", append(callerFields(ctx), "method", method.name, "error", err)...)
	}
	return outcome
}

// stranger records a call or an HTTP request whose sender could not be identified.
func (o *observer) stranger(ctx context.Context, target, peer string, err error) {
	if method := o.methods[target]; method != nil {
		method.count(reasonOutcome(wire.Unauthenticated))
		target = method.name
	}
	o.logDenied(ctx, "peer", peer, "method", clip(target), "error", err)
}

func (o *observer) logDenied(ctx context.Context, fields ...any) {
	if o.deniedLogs.Allow() {
		o.logger.WarnContext(ctx, "access denied", fields...)
	}
}

func (o *observer) logStaleWrite(ctx context.Context, request *leasedv1.FencedWriteRequest, err error) {
	refusal := wire.FromError(err)
	if refusal == nil || refusal.Reason != wire.StaleGeneration {
		return
	}
	name := cmp.Or(refusal.Details["name"], request.GetName())
	generation, _ := strconv.ParseInt(refusal.Details["generation"], 10, 64)
	highest, _ := strconv.ParseInt(refusal.Details["highest_generation"], 10, 64)
	o.logger.WarnContext(ctx, "stale write refused", append(callerFields(ctx), "lease", name, "generation", generation,
		"highest_generation", highest, "end_reason", strings.ToLower(refusal.Details["end_reason"]))...)
}

func callerFields(ctx context.Context) []any {
	caller := access.FromContext(ctx)
	return []any{"principal", caller.Principal, "peer", caller.Peer}
}

// adminFields describes an admin action, and is nil for any other request.
func adminFields(request, reply any) []any {
	switch request := request.(type) {
	case *leasedv1.RevokeRequest:
		result, _ := reply.(*leasedv1.RevokeResponse)
		revoked := result.GetRevoked().GetLease()
		return []any{
			"lease", clip(request.GetName()), "reason", clip(request.GetReason()), "force", request.GetForce(),
			"ban", request.GetBan().AsDuration().String(), "holder", revoked.GetHolder(), "generation", revoked.GetGeneration(),
		}
	case *leasedv1.HandoverRequest:
		result, _ := reply.(*leasedv1.HandoverResponse)
		asked := result.GetState().GetLease()
		return []any{
			"lease", clip(request.GetName()), "to", clip(request.GetTo()), "reason", clip(request.GetReason()),
			"grace", asked.GetHandover().GetGrace().AsDuration().String(), "holder", asked.GetHolder(), "generation", asked.GetGeneration(),
		}
	case *leasedv1.DisableRequest:
		return []any{"lease", clip(request.GetName()), "reason", clip(request.GetReason())}
	case *leasedv1.EnableRequest:
		return []any{"lease", clip(request.GetName()), "reason", clip(request.GetReason())}
	case *leasedv1.ForgetJobRequest:
		result, _ := reply.(*leasedv1.ForgetJobResponse)
		return []any{"lease", clip(request.GetName()), "job_key", clip(request.GetJobKey()), "reason", clip(request.GetReason()), "forgotten", result.GetForgotten()}
	case *leasedv1.RetireJobRequest:
		result, _ := reply.(*leasedv1.RetireJobResponse)
		return []any{"lease", clip(request.GetName()), "reason", clip(request.GetReason()), "retired", result.GetRetired()}
	case *leasedv1.PurgeRequest:
		result, _ := reply.(*leasedv1.PurgeResponse)
		return []any{"prefix", clip(request.GetPrefix()), "idle", request.GetIdle().AsDuration().String(), "purged", result.GetPurged()}
	default:
		return nil
	}
}

// clip bounds text from a request that may have been refused before it was vetted.
func clip(text string) string { return text[:min(len(text), wire.MaxReasonBytes)] }
