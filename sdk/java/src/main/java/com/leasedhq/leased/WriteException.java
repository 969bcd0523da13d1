package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;
import java.util.OptionalInt;

/** A write was refused for what it asked. Nothing was applied, and the tenure goes on. */
public final class WriteException extends LeasedException {
  private static final long serialVersionUID = 1;

  WriteException(ErrorReason reason, String message, Map<String, String> details) {
    super(reason, message, details, null);
  }

  /** The index of the operation to blame, where there is one. */
  public OptionalInt operation() {
    String index = details().get("operation");
    return index == null ? OptionalInt.empty() : OptionalInt.of(Integer.parseInt(index));
  }
}
