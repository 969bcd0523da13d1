package com.leasedhq.leased.spring;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ScheduleTest {
  @ParameterizedTest
  @CsvSource({
    "0 0 2 * * *, UTC, 2026-05-29T02:00:00Z, 2026-05-29T02:00:00Z, 2026-05-30T02:00:00Z",
    "0 0 2 * * *, UTC, 2026-05-29T19:00:00Z, 2026-05-29T02:00:00Z, 2026-05-30T02:00:00Z",
    "0 0 2 * * *, UTC, 2026-05-29T01:59:31Z, 2026-05-29T02:00:00Z, 2026-05-30T02:00:00Z",
    "0 0 2 * * *, UTC, 2026-05-29T01:59:29Z, 2026-05-28T02:00:00Z, 2026-05-29T02:00:00Z",
    "* * * * * *, UTC, 2026-05-29T02:00:00.800Z, 2026-05-29T02:00:00Z, 2026-05-29T02:00:01Z",
    "* * * * * *, UTC, 2026-05-29T02:00:00.999Z, 2026-05-29T02:00:01Z, 2026-05-29T02:00:02Z",
    "0 0 0 29 2 *, UTC, 2026-05-29T00:00:00Z, 2024-02-29T00:00:00Z, 2028-02-29T00:00:00Z",
    "0 0 4 * * *, Europe/Berlin, 2026-03-28T03:00:01Z, 2026-03-28T03:00:00Z, 2026-03-29T02:00:00Z",
    "0 0 * * * *, Europe/Berlin, 2026-10-25T00:00:01Z, 2026-10-25T00:00:00Z, 2026-10-25T01:00:00Z",
    "0 0 * * * *, Europe/Berlin, 2026-10-25T01:00:01Z, 2026-10-25T01:00:00Z, 2026-10-25T02:00:00Z",
    "@daily, Asia/Tokyo, 2026-05-29T15:00:01Z, 2026-05-29T15:00:00Z, 2026-05-30T15:00:00Z"
  })
  void aCronTimerStandsForTheLatestSlotUnlessItIsJustEarly(
      String cron, ZoneId zone, Instant now, Instant slot, Instant next) {
    Schedule schedule = new CronSchedule(cron, zone);
    assertThat(schedule.slotAt(now)).isEqualTo(slot);
    assertThat(schedule.after(slot)).isEqualTo(next);
  }

  @Test
  void aRateLeavesNoSlotOutThoughItsTimerStraddlesTheirStarts() {
    Schedule schedule = new RateSchedule(Duration.ofSeconds(1));
    LongStream slots =
        LongStream.of(10_999, 12_001, 12_999, 14_001, 15_001, 19_500)
            .map(now -> schedule.slotAt(Instant.ofEpochMilli(now)).toEpochMilli());
    assertThat(slots).containsExactly(10_000L, 11_000L, 12_000L, 13_000L, 14_000L, 19_000L);
  }
}
