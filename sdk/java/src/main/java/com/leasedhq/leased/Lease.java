package com.leasedhq.leased;

import com.leasedhq.leased.v1.FencedURIRequest;
import com.leasedhq.leased.v1.Handover;
import com.leasedhq.leased.v1.JointURIRequest;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.TenureID;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.bson.codecs.configuration.CodecRegistry;

/**
 * One tenure or, with {@link LeaseOptions#also}, several that end together. It renews itself until
 * it is closed or lost, and is safe for many threads.
 */
public final class Lease implements AutoCloseable {
  /** The main one. */
  final Tenure tenure;

  private final Joint joint;
  private final CodecRegistry codecs;

  Lease(Joint joint, CodecRegistry codecs) {
    this.tenure = joint.main;
    this.joint = joint;
    this.codecs = codecs;
  }

  /** The lease's name. A seat has its own, such as {@code export#seat-2}. */
  public String name() {
    return tenure.grant.getName();
  }

  /** The holder's label. */
  public String holder() {
    return tenure.grant.getHolder();
  }

  /** The key that the tenure was granted for, such as the period that oncePer chose. */
  public String jobKey() {
    return tenure.grant.getJobKey();
  }

  /** The fencing token. */
  public long generation() {
    return tenure.grant.getGeneration();
  }

  /** The seat's number, from 1, or 0 for a plain lease. */
  public int seat() {
    return tenure.grant.getSeat();
  }

  /** The tenures of the names given to {@link LeaseOptions#also}, in name order. */
  public List<TenureID> also() {
    return joint.also;
  }

  /** Whether the holder may still work, by the clock. Once false, it stays false. */
  public boolean isHeld() {
    return joint.loss() == null;
  }

  /** Throws {@link LeaseLostException} unless the holder may still work. */
  public void ensureHeld() {
    joint.ensureHeld();
  }

  /** How long the holder may work if no further renewal succeeds. */
  public Duration timeLeft() {
    return Duration.ofNanos(joint.timeLeft());
  }

  /** Completes with the reason when the tenure ends, on a new thread that actions may block. */
  public CompletableFuture<LeaseLostException> whenEnded() {
    return joint.ended.thenApplyAsync(
        Joint.End::why, task -> Threads.daemon("ended " + name(), task).start());
  }

  /** An operator's request that the holder stop and close the lease, which is valid until then. */
  public Optional<Handover> handover() {
    return Optional.ofNullable(joint.handover.getNow(null));
  }

  /** Completes if there is a {@link #handover}, on a new thread that actions may block. */
  public CompletableFuture<Handover> whenAskedToStop() {
    return joint.handover.thenApplyAsync(
        handover -> handover, task -> Threads.daemon("handover " + name(), task).start());
  }

  /** See {@link #write(List)}. */
  public List<OperationResult> write(Operation... operations) {
    return write(Arrays.asList(operations));
  }

  /**
   * Applies the operations whole or not at all, and only during the tenure. An interrupt does not
   * cut it short, since that would leave the outcome unknown; the thread's flag stays set.
   *
   * @throws UnavailableException if the outcome is unknown. After any other exception, nothing was
   *     applied.
   */
  public List<OperationResult> write(List<Operation> operations) {
    return new FencedWrite(joint, operations, codecs, false).send();
  }

  /** A {@link #write(List)} that also completes the job key, in the same transaction. */
  public List<OperationResult> writeAndCompleteJob(List<Operation> operations) {
    requireJobKey();
    return new FencedWrite(joint, operations, codecs, true).send();
  }

  /**
   * A MongoDB connection string whose writes commit within this tenure or not at all. Connect anew
   * in each tenure, and keep the URI out of logs.
   *
   * @param database the URI's default database, which may be empty
   * @throws LeaseLostException if the tenure is over
   * @throws LeasedException with the reason {@code NO_GATEWAY} if the service has no gateway
   */
  public String fencedUri(String database) throws InterruptedException {
    return fencedUri(database, List.of());
  }

  /**
   * A {@link #fencedUri(String)} that the other leases fence too: the end of any one refuses its
   * writes. They may have 16 tenures in all.
   */
  public String fencedUri(String database, List<Lease> others) throws InterruptedException {
    FencedURIRequest request =
        FencedURIRequest.newBuilder()
            .setName(name())
            .setGeneration(generation())
            .setDatabase(Fields.label("database", database))
            .build();
    joint.ensureHeld();
    List<TenureID> also = new ArrayList<>(joint.also);
    for (Lease other : others) {
      other.ensureHeld();
      also.add(other.tenure.id());
      also.addAll(other.joint.also);
    }
    try {
      Transport transport = tenure.transport;
      if (also.isEmpty()) {
        return transport.call(name(), LeaseServiceGrpc.getFencedURIMethod(), request).getUri();
      }
      var underAll = JointURIRequest.newBuilder().setUri(request).addAllAlso(also).build();
      return transport.call(name(), LeaseServiceGrpc.getJointURIMethod(), underAll).getUri();
    } catch (LeaseLostException loss) {
      // With others the loss may be one of theirs. The renewals will tell.
      if (others.isEmpty()) {
        tenure.end(loss);
      }
      throw loss;
    }
  }

  /** Changes what the tenure advertises, and returns once this value or a later one is stored. */
  public void setValue(String value) throws InterruptedException {
    tenure.setValue(Fields.value(value));
  }

  /**
   * Replaces the tenure's {@link LeaseOptions#atLeast} and {@link LeaseOptions#atMost} with ones
   * that count from now, longer or shorter. It must have been acquired with one of them.
   *
   * @throws LeaseLostException if the tenure is over
   * @throws UnavailableException if the outcome is unknown
   */
  public void extend(Duration atLeast, Duration atMost) throws InterruptedException {
    tenure.moveBounds(Bounds.NONE.withAtLeast(atLeast).withAtMost(atMost).checked());
  }

  /**
   * Completes the job key and ends the tenure.
   *
   * @throws LeaseLostException if the tenure ended first, and the job is not complete
   * @throws UnavailableException if the outcome is unknown
   */
  public void completeJob() {
    requireJobKey();
    joint.completeJob();
  }

  /** Makes the history show that the work failed, once the lease is closed. The first report counts. */
  public void reportFailure(Throwable error) {
    joint.report(Outcomes.judge(Fields.required("error", error), null, false));
  }

  /** As {@link #reportFailure}, for work that was told to stop. */
  public void reportStop(String reason) {
    joint.report(Outcomes.stopped(Fields.required("reason", reason)));
  }

  /**
   * Releases the lease. Call it once the work has stopped, even after a loss: it lets the successor
   * of a revoked holder start early. If the release fails, the lease is left to lapse.
   */
  @Override
  public void close() {
    joint.release();
  }

  private void requireJobKey() {
    if (tenure.grant.getJobKey().isEmpty()) {
      throw new InvalidFieldException(
          "complete_job", "needs a lease that was acquired with a job key");
    }
  }
}
