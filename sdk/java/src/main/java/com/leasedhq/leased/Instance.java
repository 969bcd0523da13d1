package com.leasedhq.leased;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.util.concurrent.FutureCallback;
import com.google.common.util.concurrent.Futures;
import com.google.common.util.concurrent.ListenableFuture;
import com.google.common.util.concurrent.SettableFuture;
import com.google.protobuf.Int32Value;
import com.leasedhq.leased.v1.LeaseServiceGrpc;
import io.grpc.CallOptions;
import io.grpc.ChannelCredentials;
import io.grpc.ClientCall;
import io.grpc.ConnectivityState;
import io.grpc.Context;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.regex.Pattern;

/** The connections to one leased process. */
final class Instance {
  /**
   * The standard health check. On the wire its request is an empty message and its reply an int.
   */
  private static final MethodDescriptor<Int32Value, Int32Value> HEALTH =
      MethodDescriptor.newBuilder(
              ProtoUtils.marshaller(Int32Value.getDefaultInstance()),
              ProtoUtils.marshaller(Int32Value.getDefaultInstance()))
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("grpc.health.v1.Health/Check")
          .build();

  private static final int SERVING = 1;

  /**
   * A failure replaces a connection that is older than this. gRPC takes 13 s to give up on one that
   * has gone silent, and never gives up on a handshake.
   */
  private static final long REDIAL = 2 * Time.SECOND;

  private static final long RECONNECT_INTERVAL = 250 * Time.MILLISECOND;

  private static final Pattern LOOPBACK =
      Pattern.compile("(localhost|127(\\.(25[0-5]|(2[0-4]|1\\d|[1-9])?\\d)){3}|\\[::1]):\\d+");

  final String address;

  /** When a call to it last went unanswered. */
  volatile long failedAt = -Time.FOREVER;

  /** When it last said OVERLOADED, which is no reason to reconnect but one to try another. */
  volatile long shedAt = -Time.FOREVER;

  // Writes and watches have a connection of their own, so that no renewal queues behind them.
  private final Connection control;
  private final Connection data;

  private final Monitor monitor = new Monitor(this::isSilent);

  private static final class Connection {
    final ManagedChannel channel;
    private long madeAt = Time.now();
    private long retriedAt = -Time.FOREVER;

    Connection(ManagedChannel channel) {
      this.channel = channel;
    }

    synchronized void revive(long failedAt) {
      ConnectivityState state = channel.getState(false);
      if (state == ConnectivityState.IDLE) {
        madeAt = Time.now();
      } else if (failedAt > madeAt + REDIAL) {
        // Calls that are under way on the old connection go on.
        channel.enterIdle();
        madeAt = Time.now();
      } else if (state == ConnectivityState.TRANSIENT_FAILURE
          && Time.now() > retriedAt + RECONNECT_INTERVAL) {
        // gRPC's reconnect backoff grows far past a short TTL, and cannot be configured.
        channel.resetConnectBackoff();
        retriedAt = Time.now();
      }
    }
  }

  Instance(String address, ChannelCredentials credentials, Metadata headers) {
    this.address = address;
    control = connect(address, credentials, headers);
    data = connect(address, credentials, headers);
  }

  static boolean isLoopback(String address) {
    return LOOPBACK.matcher(address).matches();
  }

  private static Connection connect(
      String address, ChannelCredentials credentials, Metadata headers) {
    ManagedChannelBuilder<?> builder = Grpc.newChannelBuilder("dns:///" + address, credentials);
    if (isLoopback(address)) {
      // A proxy would see the credential, which may go to loopback in plain text.
      builder.proxyDetector(target -> null);
    }
    ManagedChannel channel =
        builder
            .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
            // Replies only complete futures, so they need no pool, which others could exhaust.
            .directExecutor()
            .disableServiceConfigLookUp()
            .keepAliveTime(10, SECONDS)
            .keepAliveTimeout(3, SECONDS)
            .keepAliveWithoutCalls(true)
            .maxInboundMessageSize(64 << 20)
            .build();
    return new Connection(channel);
  }

  <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    boolean bulky =
        method == LeaseServiceGrpc.getFencedWriteMethod()
            || method == LeaseServiceGrpc.getJointWriteMethod()
            || method == LeaseServiceGrpc.getWatchMethod();
    Connection connection = bulky ? data : control;
    connection.revive(failedAt);
    // A caller inside a gRPC handler has a context whose cancellation must not stop a release.
    Context previous = Context.ROOT.attach();
    try {
      return connection.channel.newCall(method, options);
    } finally {
      Context.ROOT.detach(previous);
    }
  }

  /** Cancelling what it returns cancels the call. */
  <Q, R> ListenableFuture<R> send(MethodDescriptor<Q, R> method, Q request, long timeout) {
    CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(timeout, NANOSECONDS);
    ListenableFuture<R> call = ClientCalls.futureUnaryCall(newCall(method, options), request);
    SettableFuture<R> reply = SettableFuture.create();
    reply.addListener(() -> call.cancel(true), Runnable::run);
    monitor.watch(reply);
    Futures.addCallback(
        call,
        new FutureCallback<R>() {
          @Override
          public void onSuccess(R response) {
            monitor.answered();
            reply.set(response);
          }

          @Override
          public void onFailure(Throwable failure) {
            reply.setException(Errors.explainUnknownCall(method, failure));
          }
        },
        Runnable::run);
    return reply;
  }

  /** Whether a health check goes unanswered. A connection that is being made may just be slow. */
  private boolean isSilent() {
    for (Connection connection : List.of(control, data)) {
      if (connection.channel.getState(false) == ConnectivityState.READY) {
        var options = CallOptions.DEFAULT.withDeadlineAfter(Monitor.PROBE_TIMEOUT, NANOSECONDS);
        try {
          ClientCalls.blockingUnaryCall(
              connection.channel, HEALTH, options, Int32Value.getDefaultInstance());
          return false;
        } catch (StatusRuntimeException failure) {
          return failure.getStatus().getCode() == io.grpc.Status.Code.DEADLINE_EXCEEDED;
        }
      }
    }
    return false;
  }

  /** Makes one attempt. */
  <Q, R> R call(MethodDescriptor<Q, R> method, Q request, long timeout)
      throws InterruptedException {
    return await(send(method, request, timeout));
  }

  /** Waits for what {@link #send} returned, and cancels the call if the wait is interrupted. */
  <R> R await(Future<R> reply) throws InterruptedException {
    try {
      return reply.get();
    } catch (ExecutionException failed) {
      throw Errors.from(failed.getCause(), address);
    } finally {
      reply.cancel(false);
    }
  }

  void checkHealth(long timeout) throws InterruptedException {
    if (call(HEALTH, Int32Value.getDefaultInstance(), timeout).getValue() != SERVING) {
      throw new UnavailableException(address + " is draining or cannot reach MongoDB", null);
    }
  }

  void close() {
    control.channel.shutdownNow();
    data.channel.shutdownNow();
  }
}
