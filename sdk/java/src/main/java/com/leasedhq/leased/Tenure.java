package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.leasedhq.leased.v1.ErrorReason;
import com.leasedhq.leased.v1.Handover;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.RenewRequest;
import com.leasedhq.leased.v1.TenureID;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import java.util.function.LongSupplier;

/**
 * The clock of one tenure: its renewals, its deadline and its end. One thread renews and another
 * watches the deadline, so a call that hangs cannot delay the loss.
 */
final class Tenure {
  final Transport transport;
  final com.leasedhq.leased.v1.Lease grant;

  /** What depends on this runs on the client's threads, so it must not be the caller's code. */
  final CompletableFuture<LeaseLostException> ended = new CompletableFuture<>();

  /** Completes, on the same threads, when a reply says that an operator wants the lease back. */
  final CompletableFuture<Handover> handover = new CompletableFuture<>();

  /** Whether the service has answered a release. */
  volatile boolean released;

  /** Whether a write or a release has completed the job key. */
  volatile boolean jobCompleted;

  private final Duration guard;
  private final Semaphore deadlineMoved = new Semaphore(0);
  private final Semaphore renewNow = new Semaphore(0);
  private volatile long renewAt;
  private volatile RuntimeException lastFailure;

  // Guarded by this, so that no renewal can extend a tenure that someone has seen end.
  private long deadline = -Time.FOREVER;
  private long atMostPasses = Time.FOREVER;
  private int extensions;
  private LeaseLostException loss;
  private boolean letGo;
  private String value;
  private CompletableFuture<Void> nextRenewal = new CompletableFuture<>();

  /** sentAt is when the Acquire was first sent. */
  Tenure(Transport transport, com.leasedhq.leased.v1.Lease grant, long sentAt, Duration guard) {
    this.transport = transport;
    this.grant = grant;
    this.guard = guard;
    if (grant.getBounds().hasAtMost()) {
      // valid_for keeps the holder safe. This keeps it punctual while the service restarts.
      atMostPasses = Time.now() + Time.of(grant.getBounds().getAtMost());
    }
    extend(new Renewal.Answer(grant, sentAt));
  }

  TenureID id() {
    return TenureID.newBuilder()
        .setName(grant.getName())
        .setGeneration(grant.getGeneration())
        .build();
  }

  /** Starts renewing. A grant that comes late, as after a queue, is first renewed once. */
  void start() throws InterruptedException {
    long giveUpAt = Time.now() + Time.of(grant.getTtl());
    while (Time.now() >= renewAt) {
      if (extend(send(() -> giveUpAt)) > Time.now() || Time.now() >= giveUpAt) {
        break;
      }
    }
    transport.tenures.add(this);
    if (transport.isClosed()) {
      abandon();
    }
    ensureHeld();
    Threads.daemon("deadline " + grant.getName(), this::watchDeadline).start();
    Threads.daemon("renewal " + grant.getName(), this::keepRenewing).start();
  }

  /** Why the tenure is over, or null. This reads the clock, because a thread may wake late. */
  synchronized LeaseLostException loss() {
    if (loss == null && Time.now() >= deadline) {
      // The last renewal before the at-most ends a little short of it.
      boolean overran = atMostPasses - deadline < Time.of(grant.getTtl()) / 10;
      String why = overran ? "it reached its at-most" : "no renewal succeeded before its deadline";
      end(over(why, "UNSPECIFIED", lastFailure));
    }
    return loss;
  }

  /** Whether it ended against its holder's will, as it does if another process releases it. */
  synchronized boolean isLost() {
    return loss() != null && !letGo;
  }

  private void ensureHeld() {
    LeaseLostException lost = loss();
    if (lost != null) {
      throw lost.copy();
    }
  }

  synchronized long timeLeft() {
    return loss() == null ? Math.max(deadline - Time.now(), 0) : 0;
  }

  /** Every later renewal carries the value too, which repairs an older copy that lands late. */
  void setValue(String next) throws InterruptedException {
    CompletableFuture<Void> stored;
    synchronized (this) {
      value = next;
      stored = nextRenewal;
      renewNow.release();
    }
    try {
      CompletableFuture.anyOf(stored, ended).get();
    } catch (ExecutionException refused) {
      throw (RuntimeException) refused.getCause();
    }
    ensureHeld();
  }

