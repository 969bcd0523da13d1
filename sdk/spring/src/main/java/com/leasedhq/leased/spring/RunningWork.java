package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.springframework.context.SmartLifecycle;

/**
 * Every {@link Run} of the application. At shutdown it tells each to stop, and waits until each has
 * released its lease, for at most spring.lifecycle.timeout-per-shutdown-phase. Work that outlasts
 * that keeps its lease until it lapses: a release would let a successor start beside it.
 *
 * <p>It stops in the first phase, since the scheduler's own phase waits for its tasks without
 * interrupting them. The client is closed later, with the beans.
 */
final class RunningWork implements SmartLifecycle {
  private final Set<Run> runs = new HashSet<>();
  private final List<Consumer<Run>> listeners = new CopyOnWriteArrayList<>();
  private boolean stopping;

  /**
   * Starts work under the lease on the calling thread. The caller must close the run, which
   * releases the lease. During a shutdown, the run is told to stop at once.
   */
  synchronized Run begin(Lease lease) {
    Run run = Run.begin(lease, runs.stream().filter(Run::isOnThisThread).toList());
    runs.add(run);
    run.whenClosed().thenRun(() -> forget(run));
    if (stopping) {
      run.tellToStop(Run.Stop.SHUTDOWN);
    }
    return run;
  }

  /** The names of the leases that work is running under. */
  synchronized List<String> leaseNames() {
    return runs.stream().map(Run::leaseName).sorted().toList();
  }

  /** The listener hears of each run once it is closed. */
  void onEnd(Consumer<Run> listener) {
    listeners.add(listener);
  }

  private void forget(Run run) {
    synchronized (this) {
      runs.remove(run);
    }
    listeners.forEach(listener -> listener.accept(run));
  }

  /** False during a shutdown, when no lease should be asked for. */
  @Override
  public synchronized boolean isRunning() {
    return !stopping;
  }

  @Override
  public synchronized void start() {
    stopping = false;
  }

  @Override
  public void stop() {
    stopAll().join();
  }

  @Override
  public void stop(Runnable whenStopped) {
    stopAll().thenRun(whenStopped);
  }

  private synchronized CompletableFuture<Void> stopAll() {
    stopping = true;
    List<Run> open = List.copyOf(runs);
    open.forEach(run -> run.tellToStop(Run.Stop.SHUTDOWN));
    return CompletableFuture.allOf(
        open.stream().map(Run::whenClosed).toArray(CompletableFuture<?>[]::new));
  }
}
