package com.leasedhq.leased.spring;

import static com.leasedhq.leased.spring.DevService.PATIENCE;
import static java.time.Duration.ZERO;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseLostException;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import com.leasedhq.leased.v1.Delay;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockExtender;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.provider.mongo.MongoLockProvider;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import net.javacrumbs.shedlock.support.LockException;
import org.bson.Document;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;

/** Real ShedLock on the real service. */
class ShedLockTest {
  private static final Duration HOUR = Duration.ofHours(1);
  private static final LeasedClient OTHER_HOST = DevService.client();

  private final String name = DevService.uniqueName("lock");

  static class Job {
    @SchedulerLock(name = "${lock}", lockAtLeastFor = "${least:0s}", lockAtMostFor = "${most:1h}")
    public <T> T run(Callable<T> work) throws Exception {
      return work.call();
    }
  }

  @Configuration(proxyBeanMethods = false)
  @EnableSchedulerLock(defaultLockAtMostFor = "10m")
  static class Application {
    @Bean
    Job job() {
      return new Job();
    }
  }

  /** As docs/how-to/shedlock.md has it. */
  @Configuration(proxyBeanMethods = false)
  static class Rollout {
    @Bean
    LockProvider lockProvider(LeasedLockProvider leased, MongoClient mongo, Environment settings) {
      String database = settings.getProperty("lock");
      return leased.alongside(new MongoLockProvider(mongo.getDatabase(database)));
    }
  }

  @AfterAll
  static void closeClient() {
    OTHER_HOST.close();
  }

  private ApplicationContextRunner undecided() {
    return DevService.application(
            ShedLockAutoConfiguration.class, MongoFencingAutoConfiguration.class)
        .withUserConfiguration(Application.class)
        .withPropertyValues("lock=" + name);
  }

  private ApplicationContextRunner application(String... properties) {
    return undecided().withPropertyValues("leased.fencing=off").withPropertyValues(properties);
  }

  private ApplicationContextRunner fenced() {
    return application("leased.fencing=required", "leased.ttl=6s")
        .withBean(MongoClient.class, () -> MongoClients.create(DevService.mongoUri()));
  }

  /** Null if ShedLock skipped the work. */
  private static <T> T locked(ApplicationContext host, Callable<T> work) throws Exception {
    return host.getBean(Job.class).run(work);
  }

  private static boolean runs(ApplicationContext host) throws Exception {
    return locked(host, () -> true) != null;
  }

  private static boolean sleepIsInterrupted() {
    try {
      Thread.sleep(PATIENCE.toMillis());
      return false;
    } catch (InterruptedException interrupt) {
      return true;
    }
  }

  private LockConfiguration configuration(Duration atMost, Duration atLeast) {
    return new LockConfiguration(Instant.now(), name, atMost, atLeast);
  }

  private void awaitGrant() throws InterruptedException {
    OTHER_HOST.acquire(name, LeaseOptions.defaults(), PATIENCE).close();
  }

  @Test
  void anUnsetFencingStopsTheStart() {
    undecided()
        .run(
            host ->
                assertThat(host)
                    .getFailure()
                    .rootCause()
                    .hasMessageContainingAll("leased.fencing", "'required'", "'off'"));
  }

  @Test
  @ExtendWith(OutputCaptureExtension.class)
  void aForgottenProviderBeanWinsWithAWarning(CapturedOutput output) {
    undecided()
        .withBean(LockProvider.class, () -> configuration -> Optional.of(LeasedLock.NONE))
        .run(host -> assertThat(locked(host, () -> CurrentLease.get().isPresent())).isFalse());
    assertThat(output).contains("takes no lease and fences nothing");
  }

  @Test
  void aMethodIsSkippedWhileItsLeaseIsTakenOrDisabled() {
    application()
        .run(
            host -> {
              try (Lease taken = OTHER_HOST.acquire(name, LeaseOptions.defaults())) {
                assertThat(runs(host)).as("beside %s", taken.holder()).isFalse();
              }
              assertThat(locked(host, () -> CurrentLease.get().orElseThrow().name())).isEqualTo(name);
              assertThat(CurrentLease.get()).isEmpty();
              assertThat(runs(host)).isTrue();
              DevService.leasectl("disable", name);
              assertThat(runs(host)).isFalse();
            });
  }

  @Test
  void aShutdownInterruptsTheMethodAndLeavesItsAtLeast() throws Exception {
    CountDownLatch started = new CountDownLatch(1);
    Callable<Boolean> work =
        () -> {
          started.countDown();
          return sleepIsInterrupted();
        };
    application("least=1h")
        .run(
            host -> {
              var interrupted = new FutureTask<>(() -> locked(host, work));
              new Thread(interrupted).start();
              assertThat(started.await(PATIENCE.toSeconds(), TimeUnit.SECONDS)).isTrue();
              host.close();
              assertThat(interrupted.get()).isTrue();
            });
    assertThat(OTHER_HOST.get(name).getDelay()).isEqualTo(Delay.DELAY_AT_LEAST);
    application().run(host -> assertThat(runs(host)).isFalse());
  }

