package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import com.leasedhq.leased.v1.FencedWriteRequest;
import com.leasedhq.leased.v1.FencedWriteResponse;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.bson.codecs.configuration.CodecRegistry;

/** Sends one write until its outcome is known, or says that it is not. */
final class FencedWrite {
  /** A write may run for 5 s, after 3 s behind a dead instance's transaction. */
  private static final long ATTEMPT = 8 * Time.SECOND;

  /** How long the service is sure to remember a request id, less a margin. */
  private static final long RECEIPT = 9 * 60 * Time.SECOND;

  private static final int MAX_OPERATIONS = 1024;
  private static final int MAX_BYTES = 4 << 20;

  /**
   * The refusals that come after a look at the receipts, and so cover every copy of the request.
   * Any other, such as NOT_ALLOWED, says nothing about an earlier copy whose reply was lost.
   */
  private static final Set<ErrorReason> FINAL =
      Set.of(
          ErrorReason.ERROR_REASON_STALE_GENERATION,
          ErrorReason.ERROR_REASON_EXPECTATION_FAILED,
          ErrorReason.ERROR_REASON_DUPLICATE_KEY,
          ErrorReason.ERROR_REASON_WRITE_TIMEOUT);

  private final Tenure tenure;
  private final FencedWriteRequest request;
  private boolean mayHaveApplied;

  FencedWrite(
      Tenure tenure, List<Operation> operations, CodecRegistry codecs, boolean completeJob) {
    int count = Fields.required("operations", operations).size();
    if (count < 1 || count > MAX_OPERATIONS) {
      throw new InvalidFieldException(
          "operations", "must number from 1 to " + MAX_OPERATIONS + ", not " + count);
    }
    FencedWriteRequest.Builder builder =
        FencedWriteRequest.newBuilder()
            .setName(tenure.grant.getName())
            .setGeneration(tenure.grant.getGeneration())
            .setRequestId(UUID.randomUUID().toString())
            .setCompleteJob(completeJob);
    for (Operation operation : operations) {
      builder.addOperations(Fields.required("operation", operation).encode(codecs));
    }
    this.tenure = tenure;
    request = builder.build();
    if (request.getSerializedSize() > MAX_BYTES) {
      throw new InvalidFieldException(
          "operations",
          "must be at most " + MAX_BYTES + " bytes, not " + request.getSerializedSize());
    }
  }

  List<OperationResult> send() {
    tenure.ensureHeld();
    long startedAt = Time.now();
    try {
      FencedWriteResponse reply = Threads.uninterruptibly(() -> retry(startedAt));
      if (request.getCompleteJob()) {
        tenure.jobCompleted = true;
      }
      return reply.getResultsList().stream().map(OperationResult::decode).toList();
    } catch (LeasedException failure) {
      if (failure instanceof LeaseLostException lost) {
        tenure.end(lost);
      }
      if (!mayHaveApplied || FINAL.contains(failure.reason()) && Time.now() - startedAt < RECEIPT) {
        throw failure;
      }
      throw new UnavailableException(
          "the write may or may not have been applied: " + failure.getMessage(), failure);
    }
  }

  // It goes on past the end of the tenure, because a replay still returns the first result.
  private FencedWriteResponse retry(long startedAt) throws InterruptedException {
    return tenure.transport.retry(
        request.getName(),
        () -> startedAt + tenure.transport.retryFor,
        failure -> {},
        this::attempt);
  }

  private FencedWriteResponse attempt(Instance instance) {
    Future<FencedWriteResponse> reply =
        instance.send(LeaseServiceGrpc.getFencedWriteMethod(), request, ATTEMPT);
    return Threads.uninterruptibly(
        () -> {
          try {
            return reply.get();
          } catch (ExecutionException failed) {
            LeasedException failure = Errors.from(failed.getCause(), instance.address);
            mayHaveApplied |= failure instanceof UnavailableException;
            throw failure;
          }
        });
  }
}
