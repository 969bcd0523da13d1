package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.common.util.concurrent.FutureCallback;
import com.google.common.util.concurrent.Futures;
import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.AcquireResponse;
import com.leasedhq.leased.v1.ErrorReason;
import com.leasedhq.leased.v1.GetRequest;
import com.leasedhq.leased.v1.GetResponse;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.ReleaseRequest;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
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

  private final Transport transport;
  private final String name;
  private final LeaseOptions options;
  private final long notBefore;
  private final long waitUntil;
  private final Consumer<LeasedException> onContact;
  private final Consumer<String> onDisabled;
  private volatile long readStateAt;

  /** Asks without a listener. */
  Acquisition(Transport transport, String name, LeaseOptions options, long wait) {
    this(transport, name, options, wait, failure -> {}, null);
  }

  /**
   * @param onContact hears null when the service answers, and the failure when no instance does
   * @param onDisabled unless null, hears why, on any thread, each time the lease is seen disabled
   */
  Acquisition(
      Transport transport,
      String name,
      LeaseOptions options,
      long wait,
      Consumer<LeasedException> onContact,
      Consumer<String> onDisabled) {
    this.transport = transport;
    this.name = Fields.name(name);
    this.options = options;
    this.notBefore = Time.now() + Time.until(options.request.getSlot().getTime());
    this.waitUntil = notBefore + wait;
    this.onContact = onContact;
    this.onDisabled = onDisabled;
    readStateAt = onDisabled == null ? Time.FOREVER : Time.now() + FIRST_STATE_READ;
  }

  Tenure run() throws InterruptedException {
    long early = notBefore - Time.now();
    if (early > 0) {
      transport.pause(early);
    }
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
    AcquireResponse reply = null;
    try {
      reply = transport.retry(name, () -> giveUpAt, onContact, to -> queue(to, request));
      Tenure tenure = new Tenure(transport, reply.getLease(), sentAt, options.guard);
      tenure.start();
      return tenure;
    } catch (InterruptedException | LeasedException failure) {
      if (reply != null
          || failure instanceof InterruptedException
          || failure instanceof UnavailableException) {
        handBack(request, reply);
      }
      throw failure;
    }
  }

  private AcquireResponse queue(Instance instance, AcquireRequest request)
      throws InterruptedException {
    long wait = Math.max(waitUntil - Time.now(), 0);
    Future<AcquireResponse> reply =
        instance.send(
            LeaseServiceGrpc.getAcquireMethod(),
            request.toBuilder().setWait(Time.toProto(wait)).build(),
            wait + Transport.ATTEMPT);
    try {
      for (long quiet = wait > 0 ? FIRST_PROBE : Time.FOREVER; ; quiet = PROBE_INTERVAL) {
        try {
          return reply.get(Time.jitter(quiet), NANOSECONDS);
        } catch (TimeoutException silent) {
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
  private void handBack(AcquireRequest request, AcquireResponse known) {
    try {
      AcquireResponse reply =
          known != null
              ? known
              : transport.callUninterruptibly(
                  name, LeaseServiceGrpc.getAcquireMethod(), request, HAND_BACK);
      ReleaseRequest release =
          ReleaseRequest.newBuilder()
              .setName(name)
              .setGeneration(reply.getLease().getGeneration())
              .build();
      transport.callUninterruptibly(name, LeaseServiceGrpc.getReleaseMethod(), release, HAND_BACK);
    } catch (LeasedException refused) {
      // Either nothing was granted, or it lapses within one TTL.
    }
  }
}
