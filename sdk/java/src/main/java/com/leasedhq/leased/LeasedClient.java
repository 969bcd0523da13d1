package com.leasedhq.leased;

import com.leasedhq.leased.v1.CheckRequest;
import com.leasedhq.leased.v1.GetRequest;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.LeaseState;
import com.leasedhq.leased.v1.WatchRequest;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import org.bson.codecs.configuration.CodecRegistry;

/** A client of one leased service. One is enough for a process, and is safe for many threads. */
public final class LeasedClient implements AutoCloseable {
  private final Transport transport;
  private final CodecRegistry codecs;

  LeasedClient(Transport transport, CodecRegistry codecs) {
    this.transport = transport;
    this.codecs = codecs;
  }

  /** Takes the HOST:PORT of each instance. */
  public static ClientBuilder builder(String... endpoints) {
    return builder(Arrays.asList(endpoints));
  }

  /** Takes the HOST:PORT of each instance. */
  public static ClientBuilder builder(List<String> endpoints) {
    return new ClientBuilder(endpoints);
  }

  /**
   * Waits for the lease, runs the work, releases, and returns or throws what the work did. Only if
   * the tenure was lost or handed over does it stand again and run the work anew.
   *
   * <p>The work runs on a thread of its own, which is interrupted on a loss, on a handover and
   * when the calling thread is. The lease is renewed until the work has returned. Work that returns
   * without having been told to stop completes the job key. The lease's history shows how the work
   * ended.
   *
   * @throws JobCompletedException if the job key is already complete
   */
  public <T, X extends Exception> T lead(String name, LeaseOptions options, Work<T, X> work)
      throws X, InterruptedException {
    return lead(name, options, Duration.ofNanos(Time.FOREVER), work);
  }

  /**
   * A {@link #lead(String, LeaseOptions, Work)} that gives up as {@link #acquire} does. With a wait
   * of zero, a host skips a run that another has.
   *
   * @throws LeaseHeldException if its turn has not come when the wait is over
   */
  public <T, X extends Exception> T lead(
      String name, LeaseOptions options, Duration wait, Work<T, X> work)
      throws X, InterruptedException {
    LeaseOptions chosen = Fields.required("options", options).forCallAt(Instant.now());
    return new Candidacy<>(transport, codecs, name, chosen, Fields.waitTime(wait), work).run();
  }

  /**
   * Tries once for a lease, which the caller must close.
   *
   * @throws LeaseHeldException if it is not free
   */
  public Lease acquire(String name, LeaseOptions options) throws InterruptedException {
    return acquire(name, options, Duration.ZERO);
  }

  /**
   * Queues for a lease, which the caller must close.
   *
   * @throws LeaseHeldException if its turn has not come when the wait is over
   */
  public Lease acquire(String name, LeaseOptions options, Duration wait)
      throws InterruptedException {
    LeaseOptions chosen = Fields.required("options", options).forCallAt(Instant.now());
    Joint joint = new JointAcquisition(transport, name, chosen, Fields.waitTime(wait)).run();
    return new Lease(joint, codecs);
  }

  /** Follows one lease. */
  public Watch watch(String name) {
    return watch(WatchRequest.newBuilder().setName(Fields.name(name)).build());
  }

  /** Follows every lease whose name starts with the prefix. */
  public Watch watchPrefix(String prefix) {
    return watch(WatchRequest.newBuilder().setPrefix(Fields.label("prefix", prefix)).build());
  }

  /** Follows what the request selects. Use this to resume from a cursor that was saved. */
  public Watch watch(WatchRequest request) {
    return new Watch(transport, Fields.required("request", request).toBuilder());
  }

  /** Who holds a lease, who waits for it, and who is banned from it. */
  public LeaseState get(String name) throws InterruptedException {
    GetRequest request = GetRequest.newBuilder().setName(Fields.name(name)).build();
    return transport.call(name, LeaseServiceGrpc.getGetMethod(), request).getState();
  }

  /** Whether a tenure was current at some moment during the call. */
  public boolean check(String name, long generation) throws InterruptedException {
    CheckRequest request =
        CheckRequest.newBuilder().setName(Fields.name(name)).setGeneration(generation).build();
    return transport.call(name, LeaseServiceGrpc.getCheckMethod(), request).getCurrent();
  }

  /**
   * Returns if an instance is ready. It asks each at most once, and needs no permission.
   *
   * @throws UnavailableException if none is
   */
  public void checkHealth() throws InterruptedException {
    transport.checkHealth();
  }

  /** Ends every call. Leases still held are signalled as lost and left to lapse. */
  @Override
  public void close() {
    transport.close();
  }
}
