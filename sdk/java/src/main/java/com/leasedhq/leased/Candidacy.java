package com.leasedhq.leased;

import com.leasedhq.leased.v1.EndReason;
import com.leasedhq.leased.v1.Handover;
import java.lang.System.Logger.Level;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import org.bson.codecs.configuration.CodecRegistry;

/**
 * Stands for election until the work has run to its end.
 *
 * <p>The work gets a thread of its own. On the caller's thread, the interrupt that signals a loss
 * could not be told from the one that asks for shutdown, and would swallow it.
 */
final class Candidacy<T, X extends Exception> {
  private static final System.Logger LOG = System.getLogger(Candidacy.class.getPackageName());

  // The pause after a loss gives a healthier standby the first try. It doubles with each loss, so
  // that work which always outlasts its lease does not spin, and starts afresh after a steady tenure.
  private static final long FIRST_BACKOFF = 500 * Time.MILLISECOND;
  private static final long LONGEST_BACKOFF = 30 * Time.SECOND;
  private static final long STEADY_TENURE = 60 * Time.SECOND;

  /** A banned holder asks again at this interval, because an operator can lift a ban early. */
  private static final long BAN_RETRY = 5 * Time.SECOND;

  private final Transport transport;
  private final CodecRegistry codecs;
  private final String name;
  private final LeaseOptions options;
  private final long wait;
  private final Work<T, X> work;
  private Status status = Status.IDLE;

  /**
   * How one run of the work ended, and whether it had been told to stop by then.
   *
   * @param handover null if none had been asked for
   */
  private record Run<T>(T result, Throwable thrown, boolean cancelled, Handover handover) {}

  Candidacy(
      Transport transport,
      CodecRegistry codecs,
      String name,
      LeaseOptions options,
      long wait,
      Work<T, X> work) {
    this.transport = transport;
    this.codecs = codecs;
    this.name = name;
    this.options = options;
    this.wait = wait;
    this.work = Fields.required("work", work);
  }

  T run() throws X, InterruptedException {
    try {
      long backoff = FIRST_BACKOFF;
      while (true) {
        Joint joint = stand();
        long grantedAt = Time.now();
        Run<T> run = serve(joint);
        if (conclude(joint, run)) {
          return run.result;
        }
        if (Time.now() - grantedAt >= STEADY_TENURE) {
          backoff = FIRST_BACKOFF;
        }
        if (run.handover == null) {
          transport.pause(Time.jitter(backoff));
          backoff = Math.min(2 * backoff, LONGEST_BACKOFF);
        }
      }
    } finally {
      report(Status.IDLE, null);
    }
  }

  /** Logs each of an operator's reasons once. Only a wait without end outlasts outages and bans. */
  private Joint stand() throws InterruptedException {
    Set<String> said = ConcurrentHashMap.newKeySet();
    Consumer<String> onDisabled =
        reason -> {
          if (said.add(reason)) {
            LOG.log(Level.WARNING, "lease {0}: still waiting: {1}", name, reason);
          }
        };
    while (true) {
      try {
        return new JointAcquisition(transport, name, options, wait, this::reportContact, onDisabled)
            .run();
      } catch (LeasedException failure) {
        if (wait < Time.FOREVER) {
          throw failure;
        }
        switch (failure.reason()) {
          case ERROR_REASON_HOLDER_BANNED, ERROR_REASON_LEASE_DISABLED -> {
            reportContact(null);
            onDisabled.accept(failure.getMessage());
            transport.pause(Time.jitter(BAN_RETRY));
          }
          case ERROR_REASON_STORE_UNAVAILABLE, ERROR_REASON_OVERLOADED -> reportContact(failure);
          default -> throw failure;
        }
      }
    }
  }

  /** Runs the work, and waits for it whatever happens. An interrupt stays set on this thread. */
  private Run<T> serve(Joint joint) {
    report(Status.LEADING, null);
    CompletableFuture<Run<T>> done = new CompletableFuture<>();
    CountDownLatch awake = new CountDownLatch(1);
    Thread thread = new Thread(() -> done.complete(perform(joint)), "leased-work " + name);
    try {
      thread.start();
    } catch (OutOfMemoryError noThread) {
      done.complete(new Run<>(null, noThread, false, null));
    }
    joint.handover.thenRun(thread::interrupt);
    joint.ended.thenRun(
        () -> {
          if (joint.isLost()) {
            thread.interrupt();
            awake.countDown();
          }
        });
    done.thenRun(awake::countDown);
    boolean cancelled = false;
    try {
      awake.await();
      if (joint.isLost()) {
        reportLoss(joint.loss());
      }
    } catch (InterruptedException shutdown) {
      cancelled = !done.isDone();
      thread.interrupt();
      Thread.currentThread().interrupt();
      CompletableFuture.anyOf(done, joint.ended).join();
      if (joint.isLost()) {
        reportLoss(joint.loss());
      }
    }
    Run<T> run = done.join();
    return new Run<>(run.result, run.thrown, cancelled, run.handover);
  }

