package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.refuse;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.protobuf.Timestamp;
import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.Outcome;
import com.leasedhq.leased.v1.OutcomeKind;
import com.leasedhq.leased.v1.Slot;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Locale;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.function.Executable;

@Timeout(60)
class JobTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  private final LeaseOptions defaults = LeaseOptions.defaults();
  private final LeaseOptions often = defaults.oncePer(Duration.ofMillis(10));

  private static String text(Timestamp time) {
    return Instant.ofEpochSecond(time.getSeconds(), time.getNanos()).toString();
  }

  private static void assertInvalid(String field, Executable call) {
    assertEquals(field, assertThrows(InvalidFieldException.class, call).field());
  }

  @Test
  void periodsAreThoseOfEveryClient() throws IOException {
    List<String> lines = Files.readAllLines(Path.of("../conformance/periods.txt"));
    for (String line : lines.subList(1, lines.size())) {
      List<String> columns = List.of(line.split(" +"));
      String length = columns.get(0);
      ZoneId zone = ZoneId.of(columns.get(1));
      LeaseOptions options =
          length.matches("\\d+")
              ? defaults.oncePer(Duration.ofMillis(Long.parseLong(length)), zone)
              : defaults.oncePer(ChronoUnit.valueOf(length.toUpperCase(Locale.ROOT) + "S"), zone);
      AcquireRequest request = options.forCallAt(Instant.parse(columns.get(2))).request;
      String start = text(request.getSlot().getTime());
      String end = text(request.getSlot().getNextTime());
      assertEquals(columns.subList(3, 6), List.of(request.getJobKey(), start, end), line);
    }
  }

  @Test
  void aBadPeriodIsNamed() {
    assertInvalid("once_per", () -> defaults.oncePer(ChronoUnit.YEARS));
    assertInvalid("once_per", () -> defaults.oncePer(Duration.ZERO));
    assertInvalid("once_per", () -> defaults.oncePer(Duration.ofDays(7)));
    assertInvalid("once_per", () -> defaults.oncePer(Duration.ofNanos(1_500_000)));
    assertInvalid("zone", () -> defaults.oncePer(ChronoUnit.DAYS, null));
    assertInvalid("wait", () -> service.client.lead("job", often, Duration.ofDays(-1), Lease::name));
  }

  @Test
  void thePeriodIsKeptThroughALoss() throws InterruptedException {
    service.releases.next(refuse("LEASE_LOST"));
    String key = service.client.lead("job", often, Lease::jobKey);
    var asked = service.acquires.requests.stream().map(AcquireRequest::getJobKey);
    assertEquals(List.of(key, key), asked.toList());
  }

  @Test
  void aRefusedSlotEndsLead() {
    for (String reason : List.of("SLOT_AHEAD", "SLOT_BACKOFF", "SLOT_EXHAUSTED")) {
      service.acquires.next(refuse(reason));
      LeasedException refusal =
          assertThrows(LeasedException.class, () -> service.client.lead("job", often, Lease::name));
      assertEquals("ERROR_REASON_" + reason, refusal.reason().name());
    }
  }

  @Test
  void aSlotNeedsAKeyAndAnInstanceThatKnowsSlots() {
    LeaseOptions slotted = defaults.slot(Slot.getDefaultInstance());
    assertInvalid("slot", () -> service.client.acquire("job", slotted));
    LeasedException refusal =
        assertThrows(
            LeasedException.class, () -> service.client.acquire("job", slotted.jobKey("first")));
    assertEquals("ERROR_REASON_UPGRADE_NEEDED", refusal.reason().name());
  }

  @Test
  void aHugeAndBrokenErrorIsCut() {
    Work<Void, RuntimeException> work =
        lease -> {
          throw new Error("\ud800" + "é".repeat(5000));
        };
    assertThrows(Error.class, () -> service.client.lead("job", defaults, work));
    Outcome outcome = service.releases.requests.get(0).getOutcome();
    assertEquals(OutcomeKind.OUTCOME_KIND_FAILED, outcome.getKind());
    assertEquals("java.lang.Error: ?" + "é".repeat(503), outcome.getError());
  }
}
