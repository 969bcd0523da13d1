package com.leasedhq.leased.spring;

import static com.leasedhq.leased.spring.DevService.PATIENCE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import com.leasedhq.leased.v1.LeaseState;
import com.leasedhq.leased.v1.OutcomeKind;
import com.leasedhq.leased.v1.PastTenure;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.io.IOException;
import java.time.Instant;
import java.time.YearMonth;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.micrometer.metrics.autoconfigure.MetricsAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.support.DefaultLifecycleProcessor;
import org.springframework.core.Ordered;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.SimpleTransactionStatus;

/** Most of these call the method in the timer's place, so that they choose the moment. */
@Timeout(180)
class LeasedTest {
  /** Half a year away, so that no test meets the start of a slot. */
  private static final String YEARLY =
      "0 0 0 1 " + YearMonth.now().plusMonths(6).getMonthValue() + " *";

  private final String name = DevService.uniqueName("job");
  private final LeasedClient client = DevService.client();
  private final List<String> keys = new CopyOnWriteArrayList<>();
  private final CountDownLatch interrupted = new CountDownLatch(1);

  interface Body {
    void run() throws Exception;
  }

  static class Yearly {
    @Leased(value = "${job.name}", overdueAfter = "${job.slack:}")
    @Scheduled(cron = "${job.cron}", zone = "${job.zone:UTC}")
    void run(Body body) throws Exception {
      body.run();
    }
  }

  @EnableScheduling
  static class Scheduler {}

  static class Timed {
    private final Runnable work;
    private final AtomicInteger ticks;

    Timed(Runnable work, AtomicInteger ticks) {
      this.work = work;
      this.ticks = ticks;
    }

    @Leased("${job.name}")
    @Scheduled(fixedRateString = "${job.rate:200ms}")
    void run() {
      work.run();
    }

    @Scheduled(fixedDelay = 50)
    void tick() {
      ticks.incrementAndGet();
    }
  }

  @EnableAsync
  @EnableTransactionManagement(order = Ordered.HIGHEST_PRECEDENCE)
  static class Advice {}

  static class Advised {
    @Async
    @Transactional
    @Leased("${job.name}")
    @Scheduled(cron = "${job.cron}")
    void run(Body body) throws Exception {
      body.run();
    }
  }

  /** Notes which steps of a transaction ran under a lease. */
  record Witness(List<String> steps) implements PlatformTransactionManager {
    @Override
    public TransactionStatus getTransaction(TransactionDefinition definition) {
      note("begin");
      return new SimpleTransactionStatus();
    }

    @Override
    public void commit(TransactionStatus status) {
      note("commit");
    }

    @Override
    public void rollback(TransactionStatus status) {
      note("rollback");
    }

    void note(String step) {
      steps.add(CurrentLease.get().filter(Lease::isHeld).isPresent() ? step : step + " unleased");
    }
  }

  @AfterEach
  void closeClient() {
    client.close();
  }

  @Test
  void aSlotRunsOnceAndDeclaresTheNext() throws Exception {
    ApplicationContextRunner host =
        yearly().withPropertyValues("job.zone=Asia/Tokyo", "job.slack=30m");
    host.run(
        first -> {
          first.getBean(Yearly.class).run(this::noteKey);
          assertThat(slots(first, "completed")).isEqualTo(1);
          assertThat(runs(first, "none")).isEqualTo(1);
          assertThat(CurrentLease.get()).isEmpty();
          assertThat(running(first)).isZero();
        });
    host.run(
        second -> {
          second.getBean(Yearly.class).run(this::noteKey);
          assertThat(slots(second, "skipped")).isEqualTo(1);
        });

    var job = state().getJob();
    assertThat(keys).containsExactly(job.getLastSuccess().getJobKey());
    assertThat(keys.get(0)).endsWith("T15:00:00Z");
    assertThat(job.getSlot().getOverdueAfter().getSeconds()).isEqualTo(1800);
    assertThat(Instant.ofEpochSecond(job.getSlot().getNextTime().getSeconds())).isAfter(Instant.now());
    assertThat(job.getLastTry().getOutcome().getKind()).isEqualTo(OutcomeKind.OUTCOME_KIND_COMPLETED);
    assertThat(DevService.leasectl("jobs")).contains(name, YEARLY + " Asia/Tokyo");
  }

