package com.leasedhq.leased.spring;

import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Locale;

/** What this process does under leases. The service's own metrics cover all hosts. */
final class LeasedMetrics implements MeterBinder {
  private final RunningWork running;
  private final JobRunner jobs;

  LeasedMetrics(RunningWork running, JobRunner jobs) {
    this.running = running;
    this.jobs = jobs;
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    Gauge.builder("leased.running", running, work -> work.leaseNames().size())
        .description("Methods that are running under a lease")
        .register(registry);
    running.onEnd(
        run ->
            Timer.builder("leased.runs")
                .description("Methods that ran under a lease")
                .tag("lease", run.leaseName())
                .tag("stop", run.finish().map(LeasedMetrics::label).orElse("none"))
                .register(registry)
                .record(run.age()));
    jobs.onResult(
        (lease, result) ->
            Counter.builder("leased.slots")
                .description("Calls of @Leased methods")
                .tag("lease", lease)
                .tag("result", label(result))
                .register(registry)
                .increment());
  }

  private static String label(Enum<?> value) {
    return value.name().toLowerCase(Locale.ROOT);
  }
}
