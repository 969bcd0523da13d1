package com.leasedhq.leased.spring;

import java.time.Duration;
import java.time.Instant;

/**
 * The multiples of a rate since the Unix epoch. Each host's timer counts from its own start, so it
 * fires somewhere within each slot.
 */
final class RateSchedule implements Schedule {
  private static final Duration SHORTEST = Duration.ofMillis(100);
  private static final Duration LONGEST = Duration.ofDays(366);

  private final long rate;
  private long lastTaken;

  RateSchedule(Duration rate) {
    if (rate.compareTo(SHORTEST) < 0 || rate.compareTo(LONGEST) > 0) {
      throw new IllegalArgumentException("fixedRate must be from 100 ms to 366 days, not " + rate);
    }
    this.rate = rate.toMillis();
  }

  /**
   * A timer that fires just before one slot's start and just after the next one's end would leave
   * that one out. So a slot that this host has not asked for lasts a tenth longer.
   */
  @Override
  public synchronized Instant slotAt(Instant now) {
    long elapsed = now.toEpochMilli() % rate;
    long current = now.toEpochMilli() - elapsed;
    boolean justMissedOne = current == lastTaken + 2 * rate && elapsed < rate / 10;
    lastTaken = justMissedOne ? current - rate : current;
    return Instant.ofEpochMilli(lastTaken);
  }

  @Override
  public Instant after(Instant slot) {
    return slot.plusMillis(rate);
  }

  @Override
  public Duration spread() {
    return Duration.ofMillis(rate);
  }

  @Override
  public String description() {
    return "@every " + (rate % 1000 == 0 ? rate / 1000 + "s" : rate + "ms");
  }
}