  @Test
  void aDeadHolderIsReplacedAfterItsAtLeastAndLongBeforeItsAtMost() throws Exception {
    LeasedClient dying = DevService.client();
    dying.get(name);
    LeaseOptions options = LeaseOptions.defaults().ttl(Duration.ofSeconds(1));
    LockProvider provider = new LeasedLockProvider(dying, options, new RunningWork());
    long asked = System.nanoTime();
    // A thread that ends without unlocking, and a client that releases nothing.
    CompletableFuture.runAsync(
            () -> provider.lock(configuration(HOUR, Duration.ofSeconds(2))).orElseThrow(),
            task -> new Thread(task).start())
        .join();
    dying.close();
    awaitGrant();
    assertThat(Duration.ofNanos(System.nanoTime() - asked)).isGreaterThan(Duration.ofSeconds(2));
  }

  @Test
  void theAtMostInterruptsTheMethodAndLetsAnotherHostIn() {
    Callable<Boolean> overrun =
        () -> {
          boolean interrupted = sleepIsInterrupted();
          awaitGrant();
          assertThatThrownBy(() -> LockExtender.extendActiveLock(HOUR, ZERO))
              .isInstanceOf(LockExtender.LockCanNotBeExtendedException.class);
          return interrupted;
        };
    application("most=1s", "leased.ttl=1h")
        .run(
            host -> {
              assertThat(locked(host, overrun)).isTrue();
              assertThat(CurrentLease.get()).isEmpty();
            });
  }

  @Test
  void anExtensionLengthensBothBounds() {
    Callable<Boolean> outlast =
        () -> {
          LockExtender.extendActiveLock(HOUR, Duration.ofMinutes(30));
          Thread.sleep(2200);
          return OTHER_HOST.check(name, CurrentLease.get().orElseThrow().generation());
        };
    application("most=2s")
        .run(
            host -> {
              assertThat(locked(host, outlast)).isTrue();
              assertThat(runs(host)).isFalse();
            });
  }

  @Test
  void anExtensionShortensBothBounds() throws Exception {
    Callable<Boolean> cutShort =
        () -> {
          LockExtender.extendActiveLock(Duration.ofSeconds(1), ZERO);
          return sleepIsInterrupted();
        };
    application("least=1h", "leased.ttl=1h")
        .run(host -> assertThat(locked(host, cutShort)).isTrue());
    awaitGrant();
  }

  @Test
  void aBoundOutsideTheLimitsIsAnErrorThatNamesTheLock() {
    application("most=100ms")
        .run(
            host ->
                assertThatThrownBy(() -> runs(host))
                    .isInstanceOf(LockException.class)
                    .hasMessageContainingAll(name, "at_most"));
  }

  @Test
  void aRevokeInterruptsTheMethodAndFencesItsWrites() {
    fenced()
        .run(
            host -> {
              var rows = host.getBean(MongoClient.class).getDatabase(name).getCollection("rows");
              Callable<Boolean> revoked =
                  () -> {
                    rows.insertOne(new Document());
                    var operator = new FutureTask<>(() -> DevService.leasectl("revoke", name));
                    new Thread(operator).start();
                    boolean interrupted = sleepIsInterrupted();
                    operator.get();
                    assertThatThrownBy(() -> rows.insertOne(new Document()))
                        .isInstanceOf(LeaseLostException.class);
                    return interrupted;
                  };
              assertThat(locked(host, revoked)).isTrue();
              assertThat(rows.countDocuments()).isEqualTo(1);
            });
  }

  @Test
  void aHostWithBothLocksExcludesHostsWithEither() {
    try (MongoClient mongo = MongoClients.create(DevService.mongoUri())) {
      LockProvider oldHost = new MongoLockProvider(mongo.getDatabase(name));
      Callable<Boolean> excludesBoth =
          () -> {
            LockExtender.extendActiveLock(HOUR, ZERO);
            return oldHost.lock(configuration(HOUR, ZERO)).isEmpty()
                && OTHER_HOST.get(name).hasLease();
          };
      fenced()
          .withUserConfiguration(Rollout.class)
          .withPropertyValues("least=1h")
          .run(
              host -> {
                SimpleLock old = oldHost.lock(configuration(HOUR, ZERO)).orElseThrow();
                assertThat(runs(host)).isFalse();
                assertThat(OTHER_HOST.get(name).hasLease()).isFalse();
                old.unlock();

                assertThat(locked(host, excludesBoth)).isTrue();
                assertThat(OTHER_HOST.get(name).hasLease()).isFalse();
                assertThat(oldHost.lock(configuration(HOUR, ZERO))).isPresent();
              });
    }
  }
}