  @Test
  void aFailureIsThrownAndReportedAndNotRepeated() throws Exception {
    Exception failure = new IOException("the bank is closed");
    yearly()
        .run(
            context -> {
              Yearly job = context.getBean(Yearly.class);
              Body failing =
                  () -> {
                    throw failure;
                  };
              assertThatThrownBy(() -> job.run(failing)).isSameAs(failure);
              job.run(this::noteKey);
              assertThat(slots(context, "failed")).isEqualTo(1);
            });
    assertThat(keys).isEmpty();
    assertIncomplete(OutcomeKind.OUTCOME_KIND_FAILED, "the bank is closed");
  }

  @Test
  void aDisabledJobIsSkipped() throws Exception {
    DevService.leasectl("disable", name, "--reason", "a test");
    yearly().run(context -> context.getBean(Yearly.class).run(this::noteKey));
    assertThat(keys).isEmpty();
  }

  @Test
  void aLossInterruptsTheWork() throws Exception {
    yearly()
        .withPropertyValues("leased.ttl=6s")
        .run(
            context -> {
              Body revoked =
                  () -> {
                    assertThat(running(context)).isEqualTo(1);
                    // On another thread, since the interrupt may come before leasectl has ended.
                    inBackground(() -> DevService.leasectl("revoke", name, "--reason", "a test"));
                    returnWhenInterrupted();
                  };
              context.getBean(Yearly.class).run(revoked);
              assertThat(interrupted.getCount()).isZero();
              assertThat(Thread.currentThread().isInterrupted()).isFalse();
              assertThat(slots(context, "stopped")).isEqualTo(1);
              assertThat(runs(context, "loss")).isEqualTo(1);
            });
    assertIncomplete(OutcomeKind.OUTCOME_KIND_STOPPED, "the lease was lost");
  }

  @Test
  void aShutdownInterruptsTheWorkAndReleasesOnlyAfterIt() throws Exception {
    List<Boolean> heldDuringCleanUp = new CopyOnWriteArrayList<>();
    Runnable work =
        () -> {
          noteKey();
          returnWhenInterrupted();
          Thread.interrupted();
          inBackground(() -> heldDuringCleanUp.add(state().hasLease())).join();
        };
    timed(work, new AtomicInteger())
        .withPropertyValues("job.rate=1d")
        .run(context -> await().atMost(PATIENCE).until(() -> !keys.isEmpty()));

    assertThat(interrupted.getCount()).isZero();
    assertThat(heldDuringCleanUp).containsExactly(true);
    assertThat(state().hasLease()).isFalse();
    assertIncomplete(OutcomeKind.OUTCOME_KIND_STOPPED, "the application is stopping");
  }

  @Test
  void workThatOutlastsTheShutdownTimeoutKeepsItsLease() throws Exception {
    DefaultLifecycleProcessor impatient = new DefaultLifecycleProcessor();
    impatient.setTimeoutPerShutdownPhase(100);
    CompletableFuture<Void> mayReturn = new CompletableFuture<>();
    Body deaf =
        () -> {
          noteKey();
          mayReturn.join();
        };
    List<CompletableFuture<Void>> calls = new CopyOnWriteArrayList<>();
    try {
      yearly()
          .withBean("lifecycleProcessor", DefaultLifecycleProcessor.class, () -> impatient)
          .withPropertyValues("leased.ttl=1h")
          .run(
              context -> {
                Yearly job = context.getBean(Yearly.class);
                calls.add(inBackground(() -> job.run(deaf)));
                await().atMost(PATIENCE).until(() -> !keys.isEmpty());
              });
      assertThat(calls.get(0)).isNotDone();
      assertThat(state().hasLease()).isTrue();
    } finally {
      mayReturn.complete(null);
    }
    calls.get(0).join();
    assertThat(state().getJob().hasLastSuccess()).isFalse();
  }

  @Test
  void aNestedJobLeavesTheOuterWorkItsInterrupt() throws Exception {
    yearly()
        .run(
            context -> {
              RunningWork running = context.getBean(RunningWork.class);
              try (Run outer = running.begin(outerLease())) {
                Body stopped =
                    () -> {
                      running.stop(() -> {});
                      returnWhenInterrupted();
                    };
                context.getBean(Yearly.class).run(stopped);
                assertThat(Thread.interrupted()).isTrue();
                assertThat(outer.finish()).contains(Run.Stop.SHUTDOWN);
              }
            });
  }