  private Run<T> perform(Joint joint) {
    try {
      joint.ensureHeld();
      T result = work.run(new Lease(joint, codecs));
      return new Run<>(result, null, false, joint.handover.getNow(null));
    } catch (Throwable thrown) {
      return new Run<>(null, thrown, false, joint.handover.getNow(null));
    }
  }

  /** Settles the run and releases, whatever is thrown. False means: stand again. */
  private boolean conclude(Joint joint, Run<T> run) throws X, InterruptedException {
    long releaseUntil = Time.now() + transport.retryFor;
    try {
      reportOutcome(joint, run);
      boolean over = settle(joint, run);
      if (!over && wait == Time.FOREVER) {
        // It would otherwise queue behind its own tenure.
        releaseUntil = Time.FOREVER;
      }
      return over;
    } finally {
      if (run.cancelled) {
        joint.release();
      } else {
        joint.keepReleasing(releaseUntil, this::reportContact);
      }
    }
  }

  private void reportOutcome(Joint joint, Run<T> run) {
    Throwable stop = null;
    if (joint.isLost()) {
      stop = joint.loss();
    } else if (run.cancelled) {
      stop = new InterruptedException("the thread that called lead was interrupted");
    } else if (run.handover != null) {
      stop = new InterruptedException(describe(run.handover));
    }
    joint.report(Outcomes.judge(run.thrown, stop, joint.main.jobCompleted));
  }

  private static String describe(Handover handover) {
    String reason = handover.getReason().isEmpty() ? "" : ": " + handover.getReason();
    return "asked to hand over to \"" + handover.getTo() + "\"" + reason;
  }

  /** Throws what the caller should see. False means that the tenure was lost or is handed over. */
  private boolean settle(Joint joint, Run<T> run) throws X, InterruptedException {
    if (run.thrown instanceof Error fatal) {
      throw fatal;
    }
    if (run.thrown == null && joint.main.jobCompleted) {
      return true;
    }
    if (joint.isLost()) {
      drop(run.thrown);
      return false;
    }
    if (run.handover != null && !run.cancelled) {
      LOG.log(Level.WARNING, "lease {0}: {1}", name, describe(run.handover));
      report(Status.STANDBY, null);
      drop(run.thrown);
      return false;
    }
    if (run.thrown instanceof InterruptedException interrupted) {
      Thread.interrupted();
      throw interrupted;
    }
    if (run.thrown != null) {
      // Errors aside, the work's signature lets it throw only X or an unchecked exception.
      @SuppressWarnings("unchecked")
      X thrown = (X) run.thrown;
      throw thrown;
    }
    return joint.main.grant.getJobKey().isEmpty() || completeJob(joint, run.cancelled);
  }

  /** Logs what lead will not throw, unless it only says that the work was told to stop. */
  private void drop(Throwable thrown) {
    if (Outcomes.isOwnError(thrown)) {
      LOG.log(
          Level.WARNING, "lease " + name + ": the work failed after it was told to stop", thrown);
    }
  }

  private boolean completeJob(Joint joint, boolean cancelled) throws InterruptedException {
    if (joint.loss() != null) {
      return !joint.isLost();
    }
    // Work that returns because it was told to stop has not finished its job.
    if (cancelled) {
      Thread.interrupted();
      throw new InterruptedException();
    }
    try {
      joint.completeJob();
      return true;
    } catch (LeaseLostException lost) {
      report(Status.STANDBY, lost);
      return false;
    }
  }

  private void reportContact(LeasedException failure) {
    report(failure == null ? Status.STANDBY : Status.UNREACHABLE, failure);
  }

  private void reportLoss(LeaseLostException loss) {
    boolean heard = loss.endReason() != EndReason.END_REASON_UNSPECIFIED;
    report(heard ? Status.STANDBY : Status.UNREACHABLE, loss);
  }

  private void report(Status next, LeasedException cause) {
    if (next == status) {
      return;
    }
    status = next;
    if (cause == null) {
      LOG.log(Level.DEBUG, "lease {0}: {1}", name, next);
    } else {
      LOG.log(Level.WARNING, "lease {0}: {1}: {2}", name, next, cause.getMessage());
    }
    try {
      options.listener.accept(next);
    } catch (Throwable failure) {
      // If this escaped, the lease would be released under work that is still running.
      LOG.log(Level.WARNING, "the status listener threw", failure);
    }
  }
}
