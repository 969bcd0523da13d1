package com.leasedhq.leased;

import com.google.protobuf.Duration;
import com.google.protobuf.Timestamp;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.ThreadLocalRandom;

/** Times and durations inside this package are nanoseconds on the monotonic clock. */
final class Time {
  static final long MILLISECOND = 1_000_000;
  static final long SECOND = 1000 * MILLISECOND;

  /** A century. Times can be added to it without overflow. */
  static final long FOREVER = 100L * 365 * 86_400 * SECOND;

  // nanoTime may start anywhere. Counting from here lets times be compared with < and >.
  private static final long ORIGIN = System.nanoTime();

  private Time() {}

  static long now() {
    return System.nanoTime() - ORIGIN;
  }

  /** From 80% to 100% of the duration, so that clients which started together drift apart. */
  static long jitter(long duration) {
    return duration - ThreadLocalRandom.current().nextLong(duration / 5 + 1);
  }

  static long clamp(long duration, long least, long most) {
    return Math.min(Math.max(duration, least), most);
  }

  static long of(Duration duration) {
    return duration.getSeconds() * SECOND + duration.getNanos();
  }

  /** How long the wall clock has to go until then, or zero. */
  static long until(Timestamp time) {
    Instant then = Instant.ofEpochSecond(time.getSeconds(), time.getNanos());
    return Math.max(Instant.now().until(then, ChronoUnit.NANOS), 0);
  }

  static Duration toProto(long duration) {
    return Duration.newBuilder()
        .setSeconds(duration / SECOND)
        .setNanos((int) (duration % SECOND))
        .build();
  }
}
