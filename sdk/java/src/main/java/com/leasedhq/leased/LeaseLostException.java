package com.leasedhq.leased;

import com.leasedhq.leased.v1.EndReason;
import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** The tenure is over. A write that throws this was not applied. */
public final class LeaseLostException extends LeasedException {
  private static final long serialVersionUID = 1;

  LeaseLostException(
      ErrorReason reason, String message, Map<String, String> details, Throwable cause) {
    super(reason, message, details, cause);
  }

  /** A new one has the caller's stack, and can take suppressed exceptions of its own. */
  LeaseLostException copy() {
    return new LeaseLostException(reason(), getMessage(), details(), getCause());
  }

  /** Why it ended. Unspecified when the client's own deadline passed. */
  public EndReason endReason() {
    return switch (details().getOrDefault("end_reason", "")) {
      case "RELEASED" -> EndReason.END_REASON_RELEASED;
      case "EXPIRED" -> EndReason.END_REASON_EXPIRED;
      case "REVOKED" -> EndReason.END_REASON_REVOKED;
      default -> EndReason.END_REASON_UNSPECIFIED;
    };
  }
}
