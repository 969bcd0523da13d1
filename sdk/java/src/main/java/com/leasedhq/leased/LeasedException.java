package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;

/** A refusal by the service or the client. Those that callers often handle have a subclass. */
public class LeasedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final ErrorReason reason;
  private final TreeMap<String, String> details;

  LeasedException(
      ErrorReason reason, String message, Map<String, String> details, Throwable cause) {
    super(message, cause);
    this.reason = reason;
    this.details = new TreeMap<>(details);
  }

  /** The API's reason, as errors.proto describes it. */
  public ErrorReason reason() {
    return reason;
  }

  /** What else is known. errors.proto lists the keys for each reason. */
  public Map<String, String> details() {
    return Collections.unmodifiableMap(details);
  }

  /** Whether the same request may succeed if it is sent again. */
  boolean isTransient() {
    return reason == ErrorReason.ERROR_REASON_STORE_UNAVAILABLE
        || reason == ErrorReason.ERROR_REASON_OVERLOADED;
  }
}
