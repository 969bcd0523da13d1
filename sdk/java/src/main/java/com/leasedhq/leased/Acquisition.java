package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.common.util.concurrent.FutureCallback;
import com.google.common.util.concurrent.Futures;
import com.leasedhq.leased.v1.AcquireBoundedResponse;
import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.AcquireResponse;
import com.leasedhq.leased.v1.AcquireSeatRequest;
import com.leasedhq.leased.v1.AcquireSeatResponse;
import com.leasedhq.leased.v1.AcquireSlotRequest;
import com.leasedhq.leased.v1.AcquireSlotResponse;
import com.leasedhq.leased.v1.ErrorReason;
import com.leasedhq.leased.v1.GetRequest;
import com.leasedhq.leased.v1.GetResponse;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.ReleaseRequest;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** Gets a tenure, and leaves none behind if it gives up. */
final class Acquisition {
  // Together well under the 10 s for which the service keeps a waiter's place.
  private static final long PROBE_INTERVAL = Time.SECOND;
  private static final long PROBE_TIMEOUT = 2 * Time.SECOND;

  /** Long enough for a free lease to be granted without a probe. */
  private static final long FIRST_PROBE = 100 * Time.MILLISECOND;

  /** Bounds how long a cancellation takes when the service is down. */
  private static final long HAND_BACK = 2 * Time.SECOND;

  private static final long REQUEUE = 200 * Time.MILLISECOND;

  // Short waits cost no read, and a standby makes fewer than a holder makes renewals.
  private static final long FIRST_STATE_READ = Time.SECOND;
  private static final long STATE_READ_INTERVAL = 10 * Time.SECOND;

  /** The caller no longer wants the tenure. */
  static final class CalledOff extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  private final Transport transport;
  private final String name;
  private final LeaseOptions options;
  private final long waitUntil;
  private final BooleanSupplier isCalledOff;
  private final Consumer<LeasedException> onContact;
  private final Consumer<String> onDisabled;
  private volatile long readStateAt;

  /**
   * @param isCalledOff is asked at each attempt and each probe
   * @param onContact hears null when the service answers, and the failure when no instance does
   * @param onDisabled unless null, hears why, on any thread, each time the lease is seen disabled
   */
  Acquisition(
      Transport transport,
      String name,
      LeaseOptions options,
      long waitUntil,
      BooleanSupplier isCalledOff,
      Consumer<LeasedException> onContact,
      Consumer<String> onDisabled) {
    this.transport = transport;
    this.name = name;
    this.options = options;
    this.waitUntil = waitUntil;
    this.isCalledOff = isCalledOff;
    this.onContact = onContact;
    this.onDisabled = onDisabled;
    readStateAt = onDisabled == null ? Time.FOREVER : Time.now() + FIRST_STATE_READ;
  }

  Tenure run() throws InterruptedException {
    while (true) {
      try {
        return request();
      } catch (LeaseHeldException held) {
        // The service ends a wait at the call's deadline, which a proxy may have set.
        if (waitUntil < Time.FOREVER) {
          throw held;
        }
        transport.pause(Time.jitter(REQUEUE));
      } catch (LeaseLostException lapsed) {
        // The tenure ended before the client could use it. That takes a new request.
        if (Time.now() >= waitUntil + transport.retryFor) {
          throw lapsed;
        }
      }
    }
  }

