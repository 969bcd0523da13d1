package com.leasedhq.leased;

import com.google.common.util.concurrent.SettableFuture;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/**
 * Notices that an instance has frozen. A slow write cannot tell that from a long wait by itself.
 * One health check tells for every call, and costs a busy instance nothing.
 */
final class Monitor {
  // Together under the 3 s for which a frozen instance may delay anyone. Keepalive would take 13 s.
  private static final long SILENCE = Time.SECOND;
  static final long PROBE_TIMEOUT = 1500 * Time.MILLISECOND;

  private final BooleanSupplier isSilent;
  private final Set<SettableFuture<?>> calls = new HashSet<>();
  private volatile long silentSince;
  private boolean running;

  /** isSilent makes the health check. */
  Monitor(BooleanSupplier isSilent) {
    this.isSilent = isSilent;
  }

  /** Fails the call if the instance freezes before it has ended. */
  synchronized void watch(SettableFuture<?> call) {
    if (calls.isEmpty()) {
      silentSince = Time.now();
    }
    calls.add(call);
    call.addListener(() -> forget(call), Runnable::run);
    if (!running) {
      Threads.daemon("monitor", this::run).start();
      running = true;
    }
  }

  void answered() {
    silentSince = Time.now();
  }

  private synchronized void forget(SettableFuture<?> call) {
    calls.remove(call);
  }

  private synchronized boolean keepRunning() {
    running = !calls.isEmpty();
    return running;
  }

  private synchronized List<SettableFuture<?>> pending() {
    return List.copyOf(calls);
  }

  private void run() {
    while (keepRunning()) {
      long since = silentSince;
      long left = since + SILENCE - Time.now();
      if (left > 0) {
        LockSupport.parkNanos(left);
        continue;
      }
      if (isSilent.getAsBoolean() && silentSince == since) {
        var frozen = io.grpc.Status.UNAVAILABLE.withDescription("nor to a health check");
        pending().forEach(call -> call.setException(frozen.asRuntimeException()));
      }
      silentSince = Time.now();
    }
  }
}
