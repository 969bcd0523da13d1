package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** No instance gave a definite answer in time. The request may or may not have taken effect. */
public final class UnavailableException extends LeasedException {
  private static final long serialVersionUID = 1;

  UnavailableException(String message, Throwable cause) {
    super(ErrorReason.ERROR_REASON_STORE_UNAVAILABLE, message, Map.of(), cause);
  }
}
