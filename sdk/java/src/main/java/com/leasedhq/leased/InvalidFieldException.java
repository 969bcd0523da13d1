package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** An argument breaks a rule of the API. */
public final class InvalidFieldException extends LeasedException {
  private static final long serialVersionUID = 1;

  InvalidFieldException(
      ErrorReason reason, String message, Map<String, String> details, Throwable cause) {
    super(reason, message, details, cause);
  }

  InvalidFieldException(String field, String rule) {
    this(field, rule, null);
  }

  InvalidFieldException(String field, String rule, Throwable cause) {
    this(
        ErrorReason.ERROR_REASON_INVALID_FIELD,
        field + " " + rule,
        Map.of("field", field, "rule", rule),
        cause);
  }

  /** The field, as the proto names it. */
  public String field() {
    return details().getOrDefault("field", "");
  }
}
