package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * One thread's work under one lease. From {@link RunningWork#begin} until {@link #finish}, the lease
 * is the thread's {@link CurrentLease}, and a loss, a handover or a shutdown interrupts the thread.
 *
 * <p>Nested runs share their thread's one interrupt flag. So a run counts as stopped if an outer one
 * is, and gives the interrupt back to it as it closes.
 */
final class Run implements AutoCloseable {
  /** Why work was told to stop. */
  enum Stop {
    LOSS,
    HANDOVER,
    SHUTDOWN
  }

  private final Lease lease;
  private final List<Run> outer;
  private final Thread thread = Thread.currentThread();
  private final CurrentLease.Binding binding;
  private final CompletableFuture<Void> closed = new CompletableFuture<>();
  private final long begunAt = System.nanoTime();
  private Stop stop;
  private boolean finished;

  private Run(Lease lease, List<Run> outer) {
    this.lease = lease;
    this.outer = outer;
    this.binding = CurrentLease.bind(lease);
  }

  /** @param outer the calling thread's other open runs */
  static Run begin(Lease lease, List<Run> outer) {
    Run run = new Run(lease, outer);
    lease.whenEnded().thenRun(() -> run.tellToStop(Stop.LOSS));
    lease.whenAskedToStop().thenRun(() -> run.tellToStop(Stop.HANDOVER));
    return run;
  }

  /** Interrupts the thread, at most once, and never after the work has finished. */
  synchronized void tellToStop(Stop reason) {
    if (!finished && stop == null) {
      stop = reason;
      thread.interrupt();
    }
  }

  /** Notes that the work has returned, and says whether it had been told to stop. */
  synchronized Optional<Stop> finish() {
    if (!finished) {
      finished = true;
      binding.close();
      if (stop == null) {
        stop = outerStop().orElse(null);
      }
      if (stop != null && isOnThisThread()) {
        // The interrupt was meant for this work, not for what the thread does next.
        Thread.interrupted();
      }
    }
    return Optional.ofNullable(stop);
  }

  private Optional<Stop> outerStop() {
    return outer.stream().map(Run::unfinishedStop).flatMap(Optional::stream).findFirst();
  }

  private synchronized Optional<Stop> unfinishedStop() {
    return finished ? Optional.empty() : Optional.ofNullable(stop);
  }

  boolean isOnThisThread() {
    return thread == Thread.currentThread();
  }

  String leaseName() {
    return lease.name();
  }

  Duration age() {
    return Duration.ofNanos(System.nanoTime() - begunAt);
  }

  CompletableFuture<Void> whenClosed() {
    return closed;
  }

  /** Finishes, and releases the lease. */
  @Override
  public void close() {
    finish();
    try {
      lease.close();
    } finally {
      closed.complete(null);
      if (isOnThisThread() && outerStop().isPresent()) {
        thread.interrupt();
      }
    }
  }
}
