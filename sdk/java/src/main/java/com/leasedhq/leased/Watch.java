package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.leasedhq.leased.v1.EventType;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import com.leasedhq.leased.v1.WatchRequest;
import com.leasedhq.leased.v1.WatchResponse;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A snapshot, then every change once, and heartbeats. It resumes by itself after a failure; where
 * it cannot, a new snapshot begins. One thread reads it, and any thread may close it.
 */
public final class Watch implements AutoCloseable {
  /** Two missed heartbeats, and a margin. */
  private static final long SILENCE = 11 * Time.SECOND;

  private final Transport transport;
  private final WatchRequest.Builder request;
  private int failures;

  // Guarded by this.
  private Stream stream;
  private boolean closed;

  Watch(Transport transport, WatchRequest.Builder request) {
    this.transport = transport;
    this.request = request;
  }

  /** Waits for the next event. It returns null once the watch is closed. */
  public WatchResponse next() throws InterruptedException {
    for (Stream current = open(); current != null; current = open()) {
      try {
        WatchResponse event = current.take();
        // A snapshot cannot be resumed in the middle, so its beginning clears the cursor.
        if (!event.getCursor().isEmpty()) {
          request.setCursor(event.getCursor());
          failures = 0;
        } else if (event.getType() == EventType.EVENT_TYPE_SNAPSHOT_BEGIN) {
          request.clearCursor();
        }
        return event;
      } catch (LeasedException failure) {
        if (drop()) {
          break;
        }
        if (!failure.isTransient()) {
          throw failure;
        }
        transport.backOff(current.instance, failure, ++failures);
      }
    }
    return null;
  }

  @Override
  public synchronized void close() {
    closed = true;
    drop();
  }

  private synchronized Stream open() {
    if (stream == null && !closed) {
      stream = new Stream(transport.pick(request.getName() + request.getPrefix()));
      stream.call.start(stream, new Metadata());
      stream.call.sendMessage(request.build());
      stream.call.halfClose();
      stream.call.request(1);
    }
    return stream;
  }

  /** Ends the current call, and says whether the watch is closed. */
  private synchronized boolean drop() {
    if (stream != null) {
      stream.call.cancel("the watch moved or ended", null);
      stream = null;
    }
    return closed;
  }

  /** One call. Its queue holds at most one event and the end: flow control holds back the rest. */
  private static final class Stream extends ClientCall.Listener<WatchResponse> {
    private record Arrival(WatchResponse event, LeasedException end) {}

    final Instance instance;
    final ClientCall<WatchRequest, WatchResponse> call;
    private final BlockingQueue<Arrival> arrivals = new LinkedBlockingQueue<>();

    Stream(Instance instance) {
      this.instance = instance;
      call = instance.newCall(LeaseServiceGrpc.getWatchMethod(), CallOptions.DEFAULT);
    }

    WatchResponse take() throws InterruptedException {
      Arrival arrival = arrivals.poll(SILENCE, NANOSECONDS);
      if (arrival == null) {
        throw new UnavailableException("no heartbeat from " + instance.address, null);
      }
      if (arrival.end != null) {
        throw arrival.end;
      }
      call.request(1);
      return arrival.event;
    }

    @Override
    public void onMessage(WatchResponse event) {
      arrivals.add(new Arrival(event, null));
    }

    @Override
    public void onClose(io.grpc.Status status, Metadata trailers) {
      var failure = status.asRuntimeException(trailers);
      arrivals.add(new Arrival(null, Errors.from(failure, instance.address)));
    }
  }
}
