package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.OutcomeKind;
import com.leasedhq.leased.v1.ReleaseRequest;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(60)
class LeadTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  private final LeaseOptions job =
      LeaseOptions.defaults().ttl(Duration.ofSeconds(2)).jobKey("today");

  private List<Boolean> completions() {
    return service.releases.requests.stream().map(ReleaseRequest::getCompleteJob).toList();
  }

  @Test
  void aLossInterruptsTheWorkWhichRunsAgain() throws Exception {
    List<Status> statuses = new ArrayList<>();
    long generation =
        service.client.lead(
            "job",
            job.onStatus(statuses::add),
            lease -> {
              if (lease.generation() == BIG_GENERATION) {
                service.renewals.next(refuse("LEASE_LOST", Map.of("end_reason", "EXPIRED")));
                assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
              }
              return lease.generation();
            });
    assertEquals(BIG_GENERATION + 1, generation);
    assertEquals(List.of(false, true), completions());
    assertTrue(statuses.indexOf(Status.LEADING) < statuses.lastIndexOf(Status.STANDBY));
    assertEquals(Status.IDLE, statuses.get(statuses.size() - 1));
    assertFalse(Thread.interrupted());
  }

  @Test
  void interruptedWorkKeepsTheLeaseUntilItReturnsAndDoesNotCompleteItsJob() {
    Thread caller = Thread.currentThread();
    Work<Void, RuntimeException> work =
        lease -> {
          caller.interrupt();
          assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
          eventually(() -> service.renewals.requests.size() >= 2);
          assertEquals(List.of(), completions());
          return null;
        };
    assertThrows(InterruptedException.class, () -> service.client.lead("job", job, work));
    assertEquals(List.of(false), completions());
  }

  @Test
  void aShutdownThatComesWithALossIsNotSwallowed() {
    Thread caller = Thread.currentThread();
    Work<Void, RuntimeException> work =
        lease -> {
          service.renewals.next(refuse("LEASE_LOST"));
          assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
          caller.interrupt();
          return null;
        };
    assertThrows(InterruptedException.class, () -> service.client.lead("job", job, work));
    assertEquals(
        1, service.acquires.requests.stream().map(AcquireRequest::getRequestId).distinct().count());
  }

  @Test
  void theWorksOwnExceptionIsPassedOn() {
    IOException full = new IOException("disk full");
    assertSame(
        full,
        assertThrows(
            IOException.class,
            () ->
                service.client.lead(
                    "job",
                    job,
                    lease -> {
                      throw full;
                    })));
    assertEquals(List.of(false), completions());
  }

  @Test
  void closingTheClientStopsTheWorkAndEndsLead() {
    Work<Void, RuntimeException> work =
        lease -> {
          service.client.close();
          new CountDownLatch(1).await();
          return null;
        };
    assertThrows(ClosedException.class, () -> service.client.lead("job", job, work));
  }

  @Test
  void aReleaseByAnotherProcessInterruptsTheWorkWhichRunsAgain() throws Exception {
    Work<Long, RuntimeException> work =
        lease -> {
          if (lease.generation() == BIG_GENERATION) {
            service.renewals.next(refuse("LEASE_LOST", Map.of("end_reason", "RELEASED")));
            assertThrows(InterruptedException.class, () -> Thread.sleep(20_000));
          }
          return lease.generation();
        };
    assertEquals(BIG_GENERATION + 1, service.client.lead("job", job, work));
  }

  @Test
  void workThatClosesTheLeaseItselfRunsOnceAndCompletesNothing() throws Exception {
    Work<Boolean, RuntimeException> work =
        lease -> {
          lease.close();
          return Thread.interrupted();
        };
    assertFalse(service.client.lead("job", job.ttl(Duration.ofMinutes(1)), work));
    assertEquals(List.of(false), completions());
  }

  /** Returns once the client has heard of it, and has told the work to stop. */
  private void handOver(Lease lease) {
    service.handoverOf = lease.name();
    assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
    service.handoverOf = "";
    assertEquals("next", lease.handover().orElseThrow().getTo());
  }

  @Test
  void workThatFailsAfterAHandoverIsStoppedAndRunsAgain() throws Exception {
    Work<Long, IOException> work =
        lease -> {
          if (lease.generation() == BIG_GENERATION) {
            handOver(lease);
            throw new IOException("cut short");
          }
          return lease.generation();
        };
    assertEquals(BIG_GENERATION + 1, service.client.lead("job", job, work));
    assertEquals(List.of(false, true), completions());
    assertEquals(
        OutcomeKind.OUTCOME_KIND_STOPPED, service.releases.requests.get(0).getOutcome().getKind());
  }

  @Test
  void workThatCompletesItsJobAfterAHandoverIsDone() throws Exception {
    Work<Long, RuntimeException> work =
        lease -> {
          handOver(lease);
          lease.completeJob();
          return lease.generation();
        };
    assertEquals(BIG_GENERATION, service.client.lead("job", job, work));
    assertEquals(List.of(true), completions());
  }

  @Test
  void finishedWorkGoesOnReleasingUntilAShutdown() throws Exception {
    Thread caller = Thread.currentThread();
    Step down = refuse("STORE_UNAVAILABLE", Map.of("retry_after_ms", "5100"));
    // The first failure outlasts what a plain close would try for.
    service.releases.next(
        down,
        call -> {
          caller.interrupt();
          return false;
        });
    assertTrue(service.client.lead("job", LeaseOptions.defaults(), Lease::isHeld));
    assertTrue(Thread.interrupted());
    assertEquals(3, service.releases.requests.size());
  }

  @Test
  void aWaitThatTheServiceCutsShortBeginsAgain() throws Exception {
    service.acquires.next(refuse("LEASE_HELD"));
    assertTrue(service.client.lead("job", LeaseOptions.defaults(), Lease::isHeld));
  }

  @Test
  void aListenerThatFailsDoesNotReleaseUnderTheWork() throws Exception {
    CountDownLatch heard = new CountDownLatch(1);
    LeaseOptions options =
        job.onStatus(
            status -> {
              if (status == Status.STANDBY) {
                heard.countDown();
                throw new LinkageError("a missing metrics library");
              }
            });
    Work<Long, RuntimeException> work =
        lease -> {
          if (lease.generation() == BIG_GENERATION) {
            service.renewals.next(refuse("LEASE_LOST", Map.of("end_reason", "REVOKED")));
            assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
            heard.await();
            assertEquals(List.of(), completions());
          }
          return lease.generation();
        };
    assertEquals(BIG_GENERATION + 1, service.client.lead("job", options, work));
  }
}