  /** If the outcome is unknown, the holder keeps to its old at-most and to what renewals say. */
  void moveBounds(Bounds bounds) throws InterruptedException {
    int sequence;
    synchronized (this) {
      ensureHeld();
      extensions++;
      sequence = extensions;
    }
    long sentAt = Time.now();
    try {
      var request = bounds.extend(id(), sequence);
      var reply = transport.call(grant.getName(), LeaseServiceGrpc.getExtendMethod(), request);
      synchronized (this) {
        ensureHeld();
        if (sequence == extensions) {
          atMostPasses = Time.now() + bounds.atMost();
        }
        extend(new Renewal.Answer(reply.getLease(), sentAt));
      }
    } catch (LeaseLostException lost) {
      end(lost);
      throw lost;
    }
    // Both threads are asleep until times that may now be too late.
    deadlineMoved.release();
    renewNow.release();
  }

  private synchronized RenewRequest renewal() {
    RenewRequest.Builder request =
        RenewRequest.newBuilder().setName(grant.getName()).setGeneration(grant.getGeneration());
    return (value == null ? request : request.setValue(value)).build();
  }

  private void renew() {
    try {
      Renewal.Answer renewal =
          Threads.uninterruptibly(() -> send(() -> loss() == null ? Time.FOREVER : 0));
      synchronized (this) {
        ensureHeld();
        extend(renewal);
      }
      lastFailure = null;
    } catch (LeaseLostException lost) {
      end(lost);
      throw lost;
    } catch (LeasedException failure) {
      ensureHeld();
      throw failure;
    }
  }

  synchronized void end(LeaseLostException why) {
    if (loss == null) {
      loss = why;
      transport.tenures.remove(this);
      deadlineMoved.release();
      renewNow.release();
      ended.complete(why);
    }
  }

  synchronized void release() {
    letGo |= loss == null;
    end(over("it was released", "RELEASED", null));
  }

  void abandon() {
    end(over("the client was closed", "UNSPECIFIED", null));
  }

  private LeaseLostException over(String why, String endReason, Throwable cause) {
    return new LeaseLostException(
        ErrorReason.ERROR_REASON_LEASE_LOST,
        "generation "
            + grant.getGeneration()
            + " of lease \""
            + grant.getName()
            + "\" is over: "
            + why,
        Map.of("generation", Long.toString(grant.getGeneration()), "end_reason", endReason),
        cause);
  }

  private void watchDeadline() {
    while (loss() == null) {
      Threads.uninterruptibly(() -> deadlineMoved.tryAcquire(timeLeft(), NANOSECONDS));
    }
  }

  private void keepRenewing() {
    while (true) {
      Threads.uninterruptibly(() -> renewNow.tryAcquire(renewAt - Time.now(), NANOSECONDS));
      CompletableFuture<Void> outcome;
      synchronized (this) {
        if (loss() != null) {
          return;
        }
        renewNow.drainPermits();
        outcome = nextRenewal;
        nextRenewal = new CompletableFuture<>();
      }
      try {
        renew();
        outcome.complete(null);
      } catch (RuntimeException failure) {
        // A refusal such as UNAUTHENTICATED may be put right in time.
        lastFailure = failure;
        renewAt = Time.now() + Time.jitter(Time.of(grant.getRenewAfter()) / 2);
        outcome.completeExceptionally(failure);
      }
    }
  }

  private Renewal.Answer send(LongSupplier until) throws InterruptedException {
    try (Renewal renewal = new Renewal(renewal(), Time.of(grant.getTtl()))) {
      return transport.retry(
          grant.getName(), until, failure -> lastFailure = failure, renewal::attempt);
    }
  }

  /** Returns the new deadline. */
  private synchronized long extend(Renewal.Answer renewal) {
    long validFor = validFor(renewal.grant());
    renewAt = renewal.sentAt() + Time.jitter(Time.of(renewal.grant().getRenewAfter()));
    deadline = Math.min(Math.max(deadline, renewal.sentAt() + validFor), atMostPasses);
    if (renewal.grant().hasHandover()) {
      handover.complete(renewal.grant().getHandover());
    }
    return deadline;
  }

  private long validFor(com.leasedhq.leased.v1.Lease renewed) {
    long offered = Time.of(renewed.getValidFor());
    if (guard == null) {
      return offered;
    }
    long guarded = Time.of(renewed.getTtl()) - guard.toNanos();
    // Near its at-most a tenure has less than a TTL, which only valid_for shows.
    return renewed.getBounds().hasAtMost() ? Math.min(guarded, offered) : guarded;
  }
}
