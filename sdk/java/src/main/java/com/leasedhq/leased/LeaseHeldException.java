package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;
import java.util.Optional;

/** The lease is held, promised to a waiter or in a delay. */
public final class LeaseHeldException extends LeasedException {
  private static final long serialVersionUID = 1;

  LeaseHeldException(String message, Map<String, String> details) {
    super(ErrorReason.ERROR_REASON_LEASE_HELD, message, details, null);
  }

  /** Who holds it, if anyone does. */
  public Optional<String> holder() {
    return Optional.ofNullable(details().get("holder"));
  }
}
