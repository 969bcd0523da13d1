package simulation

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/simulation/model"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

// gapped is a store whose stream has one gap when a test asks for it.
type gapped struct {
	store.Store
	// during, once set, breaks the stream. It runs between the gap and the snapshot that follows.
	during func()
}

func (g *gapped) Follow(ctx context.Context, from store.Time, receive func(*store.Notice) bool) error {
	err := g.Store.Follow(ctx, from, func(notice *store.Notice) bool { return g.during == nil && receive(notice) })
	if g.during != nil {
		return store.ErrGap
	}
	return err
}

func (g *gapped) Prepare(ctx context.Context) error {
	g.during()
	g.during = nil
	return g.Store.Prepare(ctx)
}

// A snapshot leaves a free seat out, so only forgetting corrects what was read before it.
func TestASeatThatFallsFreeDuringAGapIsGranted(t *testing.T) {
	t.Parallel()
	var granted lease.Tenure
	clock := &scheduler.Scheduler{}
	clock.Run(func(process *scheduler.Process) {
		database := model.New(clock, rand.New(rand.NewPCG(1, 1)))
		recorder := must(telemetry.New(metricnoop.NewMeterProvider(), tracenoop.NewTracerProvider(), slog.New(slog.DiscardHandler)))
		start := func(source store.Store) *coordinator.Coordinator {
			hub := watch.NewHub(source, budget.New(), recorder, process.Now)
			return coordinator.Start(coordinator.Config{Store: source, Hub: hub, Telemetry: recorder, Runtime: process, Random: rand.New(rand.NewPCG(1, 1))})
		}
		source := &gapped{Store: database.Connect(process, "here")}
		here, there := start(source), start(database.Connect(process, "there"))
		process.Pause(2 * time.Second)

		for _, holder := range []string{"a", "b", "waiter"} {
			request := &lease.Acquire{Key: holder, Holder: holder, TTL: time.Hour, Seats: 2}
			here.Submit(&instance.Command{Name: "export", Rule: request, Wait: time.Hour}, func(answer coordinator.Answer) { granted = answer.Outcome.Tenure })
			process.Pause(time.Second)
		}
		source.during = func() {
			process.Pause(500 * time.Millisecond)
			there.Submit(&instance.Command{Name: lease.SeatName("export", 1), Rule: lease.Release{Generation: 1}}, func(coordinator.Answer) {})
			process.Pause(500 * time.Millisecond)
		}
		process.Pause(time.Minute)
	})
	if granted.Holder != "waiter" || granted.Seat != 1 {
		t.Errorf("the latest grant is seat %d to %q; want seat 1 to the waiter", granted.Seat, granted.Holder)
	}
}
