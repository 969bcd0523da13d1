package com.leasedhq.leased;

import com.google.protobuf.Timestamp;
import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.Slot;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoField;
import java.time.temporal.ChronoUnit;
import java.time.temporal.IsoFields;
import java.util.Locale;

/**
 * Makes a job key and a slot from the clock. The clients' README specifies both, for every language.
 *
 * @param length in milliseconds, like the times here. It is nominal: months differ, clocks change.
 */
record Period(long length, ZoneId zone) {
  static final ZoneId UTC = ZoneId.of("UTC");

  private static final long SECOND = 1000;
  private static final long MINUTE = 60 * SECOND;
  private static final long HOUR = 60 * MINUTE;
  private static final long DAY = 24 * HOUR;
  private static final long WEEK = 7 * DAY;
  private static final long MONTH = 31 * DAY;

  /** How early a timer may fire and still be taken for the next period's. */
  private static final long LONGEST_LEAD = 30 * SECOND;

  /** More than any zone moves its clocks by for the summer. */
  private static final long LONGEST_SHIFT = 3 * HOUR;

  Period {
    Fields.required("zone", zone);
  }

  static Period of(ChronoUnit unit, ZoneId zone) {
    return switch (Fields.required("once_per", unit)) {
      case WEEKS -> new Period(WEEK, zone);
      case MONTHS -> new Period(MONTH, zone);
      default -> of(unit.getDuration(), zone);
    };
  }

  static Period of(Duration length, ZoneId zone) {
    Fields.range("once_per", length, Duration.ofMillis(1), Duration.ofDays(1));
    if (length.toNanos() % Time.MILLISECOND != 0 || DAY % length.toMillis() != 0) {
      throw new InvalidFieldException(
          "once_per", "must divide a day into parts of whole milliseconds, unlike " + length);
    }
    return new Period(length.toMillis(), zone);
  }

  /** Just before a period's end this chooses the next one, whose start the caller must wait for. */
  AcquireRequest.Builder choose(AcquireRequest.Builder request, Instant now) {
    long moment = now.toEpochMilli() + Math.min(LONGEST_LEAD, length / 10);
    return request
        .setJobKey(key(moment))
        .setSlot(
            Slot.newBuilder()
                .setTime(timestamp(moment + 1 - untilKeyChanges(moment, -1)))
                .setNextTime(timestamp(moment + untilKeyChanges(moment, 1)))
                .setSchedule("once per " + name() + " " + zone));
  }

  private String name() {
    if (length == MONTH) {
      return "month";
    } else if (length == WEEK) {
      return "week";
    } else if (length == DAY) {
      return "day";
    } else if (length == HOUR) {
      return "hour";
    } else if (length % HOUR == 0) {
      return length / HOUR + "h";
    } else if (length % MINUTE == 0) {
      return length / MINUTE + "m";
    }
    return length % SECOND == 0 ? length / SECOND + "s" : length + "ms";
  }

  private String key(long moment) {
    ZonedDateTime local = Instant.ofEpochMilli(moment).atZone(zone);
    if (length == MONTH) {
      return format(local, "uuuu-MM");
    } else if (length == WEEK) {
      int week = local.get(IsoFields.WEEK_OF_WEEK_BASED_YEAR);
      return String.format(Locale.ROOT, "%d-W%02d", local.get(IsoFields.WEEK_BASED_YEAR), week);
    } else if (length == DAY) {
      return format(local, "uuuu-MM-dd");
    } else if (length == HOUR) {
      return format(local, "uuuu-MM-dd'T'HHXXX");
    }
    long elapsed = local.getLong(ChronoField.MILLI_OF_DAY) % length;
    var start = local.toLocalDateTime().minus(elapsed, ChronoUnit.MILLIS);
    String key = DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(start);
    return length > HOUR ? key : key + local.getOffset();
  }

  /** Bisection needs no rule for the days when clocks change. */
  private long untilKeyChanges(long moment, int direction) {
    String key = key(moment);
    long low = 0;
    long high = length + LONGEST_SHIFT;
    while (low < high) {
      long middle = (low + high) / 2;
      if (key(moment + direction * middle).equals(key)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  private static String format(ZonedDateTime local, String pattern) {
    return DateTimeFormatter.ofPattern(pattern, Locale.ROOT).format(local);
  }

  private static Timestamp.Builder timestamp(long moment) {
    Instant instant = Instant.ofEpochMilli(moment);
    return Timestamp.newBuilder().setSeconds(instant.getEpochSecond()).setNanos(instant.getNano());
  }
}
