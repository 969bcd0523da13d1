package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.common.util.concurrent.FutureCallback;
import com.google.common.util.concurrent.Futures;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.RenewRequest;
import com.leasedhq.leased.v1.RenewResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;

/**
 * The attempts to get one renewal through. One that is slow does not hold up the next, but stays
 * open: when the whole service is slow, its reply is the one that saves the lease.
 */
final class Renewal implements AutoCloseable {
  /** Each attempt is a request of its own, so sentAt is that of the one that succeeded. */
  record Answer(com.leasedhq.leased.v1.Lease grant, long sentAt) {}

  private final RenewRequest request;
  private final long ttl;
  private final CompletableFuture<Answer> answered = new CompletableFuture<>();
  private final List<Future<?>> calls = new ArrayList<>();

  Renewal(RenewRequest request, long ttl) {
    this.request = request;
    this.ttl = ttl;
  }

  /**
   * A third of the TTL leaves time for three attempts before the deadline. 5 s covers waiting for a
   * primary and then for a majority, 2 s each after a MongoDB failover.
   */
  static long attemptLimit(long ttl) {
    return Math.min(ttl / 3, 5 * Time.SECOND);
  }

  Answer attempt(Instance instance) throws InterruptedException {
    long turn = attemptLimit(ttl);
    try {
      return answered.applyToEither(send(instance), answer -> answer).get(turn, NANOSECONDS);
    } catch (ExecutionException failed) {
      throw (LeasedException) failed.getCause();
    } catch (TimeoutException slow) {
      throw new UnavailableException(
          "no answer from " + instance.address + " in " + turn / Time.MILLISECOND + " ms", null);
    }
  }

  /** What it returns can only fail: an answer that settles the renewal goes to answered. */
  private CompletableFuture<Answer> send(Instance instance) {
    CompletableFuture<Answer> failed = new CompletableFuture<>();
    long sentAt = Time.now();
    var call = instance.send(LeaseServiceGrpc.getRenewMethod(), request, ttl);
    calls.add(call);
    Futures.addCallback(
        call,
        new FutureCallback<RenewResponse>() {
          @Override
          public void onSuccess(RenewResponse reply) {
            answered.complete(new Answer(reply.getLease(), sentAt));
          }

          @Override
          public void onFailure(Throwable cause) {
            LeasedException failure = Errors.from(cause, instance.address);
            (failure instanceof LeaseLostException ? answered : failed)
                .completeExceptionally(failure);
          }
        },
        Runnable::run);
    return failed;
  }

  @Override
  public void close() {
    calls.forEach(call -> call.cancel(false));
  }
}
