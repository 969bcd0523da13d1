package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import java.time.Clock;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.bson.Document;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(60)
class WriteTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  private final Operation insert = new FencedCollection("bank", "payments").insert(new Document());

  private Lease acquire() throws InterruptedException {
    return service.client.acquire("job", LeaseOptions.defaults());
  }

  @ParameterizedTest
  @ValueSource(strings = {"NOT_ALLOWED", "UNAUTHENTICATED", "WRITE_REJECTED", "INVALID_FIELD"})
  void aRefusalAtTheDoorIsDefiniteOnlyIfNoEarlierCopyMayHaveApplied(String reason)
      throws Exception {
    Lease lease = acquire();
    service.writes.next(refuse("OVERLOADED"), refuse(reason));
    LeasedException refused = assertThrows(LeasedException.class, () -> lease.write(insert));
    assertEquals("ERROR_REASON_" + reason, refused.reason().name());
    service.writes.next(refuse("STORE_UNAVAILABLE"), refuse(reason));
    assertThrows(UnavailableException.class, () -> lease.write(insert));
  }

  @Test
  void aRefusalFromTheReceiptsIsDefiniteAndAStaleOneEndsTheTenure() throws Exception {
    Lease lease = acquire();
    service.writes.next(
        refuse("STORE_UNAVAILABLE"), refuse("DUPLICATE_KEY", Map.of("operation", "0")));
    assertEquals(
        0, assertThrows(WriteException.class, () -> lease.write(insert)).operation().orElseThrow());
    assertTrue(lease.isHeld());
    service.writes.next(refuse("STORE_UNAVAILABLE"), refuse("STALE_GENERATION"));
    assertThrows(LeaseLostException.class, () -> lease.write(insert));
    assertFalse(lease.isHeld());
  }

  @Test
  void aWriteLearnsItsOutcomeThroughAnInterruptAndTheEndOfItsTenure() throws Exception {
    Lease lease = acquire();
    Thread caller = Thread.currentThread();
    service.writes.next(
        call -> {
          caller.interrupt();
          lease.close();
          call.onError(io.grpc.Status.INTERNAL.asRuntimeException());
          return false;
        });
    assertEquals(1, lease.write(insert).get(0).inserted());
    assertTrue(Thread.interrupted());
    assertThrows(LeaseLostException.class, () -> lease.write(insert));
    var first = service.writes.requests.get(0);
    assertFalse(first.getRequestId().isEmpty());
    assertEquals(List.of(first, first), service.writes.requests);
  }

  @Test
  void aWriteCutShortByClosingTheClientIsUnknown() throws Exception {
    Lease lease = acquire();
    service.writes.next(
        call -> {
          service.client.close();
          return false;
        });
    assertThrows(UnavailableException.class, () -> lease.write(insert));
  }

  @Test
  void anUnfamiliarFailureLeavesTheOutcomeUnknown() throws Exception {
    Lease lease = acquire();
    service.writes.next(refuse("FROM_THE_FUTURE"));
    assertThrows(UnavailableException.class, () -> lease.write(insert));
  }

  @Test
  void aWriteIsNotSentAgainAfterTheMachineSlept() throws Exception {
    Lease lease = acquire();
    service.writes.next(
        call -> {
          lease.tenure.transport.wallClock = Clock.offset(Clock.systemUTC(), Duration.ofHours(1));
          return refuse("STORE_UNAVAILABLE").before(call);
        });
    assertThrows(UnavailableException.class, () -> lease.write(insert));
    assertEquals(1, service.writes.requests.size());
  }

  @Test
  void aRefusalAfterTheReceiptMayHaveExpiredIsDistrusted() throws Exception {
    Lease lease = acquire();
    Clock late = Clock.offset(Clock.systemUTC(), Duration.ofMinutes(10));
    service.writes.next(
        refuse("STORE_UNAVAILABLE"),
        call -> {
          lease.tenure.transport.wallClock = late;
          return refuse("DUPLICATE_KEY").before(call);
        });
    assertThrows(UnavailableException.class, () -> lease.write(insert));
    assertEquals(2, service.writes.requests.size());
  }

  @Test
  void aDeniedRetryLeavesACompletionUnknown() throws Exception {
    Lease lease = service.client.acquire("job", LeaseOptions.defaults().jobKey("today"));
    service.releases.next(refuse("STORE_UNAVAILABLE"), refuse("NOT_ALLOWED"));
    assertThrows(UnavailableException.class, lease::completeJob);
  }
}
