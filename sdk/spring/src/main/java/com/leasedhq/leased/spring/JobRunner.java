package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseLostException;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import com.leasedhq.leased.LeasedException;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.BiConsumer;
import org.aopalliance.intercept.Joinpoint;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Runs a job's slot on the calling thread if the service grants it, and never queues for it. */
final class JobRunner {
  /** What became of a slot on this host. */
  enum Result {
    COMPLETED,
    FAILED,
    STOPPED,
    SKIPPED,
    /** The service could not be asked, refused the request, or did not confirm the completion. */
    ERROR
  }

  private static final Log LOG = LogFactory.getLog(JobRunner.class);

  private final LeasedClient client;
  private final LeaseOptions options;
  private final RunningWork running;
  private final List<BiConsumer<String, Result>> listeners = new CopyOnWriteArrayList<>();

  /** @param thrown what the caller should see, or null */
  private record Ending(Result result, Throwable thrown) {}

  JobRunner(LeasedClient client, LeaseOptions options, RunningWork running) {
    this.client = client;
    this.options = options;
    this.running = running;
  }

  /** The listener hears the lease's name and the result of each call. */
  void onResult(BiConsumer<String, Result> listener) {
    listeners.add(listener);
  }

  /** Throws what the method or the service did, for the scheduler's error handler. */
  void run(Job job, Joinpoint method) throws Throwable {
    Ending ending = attempt(job, method);
    listeners.forEach(listener -> listener.accept(job.name(), ending.result));
    if (ending.thrown != null) {
      throw ending.thrown;
    }
  }

  private Ending attempt(Job job, Joinpoint method) {
    if (!running.isRunning()) {
      return new Ending(Result.SKIPPED, null);
    }
    Lease lease;
    try {
      lease = client.acquire(job.name(), job.optionsAt(Instant.now(), options));
    } catch (InterruptedException shutdown) {
      Thread.currentThread().interrupt();
      return new Ending(Result.SKIPPED, null);
    } catch (LeasedException refusal) {
      return refused(job, refusal);
    }
    try (Run run = running.begin(lease)) {
      Throwable thrown = call(method);
      return conclude(lease, whyStopped(lease, run), thrown);
    }
  }

  private static Ending refused(Job job, LeasedException refusal) {
    String message = "Job '" + job.name() + "' is skipped: " + refusal.getMessage();
    switch (refusal.reason()) {
      case ERROR_REASON_LEASE_HELD,
          ERROR_REASON_JOB_COMPLETED,
          ERROR_REASON_SLOT_SUPERSEDED,
          ERROR_REASON_SLOT_EXHAUSTED ->
          LOG.debug(message);
      case ERROR_REASON_LEASE_DISABLED, ERROR_REASON_HOLDER_BANNED -> LOG.warn(message);
      default -> {
        return new Ending(Result.ERROR, refusal);
      }
    }
    return new Ending(Result.SKIPPED, null);
  }

  private static Throwable call(Joinpoint method) {
    try {
      method.proceed();
      return null;
    } catch (Throwable thrown) {
      return thrown;
    }
  }

  private static Optional<String> whyStopped(Lease lease, Run run) {
    Optional<Run.Stop> stop = run.finish();
    // The clock may show a loss before its interrupt has arrived.
    if (!lease.isHeld()) {
      return Optional.of("the lease was lost");
    }
    if (stop.isPresent()) {
      return Optional.of(
          switch (stop.get()) {
            case LOSS -> "an outer lease was lost";
            case HANDOVER -> "asked to hand over";
            case SHUTDOWN -> "the application is stopping";
          });
    }
    if (Thread.currentThread().isInterrupted()) {
      return Optional.of("the thread was interrupted");
    }
    return Optional.empty();
  }

  private static Ending conclude(Lease lease, Optional<String> stop, Throwable thrown) {
    if (stop.isPresent()) {
      LOG.warn("Job '%s' stopped in slot %s: %s".formatted(lease.name(), lease.jobKey(), stop.get()));
      lease.reportStop(stop.get());
      return new Ending(Result.STOPPED, thrown instanceof InterruptedException ? null : thrown);
    }
    if (thrown != null) {
      lease.reportFailure(thrown);
      return new Ending(Result.FAILED, thrown);
    }
    try {
      lease.completeJob();
      return new Ending(Result.COMPLETED, null);
    } catch (LeaseLostException loss) {
      return new Ending(Result.STOPPED, loss);
    } catch (LeasedException unconfirmed) {
      return new Ending(Result.ERROR, unconfirmed);
    }
  }
}
