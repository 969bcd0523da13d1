package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import java.util.Map;

/** The job key has been completed, so there is nothing left to do. */
public final class JobCompletedException extends LeasedException {
  private static final long serialVersionUID = 1;

  JobCompletedException(String message, Map<String, String> details) {
    super(ErrorReason.ERROR_REASON_JOB_COMPLETED, message, details, null);
  }
}
