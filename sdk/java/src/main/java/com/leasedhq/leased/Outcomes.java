package com.leasedhq.leased;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.leasedhq.leased.v1.Outcome;
import com.leasedhq.leased.v1.OutcomeKind;

/** Tells the lease's history how work ended. */
final class Outcomes {
  static final Outcome COMPLETED =
      Outcome.newBuilder().setKind(OutcomeKind.OUTCOME_KIND_COMPLETED).build();

  private static final int MAX_ERROR_BYTES = 1024;

  private Outcomes() {}

  /**
   * @param thrown what the work threw, or null
   * @param stop why it was told to stop, or null
   */
  static Outcome judge(Throwable thrown, Throwable stop, boolean jobCompleted) {
    if (thrown == null && (stop == null || jobCompleted)) {
      return COMPLETED;
    }
    if (stop == null) {
      return withError(OutcomeKind.OUTCOME_KIND_FAILED, thrown.toString());
    }
    return stopped((isOwnError(thrown) ? thrown : stop).toString());
  }

  static Outcome stopped(String reason) {
    return withError(OutcomeKind.OUTCOME_KIND_STOPPED, reason);
  }

  /** Whether the work threw something that says more than that it was told to stop. */
  static boolean isOwnError(Throwable thrown) {
    boolean stopped = thrown instanceof InterruptedException || thrown instanceof LeaseLostException;
    return thrown != null && !stopped;
  }

  /** Neither a huge text nor a broken one may fail the release. */
  private static Outcome withError(OutcomeKind kind, String error) {
    byte[] text = error.getBytes(UTF_8);
    return Outcome.newBuilder()
        .setKind(kind)
        .setError(new String(text, 0, Math.min(text.length, MAX_ERROR_BYTES), UTF_8))
        .build();
  }
}
