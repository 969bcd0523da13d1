package com.leasedhq.leased;

import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.Slot;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;

/** How to hold a lease. It is immutable: each method returns a changed copy. */
public final class LeaseOptions {
  private static final int MAX_SEATS = 1000;
  private static final int MAX_ALSO = 15;

  /** Leaves room for the longest seat's "#seat-1000". */
  private static final int MAX_NAME_WITH_SEATS = 246;

  private static final LeaseOptions DEFAULTS =
      new LeaseOptions(
          AcquireRequest.newBuilder()
              .setHolder(hostName() + ":" + ProcessHandle.current().pid())
              .setTtl(Time.toProto(30 * Time.SECOND)),
          null,
          null,
          status -> {},
          1,
          List.of(),
          Bounds.NONE);

  final AcquireRequest request;

  /** Null for the service's own guard. */
  final Duration guard;

  final Consumer<Status> listener;
  final int seats;
  final List<String> also;
  final Bounds bounds;

  /** Null unless the job key comes from the clock. */
  private final Period period;

  private LeaseOptions(
      AcquireRequest.Builder request,
      Duration guard,
      Period period,
      Consumer<Status> listener,
      int seats,
      List<String> also,
      Bounds bounds) {
    this.request = request.build();
    this.guard = guard;
    this.period = period;
    this.listener = listener;
    this.seats = seats;
    this.also = also;
    this.bounds = bounds;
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
    Fields.required("guard", guard);
    return new LeaseOptions(request.toBuilder(), guard, period, listener, seats, also, bounds);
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

  /**
   * Keeps everyone else from the lease until this long after the grant, even if it is released or
   * its holder dies: up to 366 days. Not with {@link #seats} or {@link #also}.
   */
  public LeaseOptions atLeast(Duration length) {
    return with(bounds.withAtLeast(length));
  }

  /**
   * Ends the tenure this long after the grant, although it is being renewed: from 500 ms to 366
   * days. That is a loss. Not with {@link #seats} or {@link #also}.
   */
  public LeaseOptions atMost(Duration length) {
    return with(bounds.withAtMost(length));
  }

  /** Names one run of a job, which can be completed only once. */
  public LeaseOptions jobKey(String key) {
    return with(request.toBuilder().setJobKey(Fields.label("job_key", key)));
  }

  /**
   * Makes the {@link #jobKey} one slot of a schedule that you work out yourself, as job.proto
   * describes. A call before the slot's time waits for it. It needs an upgraded service.
   */
  public LeaseOptions slot(Slot slot) {
    return with(request.toBuilder().setSlot(Fields.required("slot", slot)));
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
    return new LeaseOptions(
        request.toBuilder(), guard, Period.of(unit, zone), listener, seats, also, bounds);
  }

  /** {@link #oncePer(Duration, ZoneId)} in UTC. */
  public LeaseOptions oncePer(Duration length) {
    return oncePer(length, Period.UTC);
  }

  /** {@link #oncePer(ChronoUnit, ZoneId)} for a period that divides a day. */
  public LeaseOptions oncePer(Duration length, ZoneId zone) {
    return new LeaseOptions(
        request.toBuilder(), guard, Period.of(length, zone), listener, seats, also, bounds);
  }

  /**
   * Lets up to this many hold the name at once, each with a seat that is a lease of its own: from 1
   * to 1,000. Every caller must give the same number. Not with a job key, a period or {@link #also}.
   */
  public LeaseOptions seats(int seats) {
    if (seats < 1 || seats > MAX_SEATS) {
      throw new InvalidFieldException("seats", "must be from 1 to " + MAX_SEATS + ", not " + seats);
    }
    return new LeaseOptions(request.toBuilder(), guard, period, listener, seats, also, bounds);
  }

  /** See {@link #also(List)}. */
  public LeaseOptions also(String... names) {
    return also(Arrays.asList(Fields.required("also", names)));
  }

  /**
   * Holds up to 15 other leases together with the main one, in place of any given before. Losing
   * one ends the handle, and its writes are fenced by all. The job key and value are the main one's.
   */
  public LeaseOptions also(List<String> names) {
    if (Fields.required("also", names).size() > MAX_ALSO) {
      throw new InvalidFieldException(
          "also", "must have at most " + MAX_ALSO + " names, not " + names.size());
    }
    Set<String> seen = new HashSet<>();
    for (String name : names) {
      if (name == null || name.isEmpty()) {
        throw new InvalidFieldException("also", "must have no empty name");
      }
      if (!seen.add(Fields.label("also", name))) {
        throw repeated(name);
      }
    }
    return new LeaseOptions(
        request.toBuilder(), guard, period, listener, seats, List.copyOf(names), bounds);
  }

  /** Hears each change of status of a lead, on the thread that called it. It should be quick. */
  public LeaseOptions onStatus(Consumer<Status> listener) {
    Fields.required("listener", listener);
    return new LeaseOptions(request.toBuilder(), guard, period, listener, seats, also, bounds);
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
    if (seats > 1 && (period != null || !request.getJobKey().isEmpty())) {
      throw new InvalidFieldException("seats", "cannot be combined with jobKey or oncePer");
    }
    if (seats > 1 && !also.isEmpty()) {
      throw new InvalidFieldException("seats", "cannot be combined with also");
    }
    if (bounds.checked().any() && (seats > 1 || !also.isEmpty())) {
      throw new InvalidFieldException(
          seats > 1 ? "seats" : "also", "cannot be combined with atLeast or atMost");
    }
    if (request.hasSlot() && request.getJobKey().isEmpty()) {
      throw new InvalidFieldException("slot", "needs a jobKey");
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

  /** Whether the service must not skip the slot. A period's key holds without it. */
  boolean requiresSlot() {
    return request.hasSlot() && period == null;
  }

  /** Checks the main name, by itself and against these options. */
  void checkName(String name) {
    Fields.name(name);
    if (seats > 1) {
      Fields.text("name", name, MAX_NAME_WITH_SEATS);
    }
    if (also.contains(name)) {
      throw repeated(name);
    }
  }

  /** The options for the names in also. */
  LeaseOptions forOthers() {
    return with(request.toBuilder().clearJobKey().clearSlot().clearValue());
  }

  private static InvalidFieldException repeated(String name) {
    return new InvalidFieldException("also", "repeats the name \"" + name + "\"");
  }

  private LeaseOptions with(AcquireRequest.Builder changed) {
    return new LeaseOptions(changed, guard, period, listener, seats, also, bounds);
  }

  private LeaseOptions with(Bounds changed) {
    return new LeaseOptions(request.toBuilder(), guard, period, listener, seats, also, changed);
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException unresolved) {
      return System.getenv().getOrDefault("HOSTNAME", "java");
    }
  }
}
