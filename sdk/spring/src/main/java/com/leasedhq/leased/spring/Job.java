package com.leasedhq.leased.spring;

import com.google.protobuf.Timestamp;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.v1.Slot;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.format.annotation.DurationFormat;
import org.springframework.format.datetime.standard.DurationFormatterUtils;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.annotation.Schedules;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;
import org.springframework.util.StringValueResolver;

/**
 * What the annotations of a {@link Leased} method say.
 *
 * @param schedule null if the cron expression is "-", which turns the timer off
 * @param overdueAfter null for the time until the next slot
 */
record Job(String name, Schedule schedule, Duration overdueAfter) {
  private static final int LONGEST_NAME = 256;
  private static final Duration LONGEST_SLACK = Duration.ofDays(366);

  /** Throws IllegalArgumentException, with the cause, if the method cannot be a job. */
  static Job of(Method method, StringValueResolver placeholders) {
    Assert.isTrue(
        (method.getModifiers() & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL)) == 0,
        "a private, static or final method cannot be intercepted");
    Assert.isTrue(
        method.getReturnType() == void.class,
        "it must return void, since the lease is released when it returns");
    Set<Scheduled> timers =
        AnnotatedElementUtils.findMergedRepeatableAnnotations(
            method, Scheduled.class, Schedules.class);
    Assert.isTrue(timers.size() == 1, "it needs exactly one @Scheduled, not " + timers.size());
    Leased leased = AnnotatedElementUtils.findMergedAnnotation(method, Leased.class);
    return new Job(
        name(placeholders.resolveStringValue(leased.value())),
        schedule(timers.iterator().next(), placeholders),
        overdueAfter(placeholders.resolveStringValue(leased.overdueAfter())));
  }

  /** The options for the slot that is due. Its key is its time in UTC, as in leasectl cron. */
  LeaseOptions optionsAt(Instant now, LeaseOptions base) {
    if (schedule == null) {
      throw new IllegalStateException("the job '" + name + "' has no slot to run: its cron is '-'");
    }
    Instant time = schedule.slotAt(now);
    Instant next = schedule.after(time);
    Duration slack = overdueAfter == null ? Duration.between(time, next) : overdueAfter;
    Duration allowed = Collections.min(List.of(slack.plus(schedule.spread()), LONGEST_SLACK));
    Slot slot =
        Slot.newBuilder()
            .setTime(toProto(time))
            .setNextTime(toProto(next))
            .setSchedule(schedule.description())
            .setOverdueAfter(toProto(allowed))
            // Otherwise a host whose timer fires a little later would repeat a run that failed.
            .setMaxTries(1)
            .build();
    return base.jobKey(time.toString()).slot(slot);
  }

  private static String name(String name) {
    Assert.isTrue(
        StringUtils.hasText(name)
            && name.getBytes(StandardCharsets.UTF_8).length <= LONGEST_NAME
            && name.chars().noneMatch(Character::isISOControl),
        "the lease's name must be 1 to 256 bytes, with no control characters");
    return name;
  }

  private static Schedule schedule(Scheduled timer, StringValueResolver placeholders) {
    Assert.isTrue(
        timer.fixedDelay() < 0
            && !StringUtils.hasLength(placeholders.resolveStringValue(timer.fixedDelayString())),
        "fixedDelay has no slots that hosts could agree on: use cron or fixedRate");
    String cron = placeholders.resolveStringValue(timer.cron());
    if (Scheduled.CRON_DISABLED.equals(cron)) {
      return null;
    }
    if (StringUtils.hasLength(cron)) {
      String zone = placeholders.resolveStringValue(timer.zone());
      return new CronSchedule(
          cron,
          StringUtils.hasText(zone)
              ? StringUtils.parseTimeZoneString(zone).toZoneId()
              : ZoneId.systemDefault());
    }
    if (timer.fixedRate() >= 0) {
      return new RateSchedule(Duration.of(timer.fixedRate(), timer.timeUnit().toChronoUnit()));
    }
    String rate = placeholders.resolveStringValue(timer.fixedRateString());
    Assert.hasLength(rate, "its @Scheduled needs cron or fixedRate");
    var unit = DurationFormat.Unit.fromChronoUnit(timer.timeUnit().toChronoUnit());
    return new RateSchedule(DurationFormatterUtils.detectAndParse(rate, unit));
  }

  private static Duration overdueAfter(String text) {
    if (!StringUtils.hasLength(text)) {
      return null;
    }
    Duration slack = DurationFormatterUtils.detectAndParse(text);
    Assert.isTrue(
        slack.compareTo(Duration.ofSeconds(1)) >= 0 && slack.compareTo(LONGEST_SLACK) <= 0,
        "overdueAfter must be from 1 s to 366 days, not '" + text + "'");
    return slack;
  }

  private static Timestamp.Builder toProto(Instant time) {
    return Timestamp.newBuilder().setSeconds(time.getEpochSecond()).setNanos(time.getNano());
  }

  private static com.google.protobuf.Duration.Builder toProto(Duration length) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(length.getSeconds())
        .setNanos(length.getNano());
  }
}