  @Test
  void aNestedJobThatTheOuterLossInterruptedIsNotCompleted() throws Exception {
    yearly()
        .run(
            context -> {
              Lease lost = outerLease();
              try (Run outer = context.getBean(RunningWork.class).begin(lost)) {
                Body swallowing =
                    () -> {
                      inBackground(lost::close);
                      returnWhenInterrupted();
                      Thread.interrupted();
                    };
                context.getBean(Yearly.class).run(swallowing);
                assertThat(outer.finish()).contains(Run.Stop.LOSS);
              }
            });
    assertIncomplete(OutcomeKind.OUTCOME_KIND_STOPPED, "an outer lease was lost");
  }

  @Test
  void twoSchedulersShareTheSlotsOfARate() {
    ApplicationContextRunner host = timed(this::noteKey, new AtomicInteger());
    host.run(
        first ->
            host.run(
                second -> {
                  int before = keys.size();
                  await().atMost(PATIENCE).until(() -> keys.size() >= before + 5);
                }));
    assertThat(keys).doesNotHaveDuplicates();
    assertThat(keys).allMatch(key -> Instant.parse(key).toEpochMilli() % 200 == 0);
  }

  @Test
  @SuppressWarnings("try") // The lease only has to be held.
  void aStandbyLeavesTheSchedulersOnlyThreadFree() throws Exception {
    AtomicInteger ticks = new AtomicInteger();
    try (Lease leader = client.acquire(name, LeaseOptions.defaults())) {
      timed(this::noteKey, ticks)
          .run(
              standby -> {
                await().atMost(PATIENCE).ignoreExceptions().until(() -> slots(standby, "skipped") >= 2);
                int before = ticks.get();
                await().atMost(PATIENCE).until(() -> ticks.get() > before);
                assertThat(state().getWaitersList()).isEmpty();
              });
    }
    assertThat(keys).isEmpty();
  }

  @Test
  void theLeaseIsOutsideTheTransactionAndInsideAsync() {
    Witness witness = new Witness(new CopyOnWriteArrayList<>());
    application()
        .withUserConfiguration(Advice.class)
        .withBean(Witness.class, () -> witness)
        .withBean(Advised.class)
        .run(
            context -> {
              context.getBean(Advised.class).run(() -> witness.note("work"));
              await().atMost(PATIENCE).until(() -> state().getJob().hasLastSuccess());
            });
    assertThat(witness.steps()).containsExactly("begin", "work", "commit");
  }

  private ApplicationContextRunner application() {
    return DevService.application()
        .withConfiguration(AutoConfigurations.of(MetricsAutoConfiguration.class))
        .withBean(SimpleMeterRegistry.class)
        .withPropertyValues("leased.fencing=off", "job.name=" + name, "job.cron=" + YEARLY);
  }

  private ApplicationContextRunner yearly() {
    return application().withBean(Yearly.class);
  }

  private ApplicationContextRunner timed(Runnable work, AtomicInteger ticks) {
    return application()
        .withUserConfiguration(Scheduler.class)
        .withBean(Timed.class, () -> new Timed(work, ticks));
  }

  private Lease outerLease() throws InterruptedException {
    return client.acquire(DevService.uniqueName("outer"), LeaseOptions.defaults());
  }

  private void noteKey() {
    keys.add(CurrentLease.get().orElseThrow().jobKey());
  }

  private void returnWhenInterrupted() {
    try {
      TimeUnit.SECONDS.sleep(PATIENCE.toSeconds());
    } catch (InterruptedException stop) {
      interrupted.countDown();
      Thread.currentThread().interrupt();
    }
  }

  private static CompletableFuture<Void> inBackground(Body body) {
    return CompletableFuture.runAsync(() -> assertThatCode(body::run).doesNotThrowAnyException());
  }

  private LeaseState state() throws InterruptedException {
    return client.get(name);
  }

  private void assertIncomplete(OutcomeKind kind, String error) throws InterruptedException {
    PastTenure last = state().getPrevious();
    assertThat(last.getJobCompleted()).isFalse();
    assertThat(last.getOutcome().getKind()).isEqualTo(kind);
    assertThat(last.getOutcome().getError()).contains(error);
  }

  private double slots(ApplicationContext context, String result) {
    MeterRegistry meters = context.getBean(MeterRegistry.class);
    return meters.get("leased.slots").tags("lease", name, "result", result).counter().count();
  }

  private static double running(ApplicationContext context) {
    return context.getBean(MeterRegistry.class).get("leased.running").gauge().value();
  }

  private long runs(ApplicationContext context, String stop) {
    MeterRegistry meters = context.getBean(MeterRegistry.class);
    return meters.get("leased.runs").tags("lease", name, "stop", stop).timer().count();
  }
}
