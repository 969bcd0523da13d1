package com.leasedhq.leased;

import com.leasedhq.leased.v1.ErrorReason;
import io.grpc.MethodDescriptor;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;

/**
 * Sends a write or a job's completion until its outcome is known, or says that it is not. An
 * interrupt does not cut it short.
 */
final class Commit<Q, R> {
  /** How long the service is sure to remember a request id, less a margin. */
  private static final long RECEIPT = 9 * 60 * Time.SECOND;

  private final Transport transport;
  private final MethodDescriptor<Q, R> method;
  private final Q request;
  private final long timeout;
  private final long startedAt = Time.now();
  private final long startedByWall;
  private boolean mayHaveApplied;

  Commit(Transport transport, MethodDescriptor<Q, R> method, Q request, long timeout) {
    this.transport = transport;
    this.method = method;
    this.request = request;
    this.timeout = timeout;
    startedByWall = transport.wallClock.millis();
  }

  R send(String name, String what) {
    long end = startedAt + transport.retryFor;
    try {
      return Threads.uninterruptibly(
          () -> transport.retry(name, () -> end, failure -> {}, this::attempt));
    } catch (LeasedException failure) {
      if (!mayHaveApplied) {
        throw failure;
      }
      throw new UnavailableException(
          what + " may or may not have been applied: " + failure.getMessage(), failure);
    }
  }

  private R attempt(Instance instance) {
    if (mayHaveApplied && age() > Transport.MAX_RETRY_FOR) {
      // Once the service has forgotten the request id, a copy could apply a second time.
      throw new LeasedException(
          ErrorReason.ERROR_REASON_UNSPECIFIED, "it is too late to send it again", Map.of(), null);
    }
    Future<R> reply = instance.send(method, request, timeout);
    return Threads.uninterruptibly(
        () -> {
          try {
            return reply.get();
          } catch (ExecutionException failed) {
            LeasedException failure = Errors.from(failed.getCause(), instance.address);
            mayHaveApplied = mayHaveAppliedAfter(failure.reason());
            throw failure;
          }
        });
  }

  private boolean mayHaveAppliedAfter(ErrorReason reason) {
    return switch (reason) {
      // These come after a look at the receipts, and so cover every copy of the request.
      case ERROR_REASON_LEASE_LOST,
          ERROR_REASON_STALE_GENERATION,
          ERROR_REASON_EXPECTATION_FAILED,
          ERROR_REASON_DUPLICATE_KEY,
          ERROR_REASON_WRITE_TIMEOUT ->
          mayHaveApplied && age() > RECEIPT;
      // These say that one copy did nothing, and nothing about an earlier one.
      case ERROR_REASON_OVERLOADED,
          ERROR_REASON_UNAUTHENTICATED,
          ERROR_REASON_NOT_ALLOWED,
          ERROR_REASON_WRITE_REJECTED,
          ERROR_REASON_INVALID_FIELD,
          ERROR_REASON_UPGRADE_NEEDED,
          ERROR_REASON_REQUEST_ID_REUSED ->
          mayHaveApplied;
      default -> true;
    };
  }

  /** The wall clock, unlike the monotonic one, counts the time that a machine sleeps. */
  private long age() {
    long byWall = (transport.wallClock.millis() - startedByWall) * Time.MILLISECOND;
    return Math.max(Time.now() - startedAt, byWall);
  }
}
