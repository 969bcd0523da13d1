package com.leasedhq.leased.spring;

import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import org.springframework.scheduling.support.CronExpression;

/** The times of a cron expression, as Spring's own trigger finds them. */
final class CronSchedule implements Schedule {
  /** A long timer drifts from the wall clock. This early, it still stands for the coming slot. */
  private static final Duration LONGEST_LEAD = Duration.ofSeconds(30);

  private final CronExpression cron;
  private final ZoneId zone;

  CronSchedule(String expression, ZoneId zone) {
    this.cron = CronExpression.parse(expression);
    this.zone = zone;
    if (cron.next(ZonedDateTime.now(zone)) == null) {
      throw new IllegalArgumentException("the cron expression '" + expression + "' never fires");
    }
  }

  @Override
  public Instant slotAt(Instant now) {
    Instant latest = latest(now);
    Instant coming = after(latest);
    Duration early = Duration.between(now, coming);
    boolean nearlyDue =
        early.compareTo(LONGEST_LEAD) <= 0
            && early.multipliedBy(10).compareTo(Duration.between(latest, coming)) <= 0;
    return nearlyDue ? coming : latest;
  }

  @Override
  public Instant after(Instant slot) {
    return cron.next(slot.atZone(zone)).toInstant();
  }

  @Override
  public Duration spread() {
    return Duration.ZERO;
  }

  @Override
  public String description() {
    return cron + " " + zone;
  }

  /** An expression only looks forward, so bisect for the last second whose next slot has come. */
  private Instant latest(Instant now) {
    long come = 0;
    long ahead = now.getEpochSecond();
    while (ahead - come > 1) {
      long middle = (come + ahead) / 2;
      if (after(Instant.ofEpochSecond(middle)).isAfter(now)) {
        ahead = middle;
      } else {
        come = middle;
      }
    }
    return after(Instant.ofEpochSecond(come));
  }
}
