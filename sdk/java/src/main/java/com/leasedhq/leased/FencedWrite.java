package com.leasedhq.leased;

import com.leasedhq.leased.v1.FencedWriteRequest;
import com.leasedhq.leased.v1.JointWriteRequest;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import java.util.List;
import java.util.UUID;
import org.bson.codecs.configuration.CodecRegistry;

/** Encodes and sends one write. */
final class FencedWrite {
  /** A write may run for 5 s, after 3 s behind a dead instance's transaction. */
  private static final long ATTEMPT = 8 * Time.SECOND;

  private static final int MAX_OPERATIONS = 1024;
  private static final int MAX_BYTES = 4 << 20;

  private final Joint joint;
  private final FencedWriteRequest request;

  FencedWrite(Joint joint, List<Operation> operations, CodecRegistry codecs, boolean completeJob) {
    int count = Fields.required("operations", operations).size();
    if (count < 1 || count > MAX_OPERATIONS) {
      throw new InvalidFieldException(
          "operations", "must number from 1 to " + MAX_OPERATIONS + ", not " + count);
    }
    FencedWriteRequest.Builder builder =
        FencedWriteRequest.newBuilder()
            .setName(joint.main.grant.getName())
            .setGeneration(joint.main.grant.getGeneration())
            .setRequestId(UUID.randomUUID().toString())
            .setCompleteJob(completeJob);
    for (Operation operation : operations) {
      builder.addOperations(Fields.required("operation", operation).encode(codecs));
    }
    this.joint = joint;
    request = builder.build();
    if (request.getSerializedSize() > MAX_BYTES) {
      throw new InvalidFieldException(
          "operations",
          "must be at most " + MAX_BYTES + " bytes, not " + request.getSerializedSize());
    }
  }

  List<OperationResult> send() {
    joint.ensureHeld();
    try {
      // It goes on past the end of the tenure, because a replay still returns the first result.
      var results = commit();
      if (request.getCompleteJob()) {
        joint.main.jobCompleted = true;
      }
      return results.stream().map(OperationResult::decode).toList();
    } catch (LeaseLostException lost) {
      joint.main.end(lost);
      throw lost;
    }
  }

  private List<com.leasedhq.leased.v1.OperationResult> commit() {
    Transport transport = joint.main.transport;
    if (joint.also.isEmpty()) {
      return new Commit<>(transport, LeaseServiceGrpc.getFencedWriteMethod(), request, ATTEMPT)
          .send(request.getName(), "the write")
          .getResultsList();
    }
    var underAll = JointWriteRequest.newBuilder().setWrite(request).addAllAlso(joint.also).build();
    return new Commit<>(transport, LeaseServiceGrpc.getJointWriteMethod(), underAll, ATTEMPT)
        .send(request.getName(), "the write")
        .getResultsList();
  }
}
