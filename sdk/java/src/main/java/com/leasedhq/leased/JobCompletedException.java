package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** The job key is complete, or a later period has taken its place, so there is nothing to do. */
public final class JobCompletedException extends LeasedException {
  private static final long serialVersionUID = 1;

  JobCompletedException(ErrorReason reason, String message, Map<String, String> details) {
    super(reason, message, details, null);
  }
}
