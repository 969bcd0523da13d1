package com.leasedhq.leased;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import com.leasedhq.leased.v1.ErrorReason;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import io.grpc.MethodDescriptor;
import io.grpc.protobuf.StatusProto;
import java.util.Map;

/** Turns a gRPC failure into a typed exception. */
final class Errors {
  private Errors() {}

  /** Only an ErrorInfo from the service is a refusal. Anything else leaves the outcome unknown. */
  static LeasedException from(Throwable failure, String address) {
    if (failure instanceof LeasedException explained) {
      return explained;
    }
    try {
      com.google.rpc.Status status = StatusProto.fromThrowable(failure);
      if (status != null) {
        for (Any detail : status.getDetailsList()) {
          ErrorInfo info = detail.is(ErrorInfo.class) ? detail.unpack(ErrorInfo.class) : null;
          if (info != null && info.getDomain().equals("leased")) {
            return typed(info, status.getMessage());
          }
        }
      }
    } catch (InvalidProtocolBufferException | IllegalArgumentException garbled) {
      failure.addSuppressed(garbled);
    }
    String cause = failure.getCause() == null ? "" : ": " + failure.getCause().getMessage();
    return new UnavailableException(
        "no answer from " + address + ": " + failure.getMessage() + cause, failure);
  }

  /** Makes it a refusal if an older instance lacks the call, and leaves other failures alone. */
  static Throwable explainUnknownCall(MethodDescriptor<?, ?> method, Throwable failure) {
    if (io.grpc.Status.fromThrowable(failure).getCode() != io.grpc.Status.Code.UNIMPLEMENTED) {
      return failure;
    }
    if (method == LeaseServiceGrpc.getFencedURIMethod()) {
      String message =
          "the instance is of a release that has no gateway: upgrade every instance,"
              + " and start them with --gateway-listen";
      return new LeasedException(ErrorReason.ERROR_REASON_NO_GATEWAY, message, Map.of(), failure);
    }
    if (method == LeaseServiceGrpc.getAcquireSlotMethod()) {
      return upgradeNeeded("has no slots", failure);
    }
    if (method == LeaseServiceGrpc.getAcquireSeatMethod()) {
      return upgradeNeeded("has no seats", failure);
    }
    if (method == LeaseServiceGrpc.getAcquireBoundedMethod()
        || method == LeaseServiceGrpc.getExtendMethod()) {
      return upgradeNeeded("has no at-least or at-most", failure);
    }
    if (method == LeaseServiceGrpc.getJointWriteMethod()
        || method == LeaseServiceGrpc.getJointURIMethod()) {
      return upgradeNeeded("cannot fence by several leases", failure);
    }
    return failure;
  }

  private static LeasedException upgradeNeeded(String lack, Throwable cause) {
    String message = "the instance is of a release that " + lack + ": upgrade every instance";
    return new LeasedException(ErrorReason.ERROR_REASON_UPGRADE_NEEDED, message, Map.of(), cause);
  }

  private static LeasedException typed(ErrorInfo info, String message) {
    var known = ErrorReason.getDescriptor().findValueByName("ERROR_REASON_" + info.getReason());
    ErrorReason reason =
        known == null ? ErrorReason.ERROR_REASON_UNSPECIFIED : ErrorReason.valueOf(known);
    Map<String, String> details = info.getMetadataMap();
    return switch (reason) {
      case ERROR_REASON_LEASE_HELD -> new LeaseHeldException(message, details);
      case ERROR_REASON_LEASE_LOST, ERROR_REASON_STALE_GENERATION ->
          new LeaseLostException(reason, message, details, null);
      case ERROR_REASON_JOB_COMPLETED, ERROR_REASON_SLOT_SUPERSEDED ->
          new JobCompletedException(reason, message, details);
      case ERROR_REASON_EXPECTATION_FAILED,
          ERROR_REASON_DUPLICATE_KEY,
          ERROR_REASON_WRITE_REJECTED,
          ERROR_REASON_WRITE_TIMEOUT ->
          new WriteException(reason, message, details);
      case ERROR_REASON_INVALID_FIELD,
          ERROR_REASON_INVALID_CURSOR,
          ERROR_REASON_REQUEST_ID_REUSED ->
          new InvalidFieldException(reason, message, details, null);
      case ERROR_REASON_STORE_UNAVAILABLE -> new UnavailableException(message, null);
      default -> new LeasedException(reason, message, details, null);
    };
  }
}
