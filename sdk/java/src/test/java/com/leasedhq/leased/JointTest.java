package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.ReleaseRequest;
import com.leasedhq.leased.v1.TenureID;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(60)
class JointTest {
  private static final Step USUAL = call -> true;

  @RegisterExtension final ScriptedService service = new ScriptedService();

  private final LeaseOptions options = LeaseOptions.defaults().ttl(Duration.ofHours(1));

  private List<String> acquired() {
    return service.acquires.requests.stream().map(AcquireRequest::getName).toList();
  }

  private List<String> released() {
    return service.releases.requests.stream().map(ReleaseRequest::getName).toList();
  }

  @Test
  void namesAreTakenInByteOrderAndTheMainOneIsReleasedFirst() throws Exception {
    String tilde = "\uff5e";
    String smile = "\ud83d\ude00";
    Lease lease = service.client.acquire(tilde, options.also(smile, "z").jobKey("today"));
    assertEquals(List.of("z", tilde, smile), acquired());
    assertEquals(List.of("z", smile), lease.also().stream().map(TenureID::getName).toList());
    lease.completeJob();
    lease.close();
    assertEquals(List.of(tilde, "z", smile), released());
    assertEquals(
        List.of(true, false, false),
        service.releases.requests.stream().map(ReleaseRequest::getCompleteJob).toList());
  }

  @Test
  void aJobIsNotCompletedOnceAnotherLeaseIsLost() throws Exception {
    Lease lease = service.client.acquire("a", options.also("b").jobKey("today"));
    service.renewals.next(refuse("LEASE_LOST"));
    assertThrows(LeaseLostException.class, lease::completeJob);
    assertEquals("b", service.renewals.requests.get(0).getName());
    assertFalse(lease.isHeld());
    assertEquals(List.of(), released());
    // Nothing is renewed any more, so a holder that hangs keeps no lease.
    eventually(lease.tenure.transport.tenures::isEmpty);
  }

  @Test
  void aRefusedReleaseDoesNotKeepTheRest() throws Exception {
    Lease lease = service.client.acquire("a", options.also("b"));
    service.releases.next(refuse("NOT_ALLOWED"));
    lease.close();
    assertEquals(List.of("a", "b"), released());
  }

  @Test
  void aRefusalReleasesThoseTaken() {
    service.acquires.next(USUAL, USUAL, refuse("LEASE_HELD"));
    assertThrows(
        LeaseHeldException.class, () -> service.client.acquire("b", options.also("c", "a")));
    assertEquals(List.of("b", "a"), released());
  }

  @Test
  void aHandoverWhileItWaitsForTheNextLeaseStartsAgain() throws Exception {
    // "b" is held until something is released. A hand-back's replay, which has no wait, gets it.
    service.acquires.otherwise =
        call -> {
          AcquireRequest latest = service.acquires.requests.get(acquired().size() - 1);
          boolean queued = latest.getName().equals("b") && latest.hasWait() && released().isEmpty();
          if (queued) {
            service.handoverOf = "a";
          }
          return !queued;
        };
    service.releases.otherwise =
        call -> {
          service.handoverOf = "";
          return true;
        };
    LeaseOptions both = options.ttl(Duration.ofSeconds(6)).also("b");
    Lease lease = service.client.acquire("a", both, Duration.ofDays(1));
    assertTrue(lease.generation() > BIG_GENERATION);
    assertTrue(lease.handover().isEmpty());
    assertEquals(List.of("b", "a"), released());
  }
}
