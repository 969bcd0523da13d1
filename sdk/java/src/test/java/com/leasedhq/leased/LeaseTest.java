package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.EndReason;
import com.leasedhq.leased.v1.ErrorReason;
import io.grpc.Context;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ForkJoinPool;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(60)
class LeaseTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  private Lease acquire(long ttlMillis) throws InterruptedException {
    return service.client.acquire("job", LeaseOptions.defaults().ttl(Duration.ofMillis(ttlMillis)));
  }

  @Test
  void anInstanceThatDoesNotKnowUrisHasNoGateway() throws Exception {
    Lease lease = acquire(60_000);
    LeasedException refusal = assertThrows(LeasedException.class, () -> lease.fencedUri(""));
    assertEquals(ErrorReason.ERROR_REASON_NO_GATEWAY, refusal.reason());
  }

  @Test
  void anInstanceThatDoesNotKnowBoundsGrantsNoPlainLease() {
    LeaseOptions bounded = LeaseOptions.defaults().atLeast(Duration.ofMinutes(1));
    var refusal = assertThrows(LeasedException.class, () -> service.client.acquire("job", bounded));
    assertEquals(ErrorReason.ERROR_REASON_UPGRADE_NEEDED, refusal.reason());
    assertEquals(List.of(), service.acquires.requests);
  }

  @Test
  void theLossIsSignalledWhileRenewalsHang() throws Exception {
    Lease lease = acquire(1000);
    service.renewals.otherwise = SILENCE;
    assertEquals(EndReason.END_REASON_UNSPECIFIED, lease.whenEnded().get().endReason());
    assertFalse(lease.isHeld());
    assertEquals(Duration.ZERO, lease.timeLeft());
  }

  @Test
  void renewalAndLossNeedNoThreadThatTheCallerCanBlock() throws Exception {
    CountDownLatch never = new CountDownLatch(1);
    Runnable block =
        () ->
            Threads.uninterruptibly(
                () -> {
                  never.await();
                  return null;
                });
    try {
      for (int i = 0; i < 2 * ForkJoinPool.getCommonPoolParallelism(); i++) {
        ForkJoinPool.commonPool().execute(block);
      }
      Lease lease = acquire(2000);
      var loss = lease.whenEnded();
      lease.whenEnded().thenRun(block);
      eventually(() -> service.renewals.requests.size() >= 2);
      service.renewals.next(
          refuse("UNAUTHENTICATED"), refuse("LEASE_LOST", Map.of("end_reason", "REVOKED")));
      assertEquals(EndReason.END_REASON_REVOKED, loss.get().endReason());
    } finally {
      never.countDown();
    }
  }

  @Test
  void aRetriedAcquireKeepsItsIdAndCountsFromTheFirstSending() throws Exception {
    service.acquires.next(refuse("OVERLOADED", Map.of("retry_after_ms", "500")));
    Lease lease =
        service.client.acquire("job", LeaseOptions.defaults().guard(Duration.ofSeconds(10)));
    assertTrue(lease.timeLeft().toMillis() <= 19_500);
    assertEquals(service.acquires.requests.get(0), service.acquires.requests.get(1));
  }

  @Test
  void aRenewalCountsFromItsSending() throws Exception {
    Lease lease = acquire(60_000);
    service.renewals.next(delay(500));
    lease.setValue("here");
    assertTrue(lease.timeLeft().toMillis() <= 53_500);
  }

  @Test
  void aRenewalAttemptGetsAThirdOfTheTtlAndAtMostFiveSeconds() {
    assertEquals(170 * Time.MILLISECOND, Renewal.attemptLimit(510 * Time.MILLISECOND));
    assertEquals(4 * Time.SECOND, Renewal.attemptLimit(12 * Time.SECOND));
    assertEquals(5 * Time.SECOND, Renewal.attemptLimit(30 * Time.SECOND));
  }

  @Test
  void aRenewalCountsFromTheAttemptThatSucceeded() throws Exception {
    Lease lease = acquire(600_000);
    service.renewals.next(SILENCE);
    long startedAt = Time.now();
    lease.setValue("here");
    long countedFrom = lease.timeLeft().toNanos() + Time.now() - 540 * Time.SECOND;
    assertTrue(countedFrom >= startedAt + 5 * Time.SECOND);
  }

  @Test
  void aReplyAfterTheDeadlineRevivesNothing() throws Exception {
    Lease lease = acquire(3000);
    service.renewals.otherwise = call -> lease.whenEnded().join() != null;
    assertThrows(LeaseLostException.class, () -> lease.setValue("here"));
    assertFalse(lease.isHeld());
  }

  @Test
  void aSlowRenewalStillCountsAfterTheNextAttemptHasBeenSent() throws Exception {
    Lease lease = acquire(60_000);
    service.renewals.next(
        call ->
            Threads.uninterruptibly(
                () -> {
                  eventually(() -> service.renewals.requests.size() > 1);
                  return true;
                }));
    service.renewals.otherwise = SILENCE;
    lease.setValue("here");
    assertTrue(lease.timeLeft().toMillis() <= 49_000);
  }

  @Test
  void aLateGrantIsRenewedBeforeUseAndReplacedIfItHasLapsed() throws Exception {
    service.acquires.next(delay(600));
    service.renewals.next(refuse("LEASE_LOST"));
    assertEquals(BIG_GENERATION + 1, acquire(3000).generation());
    List<AcquireRequest> sent = service.acquires.requests;
    assertNotEquals(sent.get(0).getRequestId(), sent.get(1).getRequestId());
  }

  @Test
  void anInterruptedAcquireIsReplayedAndHandedBack() throws Exception {
    Thread caller = Thread.currentThread();
    service.acquires.next(
        call -> {
          caller.interrupt();
          return false;
        });
    assertThrows(InterruptedException.class, () -> acquire(30_000));
    List<AcquireRequest> sent = service.acquires.requests;
    assertEquals(sent.get(0).getRequestId(), sent.get(1).getRequestId());
    assertEquals(BIG_GENERATION, service.releases.requests.get(0).getGeneration());
  }

  @Test
  void aWaiterLeavesAnInstanceThatFailsItsHealthCheck() {
    service.acquires.next(SILENCE);
    service.acquires.otherwise = refuse("LEASE_HELD", Map.of("holder", "other"));
    LeaseHeldException held =
        assertThrows(
            LeaseHeldException.class,
            () -> service.client.acquire("job", LeaseOptions.defaults(), Duration.ofDays(1)));
    assertEquals("other", held.holder().orElseThrow());
  }

  @Test
  void closeReleasesOnceDespiteAnInterruptAndACancelledContext() throws Exception {
    Lease lease = acquire(30_000);
    Context.CancellableContext handler = Context.current().withCancellation();
    handler.cancel(null);
    Thread.currentThread().interrupt();
    handler.run(lease::close);
    assertTrue(Thread.interrupted());
    assertEquals(1, service.releases.requests.size());
    lease.close();
    assertEquals(1, service.releases.requests.size());
  }

  @Test
  void everyRenewalRepeatsTheLatestValue() throws Exception {
    Lease lease = acquire(6000);
    lease.setValue("old");
    lease.setValue("new");
    int seen = service.renewals.requests.size();
    eventually(() -> service.renewals.requests.size() > seen);
    assertEquals("new", service.renewals.requests.get(seen).getValue());
  }

  @Test
  void aRefusedValueIsReportedAndTheTenureGoesOn() throws Exception {
    Lease lease = acquire(600_000);
    service.renewals.next(refuse("NOT_ALLOWED"));
    assertThrows(LeasedException.class, () -> lease.setValue("here"));
    lease.setValue("there");
    assertTrue(lease.isHeld());
  }
}
