package com.leasedhq.leased;

import com.leasedhq.leased.v1.Handover;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.Outcome;
import com.leasedhq.leased.v1.ReleaseRequest;
import com.leasedhq.leased.v1.RenewRequest;
import com.leasedhq.leased.v1.TenureID;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;

/** The tenures behind one handle, which end together. A plain lease has only the main one. */
final class Joint {
  private static final System.Logger LOG = System.getLogger(Joint.class.getPackageName());

  /** Why the first tenure to end did so, and whether that was against its holder's will. */
  record End(LeaseLostException why, boolean lost) {}

  final Tenure main;
  final List<TenureID> also;

  // What depends on these runs on the client's threads, so it must not be the caller's code.
  final CompletableFuture<End> ended = new CompletableFuture<>();
  final CompletableFuture<Handover> handover = new CompletableFuture<>();

  private final List<Tenure> tenures;
  private final AtomicReference<Outcome> outcome = new AtomicReference<>();
  private volatile boolean othersConfirmed;

  /** The main tenure comes first. */
  Joint(List<Tenure> tenures) {
    this.tenures = List.copyOf(tenures);
    main = tenures.get(0);
    also = tenures.stream().skip(1).map(Tenure::id).toList();
    for (Tenure tenure : tenures) {
      tenure.ended.thenAccept(why -> ended.complete(new End(why, tenure.isLost())));
      tenure.handover.thenAccept(handover::complete);
    }
    if (!also.isEmpty()) {
      // Work that hangs after a loss must not keep the rest for ever. The thread that ends a
      // tenure holds its lock, so another one ends the rest.
      ended.thenAcceptAsync(
          end -> this.tenures.forEach(tenure -> tenure.end(end.why)),
          task -> Threads.daemon("ended " + main.grant.getName(), task).start());
    }
  }

  /** Why the handle is over, or null. This reads every tenure's clock. */
  LeaseLostException loss() {
    if (!ended.isDone()) {
      tenures.forEach(Tenure::loss);
    }
    return ended.isDone() ? ended.join().why : null;
  }

  boolean isLost() {
    return loss() != null && ended.join().lost;
  }

  void ensureHeld() {
    LeaseLostException lost = loss();
    if (lost != null) {
      throw lost.copy();
    }
  }

  long timeLeft() {
    return loss() == null ? tenures.stream().mapToLong(Tenure::timeLeft).min().orElseThrow() : 0;
  }

  /** Sets how the work ended, for the releases to send. The first report counts. */
  void report(Outcome reported) {
    outcome.compareAndSet(null, reported);
  }

  /** Completes the main tenure's job while the others still stand, and then releases those. */
  void completeJob() {
    confirmOthers();
    report(Outcomes.COMPLETED);
    tenures.forEach(Tenure::release);
    var method = LeaseServiceGrpc.getReleaseMethod();
    new Commit<>(main.transport, method, request(main, true), Transport.ATTEMPT)
        .send(main.grant.getName(), "the job's completion");
    main.released = true;
    main.jobCompleted = true;
    release();
  }

  /**
   * The service checks a completion against the main tenure alone. Another that can still be
   * renewed after the work has covered all of it. Check would need the permission read.
   */
  private void confirmOthers() {
    if (othersConfirmed || main.jobCompleted) {
      return;
    }
    try {
      for (TenureID other : also) {
        var request =
            RenewRequest.newBuilder().setName(other.getName()).setGeneration(other.getGeneration());
        main.transport.callUninterruptibly(
            other.getName(),
            LeaseServiceGrpc.getRenewMethod(),
            request.build(),
            main.transport.retryFor);
      }
    } catch (LeaseLostException lost) {
      outcome.set(Outcomes.judge(null, lost, false));
      main.end(lost);
      throw lost;
    }
    othersConfirmed = true;
  }

  /** Releases, trying for a few seconds whatever happens to the thread. A failure is logged. */
  void release() {
    long within = Time.clamp(timeLeft(), 2 * Time.SECOND, 5 * Time.SECOND);
    long until = Time.now() + within;
    Threads.uninterruptibly(
        () -> {
          send(until, Transport.attemptWithin(within), failure -> {});
          return null;
        });
  }

  /**
   * Releases through an outage, also past the deadline: after a restart the service counts a whole
   * TTL afresh, and only a release lets the successor in sooner. An interrupt leaves it a few more
   * seconds, and stays set on the thread.
   */
  void keepReleasing(long until, Consumer<LeasedException> onFailure) {
    if (Thread.currentThread().isInterrupted()) {
      release();
      return;
    }
    try {
      send(until, Transport.ATTEMPT, onFailure);
    } catch (InterruptedException shutdown) {
      Thread.currentThread().interrupt();
      release();
    }
  }

  private void send(long until, long timeout, Consumer<LeasedException> onFailure)
      throws InterruptedException {
    tenures.forEach(Tenure::release);
    LeasedException failure = null;
    for (Tenure tenure : tenures) {
      if (tenure.released) {
        continue;
      }
      String name = tenure.grant.getName();
      // If the time ran out in an outage, the rest would only wait in vain too.
      if (failure == null || !failure.isTransient()) {
        try {
          ReleaseRequest request = request(tenure, false);
          main.transport.retry(
              name,
              () -> until,
              onFailure,
              to -> to.call(LeaseServiceGrpc.getReleaseMethod(), request, timeout));
          tenure.released = true;
          continue;
        } catch (LeasedException failed) {
          failure = failed;
        }
      }
      LOG.log(
          System.Logger.Level.WARNING,
          "lease {0} was not released and will lapse: {1}",
          name,
          failure.getMessage());
    }
  }

  private ReleaseRequest request(Tenure tenure, boolean completeJob) {
    ReleaseRequest.Builder request =
        ReleaseRequest.newBuilder()
            .setName(tenure.grant.getName())
            .setGeneration(tenure.grant.getGeneration())
            .setCompleteJob(completeJob);
    Outcome reported = outcome.get();
    return (reported == null ? request : request.setOutcome(reported)).build();
  }
}