  private Tenure request() throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    AcquireRequest request =
        options.request.toBuilder()
            .setName(name)
            .setRequestId(UUID.randomUUID().toString())
            .build();
    long sentAt = Time.now();
    long giveUpAt = Math.max(waitUntil, sentAt + transport.retryFor);
    com.leasedhq.leased.v1.Lease grant = null;
    try {
      grant = transport.retry(name, () -> giveUpAt, onContact, to -> queue(to, request));
      Tenure tenure = new Tenure(transport, grant, sentAt, options.guard);
      tenure.start();
      return tenure;
    } catch (InterruptedException | CalledOff | LeasedException failure) {
      boolean refused =
          failure instanceof LeasedException && !(failure instanceof UnavailableException);
      if (grant != null || !refused) {
        handBack(request, grant);
      }
      throw failure;
    }
  }

  private com.leasedhq.leased.v1.Lease queue(Instance instance, AcquireRequest request)
      throws InterruptedException {
    ensureWanted();
    long wait = Math.max(waitUntil - Time.now(), 0);
    var reply =
        send(
            instance,
            request.toBuilder().setWait(Time.toProto(wait)).build(),
            wait + Transport.ATTEMPT);
    try {
      for (long quiet = wait > 0 ? FIRST_PROBE : Time.FOREVER; ; quiet = PROBE_INTERVAL) {
        try {
          return reply.get(Time.jitter(quiet), NANOSECONDS);
        } catch (TimeoutException silent) {
          ensureWanted();
          // A queue is as silent as a frozen instance. This tells them apart.
          instance.checkHealth(PROBE_TIMEOUT);
          onContact.accept(null);
          if (Time.now() >= readStateAt) {
            readState(instance);
          }
        }
      }
    } catch (ExecutionException failed) {
      throw Errors.from(failed.getCause(), instance.address);
    } finally {
      reply.cancel(false);
    }
  }

  private void ensureWanted() {
    if (isCalledOff.getAsBoolean()) {
      throw new CalledOff();
    }
  }

  /** Cancelling what it returns cancels the call. */
  private Future<com.leasedhq.leased.v1.Lease> send(
      Instance instance, AcquireRequest request, long timeout) {
    if (options.bounds.any()) {
      var method = LeaseServiceGrpc.getAcquireBoundedMethod();
      var reply = instance.send(method, options.bounds.acquire(request), timeout);
      return Futures.transform(reply, AcquireBoundedResponse::getLease, Runnable::run);
    }
    if (options.requiresSlot()) {
      var slot = AcquireSlotRequest.newBuilder().setAcquire(request).build();
      var reply = instance.send(LeaseServiceGrpc.getAcquireSlotMethod(), slot, timeout);
      return Futures.transform(reply, AcquireSlotResponse::getLease, Runnable::run);
    }
    if (options.seats == 1) {
      var reply = instance.send(LeaseServiceGrpc.getAcquireMethod(), request, timeout);
      return Futures.transform(reply, AcquireResponse::getLease, Runnable::run);
    }
    var seat = AcquireSeatRequest.newBuilder().setAcquire(request).setSeats(options.seats).build();
    var reply = instance.send(LeaseServiceGrpc.getAcquireSeatMethod(), seat, timeout);
    return Futures.transform(reply, AcquireSeatResponse::getLease, Runnable::run);
  }

  /** A waiter stays queued while the lease is disabled, so only the lease's state shows that. */
  private void readState(Instance instance) {
    readStateAt = Time.now() + Time.jitter(STATE_READ_INTERVAL);
    GetRequest request = GetRequest.newBuilder().setName(name).build();
    Futures.addCallback(
        instance.send(LeaseServiceGrpc.getGetMethod(), request, Transport.ATTEMPT),
        new FutureCallback<GetResponse>() {
          @Override
          public void onSuccess(GetResponse reply) {
            if (reply.getState().getDisabled()) {
              String reason = reply.getState().getDisabledReason();
              onDisabled.accept(
                  "the lease is disabled: " + (reason.isEmpty() ? "no reason was given" : reason));
            }
          }

          @Override
          public void onFailure(Throwable failure) {
            // An outage shows in the queued request itself.
            ErrorReason reason = Errors.from(failure, instance.address).reason();
            if (reason == ErrorReason.ERROR_REASON_NOT_ALLOWED) {
              readStateAt = Time.FOREVER;
            }
          }
        },
        Runnable::run);
  }

  /** Releases what the request was granted, if anything. A replay that does not wait finds out. */
  private void handBack(AcquireRequest request, com.leasedhq.leased.v1.Lease known) {
    try {
      var grant = known != null ? known : replay(request);
      ReleaseRequest release =
          ReleaseRequest.newBuilder()
              .setName(grant.getName())
              .setGeneration(grant.getGeneration())
              .build();
      transport.callUninterruptibly(name, LeaseServiceGrpc.getReleaseMethod(), release, HAND_BACK);
    } catch (LeasedException refused) {
      // Either nothing was granted, or it lapses within one TTL.
    }
  }

  private com.leasedhq.leased.v1.Lease replay(AcquireRequest request) {
    long end = Time.now() + HAND_BACK;
    long timeout = Transport.attemptWithin(HAND_BACK);
    return Threads.uninterruptibly(
        () ->
            transport.retry(
                name, () -> end, failure -> {}, to -> to.await(send(to, request, timeout))));
  }
}
