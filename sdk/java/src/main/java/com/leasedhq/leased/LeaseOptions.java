package com.leasedhq.leased;

import com.leasedhq.leased.v1.AcquireRequest;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.function.Consumer;

/** How to hold a lease. It is immutable: each method returns a changed copy. */
public final class LeaseOptions {
  private static final LeaseOptions DEFAULTS =
      new LeaseOptions(
          AcquireRequest.newBuilder()
              .setHolder(hostName() + ":" + ProcessHandle.current().pid())
              .setTtl(Time.toProto(30 * Time.SECOND)),
          null,
          null,
          status -> {});

  final AcquireRequest request;

  /** Null for the service's own guard. */
  final Duration guard;

  final Consumer<Status> listener;

  /** Null unless the job key comes from the clock. */
  private final Period period;

  private LeaseOptions(
      AcquireRequest.Builder request, Duration guard, Period period, Consumer<Status> listener) {
    this.request = request.build();
    this.guard = guard;
    this.period = period;
    this.listener = listener;
  }

  /** A TTL of 30 s, with the host name and process id as the holder. */
  public static LeaseOptions defaults() {
    return DEFAULTS;
  }

  /** A label for people. It proves nothing: two processes with one label compete. */
  public LeaseOptions holder(String holder) {
    return with(request.toBuilder().setHolder(Fields.label("holder", holder)));
  }

  /** How long the service waits for a renewal: from 500 ms to 24 h. */
  public LeaseOptions ttl(Duration ttl) {
    Fields.range("ttl", ttl, Duration.ofMillis(500), Duration.ofHours(24));
    return with(request.toBuilder().setTtl(Time.toProto(ttl.toNanos())));
  }

  /** How long before the TTL the client gives the lease up: at most half, a tenth by default. */
  public LeaseOptions guard(Duration guard) {
    return new LeaseOptions(request.toBuilder(), Fields.required("guard", guard), period, listener);
  }

  /** What the holder advertises, such as its address; at most 4 KiB. */
  public LeaseOptions value(String value) {
    return with(request.toBuilder().setValue(Fields.value(value)));
  }

  /** Keeps the lease free this long after a tenure that was not released; at most 1 minute. */
  public LeaseOptions lockDelay(Duration delay) {
    Fields.range("lock_delay", delay, Duration.ZERO, Duration.ofMinutes(1));
    return with(request.toBuilder().setLockDelay(Time.toProto(delay.toNanos())));
  }

  /** Names one run of a job, which can be completed only once. */
  public LeaseOptions jobKey(String key) {
    return with(request.toBuilder().setJobKey(Fields.label("job_key", key)));
  }

  /** {@link #oncePer(ChronoUnit, ZoneId)} in UTC. */
  public LeaseOptions oncePer(ChronoUnit unit) {
    return oncePer(unit, Period.UTC);
  }

  /**
   * Makes the job key from the clock at each call: the current hour, day, week or month. A call just
   * before a period begins waits for it, and runs that one.
   *
   * @param zone must be the same on every host, which {@link ZoneId#systemDefault} may not be
   */
  public LeaseOptions oncePer(ChronoUnit unit, ZoneId zone) {
    return new LeaseOptions(request.toBuilder(), guard, Period.of(unit, zone), listener);
  }

  /** {@link #oncePer(Duration, ZoneId)} in UTC. */
  public LeaseOptions oncePer(Duration length) {
    return oncePer(length, Period.UTC);
  }

  /** {@link #oncePer(ChronoUnit, ZoneId)} for a period that divides a day. */
  public LeaseOptions oncePer(Duration length, ZoneId zone) {
    return new LeaseOptions(request.toBuilder(), guard, Period.of(length, zone), listener);
  }

  /** Hears each change of status of a lead, on the thread that called it. It should be quick. */
  public LeaseOptions onStatus(Consumer<Status> listener) {
    return new LeaseOptions(
        request.toBuilder(), guard, period, Fields.required("listener", listener));
  }

  /**
   * Returns the options of one call, with its period chosen. It makes the checks that involve two
   * options, which may be set in either order.
   */
  LeaseOptions forCallAt(Instant now) {
    if (guard != null) {
      Duration half = Duration.ofNanos(Time.of(request.getTtl()) / 2);
      Fields.range("guard", guard, Duration.ofMillis(1), half);
    }
    if (period == null) {
      return this;
    }
    if (!request.getJobKey().isEmpty()) {
      throw new InvalidFieldException(
          "once_per", "makes the job key, so it cannot be combined with jobKey");
    }
    return with(period.choose(request.toBuilder(), now));
  }

  private LeaseOptions with(AcquireRequest.Builder changed) {
    return new LeaseOptions(changed, guard, period, listener);
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException unresolved) {
      return System.getenv().getOrDefault("HOSTNAME", "java");
    }
  }
}
