package com.leasedhq.leased;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.grpc.MethodDescriptor;
import java.time.Clock;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

/** Chooses instances, and retries. */
final class Transport {
  /** Longer than the 3 s for which a dead instance can hold up a live one. */
  static final long ATTEMPT = 4 * Time.SECOND;

  /** Half the time for which the service remembers a request id. */
  static final long MAX_RETRY_FOR = 5 * 60 * Time.SECOND;

  /** How long an instance that failed stays last in line. */
  private static final long PENALTY = 30 * Time.SECOND;

  /** The tenures that closing must end. */
  final Set<Tenure> tenures = ConcurrentHashMap.newKeySet();

  /** How long a call goes on trying when no TTL or wait bounds it. */
  final long retryFor;

  /** Only tests replace it. */
  volatile Clock wallClock = Clock.systemUTC();

  private final List<Instance> instances;
  private final CountDownLatch open = new CountDownLatch(1);

  interface Attempt<R> {
    R on(Instance instance) throws InterruptedException;
  }

  Transport(List<Instance> instances, long retryFor) {
    this.retryFor = retryFor;
    this.instances = instances;
  }

  /** The name's favourite among the instances that work, or else the one tried longest ago. */
  Instance pick(String name) {
    if (isClosed()) {
      throw new ClosedException();
    }
    long forgiven = Time.now() - PENALTY;
    return instances.stream()
        .min(
            Comparator.<Instance>comparingLong(
                    instance -> Math.max(Math.max(instance.failedAt, instance.shedAt), forgiven))
                .thenComparing(
                    instance -> rank(instance.address + name),
                    (a, b) -> Long.compareUnsigned(b, a)))
        .orElseThrow();
  }

  /** Records a transient failure, and pauses unless another instance has yet to be tried. */
  void backOff(Instance instance, LeasedException failure, int failures)
      throws InterruptedException {
    if (failure instanceof UnavailableException) {
      instance.failedAt = Time.now();
    } else {
      instance.shedAt = Time.now();
    }
    int rounds = Math.min(failures / instances.size(), 5);
    long millis = failures % instances.size() == 0 ? Math.min(20L << rounds, 500) : 0;
    long asked = Long.parseLong(failure.details().getOrDefault("retry_after_ms", "0"));
    pause(Math.max(Time.jitter(millis * Time.MILLISECOND), asked * Time.MILLISECOND));
  }

  /** Sleeps, unless the client is closed first. */
  void pause(long duration) throws InterruptedException {
    if (open.await(duration, NANOSECONDS)) {
      throw new ClosedException();
    }
  }

  /**
   * Repeats an attempt, on one instance after another, until it gets a definite answer.
   *
   * @param until the time after which no further attempt starts
   * @param onFailure hears of each transient failure, once every instance has had its turn
   */
  <R> R retry(
      String name, LongSupplier until, Consumer<LeasedException> onFailure, Attempt<R> attempt)
      throws InterruptedException {
    LeasedException unknown = null;
    for (int failures = 1; ; failures++) {
      Instance instance = pick(name);
      try {
        return attempt.on(instance);
      } catch (LeasedException failure) {
        if (!failure.isTransient()) {
          throw failure;
        }
        if (failure instanceof UnavailableException) {
          unknown = failure;
        }
        if (failures >= instances.size()) {
          onFailure.accept(failure);
        }
        backOff(instance, failure, failures);
        if (Time.now() >= until.getAsLong()) {
          // OVERLOADED speaks for one copy of the request, not for an earlier one.
          throw unknown == null ? failure : unknown;
        }
      }
    }
  }

  /** Sends a request that is safe to repeat as it is. */
  <Q, R> R call(String name, MethodDescriptor<Q, R> method, Q request) throws InterruptedException {
    return callUntil(name, method, request, Time.now() + retryFor, retryFor);
  }

  /** The same, for clean-up that an interrupt must not cut short. */
  <Q, R> R callUninterruptibly(String name, MethodDescriptor<Q, R> method, Q request, long within) {
    long end = Time.now() + within;
    return Threads.uninterruptibly(() -> callUntil(name, method, request, end, within));
  }

  private <Q, R> R callUntil(
      String name, MethodDescriptor<Q, R> method, Q request, long end, long within)
      throws InterruptedException {
    long timeout = attemptWithin(within);
    return retry(name, () -> end, failure -> {}, to -> to.call(method, request, timeout));
  }

  /** How long one attempt may take, if a call is to have two within that time. */
  static long attemptWithin(long within) {
    return Time.clamp(within / 2, Time.SECOND, ATTEMPT);
  }

  /** Asks each instance once, until one is ready. */
  void checkHealth() throws InterruptedException {
    if (isClosed()) {
      throw new ClosedException();
    }
    LeasedException last = null;
    for (Instance instance : instances) {
      try {
        instance.checkHealth(ATTEMPT);
        return;
      } catch (LeasedException failure) {
        last = failure;
      }
    }
    throw last;
  }

  boolean isClosed() {
    return open.getCount() == 0;
  }

  void close() {
    open.countDown();
    tenures.forEach(Tenure::abandon);
    instances.forEach(Instance::close);
  }

  /** FNV-1a, then mixed. Every client has this hash, so that a lease's calls meet in one place. */
  private static long rank(String text) {
    long sum = 0xcbf29ce484222325L;
    for (byte next : text.getBytes(UTF_8)) {
      sum = (sum ^ (next & 0xff)) * 0x100000001b3L;
    }
    sum = (sum ^ sum >>> 32) * 0x9e3779b97f4a7c15L;
    return (sum ^ sum >>> 32) * 0x9e3779b97f4a7c15L;
  }
}
