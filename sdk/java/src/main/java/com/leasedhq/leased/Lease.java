package com.leasedhq.leased;

import com.leasedhq.leased.v1.FencedURIRequest;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.ReleaseRequest;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.bson.codecs.configuration.CodecRegistry;

/** One tenure. It renews itself until it is closed or lost, and is safe for many threads. */
public final class Lease implements AutoCloseable {
  private static final System.Logger LOG = System.getLogger(Lease.class.getPackageName());

  final Tenure tenure;
  private final CodecRegistry codecs;
  private volatile boolean released;

  Lease(Tenure tenure, CodecRegistry codecs) {
    this.tenure = tenure;
    this.codecs = codecs;
  }

  /** The lease's name. */
  public String name() {
    return tenure.grant.getName();
  }

  /** The holder's label. */
  public String holder() {
    return tenure.grant.getHolder();
  }

  /** The fencing token. */
  public long generation() {
    return tenure.grant.getGeneration();
  }

  /** Whether the holder may still work, by the clock. Once false, it stays false. */
  public boolean isHeld() {
    return tenure.loss() == null;
  }

  /** Throws {@link LeaseLostException} unless the holder may still work. */
  public void ensureHeld() {
    tenure.ensureHeld();
  }

  /** How long the holder may work if no further renewal succeeds. */
  public Duration timeLeft() {
    return Duration.ofNanos(tenure.timeLeft());
  }

  /** Completes with the reason when the tenure ends, on a new thread that actions may block. */
  public CompletableFuture<LeaseLostException> whenEnded() {
    return tenure.ended.thenApplyAsync(
        loss -> loss, task -> Threads.daemon("ended " + name(), task).start());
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
    return new FencedWrite(tenure, operations, codecs, false).send();
  }

  /** A {@link #write(List)} that also completes the job key, in the same transaction. */
  public List<OperationResult> writeAndCompleteJob(List<Operation> operations) {
    requireJobKey();
    return new FencedWrite(tenure, operations, codecs, true).send();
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
    FencedURIRequest request =
        FencedURIRequest.newBuilder()
            .setName(name())
            .setGeneration(generation())
            .setDatabase(Fields.label("database", database))
            .build();
    tenure.ensureHeld();
    try {
      return tenure.transport.call(name(), LeaseServiceGrpc.getFencedURIMethod(), request).getUri();
    } catch (LeaseLostException loss) {
      tenure.end(loss);
      throw loss;
    }
  }

  /** Changes what the tenure advertises, and returns once this value or a later one is stored. */
  public void setValue(String value) throws InterruptedException {
    tenure.setValue(Fields.value(value));
  }

  /**
   * Completes the job key and ends the tenure.
   *
   * @throws LeaseLostException if the tenure ended first, and the job is not complete
   * @throws UnavailableException if the outcome is unknown
   */
  public void completeJob() {
    requireJobKey();
    tenure.release();
    var method = LeaseServiceGrpc.getReleaseMethod();
    new Commit<>(tenure.transport, method, release(true), Transport.ATTEMPT)
        .send(name(), "the job's completion");
    released = true;
    tenure.jobCompleted = true;
  }

  /**
   * Releases the lease. Call it once the work has stopped, even after a loss: it lets the successor
   * of a revoked holder start early. If the release fails, the lease is left to lapse.
   */
  @Override
  public void close() {
    try {
      if (!released) {
        long within = Time.clamp(tenure.timeLeft(), 2 * Time.SECOND, 5 * Time.SECOND);
        tenure.release();
        tenure.transport.callUninterruptibly(
            name(), LeaseServiceGrpc.getReleaseMethod(), release(false), within);
        released = true;
      }
    } catch (LeasedException failure) {
      LOG.log(
          System.Logger.Level.WARNING,
          "lease {0} was not released and will lapse: {1}",
          name(),
          failure.getMessage());
    }
  }

  private ReleaseRequest release(boolean completeJob) {
    return ReleaseRequest.newBuilder()
        .setName(name())
        .setGeneration(generation())
        .setCompleteJob(completeJob)
        .build();
  }

  private void requireJobKey() {
    if (tenure.grant.getJobKey().isEmpty()) {
      throw new InvalidFieldException(
          "complete_job", "needs a lease that was acquired with a job key");
    }
  }
}
