package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** The client has been closed. */
public final class ClosedException extends LeasedException {
  private static final long serialVersionUID = 1;

  ClosedException() {
    super(ErrorReason.ERROR_REASON_UNSPECIFIED, "the client is closed", Map.of(), null);
  }
}
