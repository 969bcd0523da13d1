package com.leasedhq.leased;

import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.Any;
import com.google.rpc.ErrorInfo;
import com.leasedhq.leased.v1.*;
import io.grpc.Server;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * A stand-in for a leased instance, for replies that a real one cannot be made to give on demand.
 * The conformance suite runs the client against the real service.
 */
final class ScriptedService extends LeaseServiceGrpc.LeaseServiceImplBase
    implements BeforeEachCallback, AfterEachCallback {
  static final long BIG_GENERATION = (1L << 53) + 1;

  /** What happens to one call before its usual reply. False means that it gets none. */
  interface Step {
    boolean before(StreamObserver<?> call);
  }

  static final Step SILENCE = call -> false;

  static final class Script<Q> {
    final List<Q> requests = new CopyOnWriteArrayList<>();
    volatile Step otherwise = call -> true;
    private final Queue<Step> steps = new ConcurrentLinkedQueue<>();

    void next(Step... more) {
      steps.addAll(List.of(more));
    }

    private <R> void serve(Q request, StreamObserver<R> call, Supplier<R> reply) {
      Step step = steps.poll();
      requests.add(request);
      if ((step == null ? otherwise : step).before(call)) {
        call.onNext(reply.get());
        call.onCompleted();
      }
    }
  }

  record Watcher(String cursor, StreamObserver<WatchResponse> events) {}

  final Script<AcquireRequest> acquires = new Script<>();
  final Script<RenewRequest> renewals = new Script<>();
  final Script<ReleaseRequest> releases = new Script<>();
  final Script<FencedWriteRequest> writes = new Script<>();
  final List<Watcher> watchers = new CopyOnWriteArrayList<>();

  /** The name whose renewals ask for a handover. */
  volatile String handoverOf = "";

  LeasedClient client;
  private final Map<String, com.leasedhq.leased.v1.Lease> grants = new ConcurrentHashMap<>();
  private final Set<String> grantedIds = new HashSet<>();
  private Server server;
  private volatile com.leasedhq.leased.v1.Lease grant =
      com.leasedhq.leased.v1.Lease.newBuilder().setGeneration(BIG_GENERATION - 1).build();

  static Step refuse(String reason) {
    return refuse(reason, Map.of());
  }

  static Step refuse(String reason, Map<String, String> details) {
    var info = ErrorInfo.newBuilder().setDomain("leased").setReason(reason).putAllMetadata(details);
    var status = com.google.rpc.Status.newBuilder().setCode(9).addDetails(Any.pack(info.build()));
    return call -> {
      call.onError(StatusProto.toStatusRuntimeException(status.build()));
      return false;
    };
  }

  static Step delay(long millis) {
    return call ->
        Threads.uninterruptibly(
            () -> {
              Thread.sleep(millis);
              return true;
            });
  }

  static void eventually(BooleanSupplier condition) throws InterruptedException {
    long end = Time.now() + 20 * Time.SECOND;
    while (!condition.getAsBoolean()) {
      assertTrue(Time.now() < end, "the condition never became true");
      Thread.sleep(5);
    }
  }

  String endpoint() {
    return "127.0.0.1:" + server.getPort();
  }

  @Override
  public void beforeEach(ExtensionContext context) throws IOException, InterruptedException {
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0))
            .addService(this)
            .build()
            .start();
    client = LeasedClient.builder(endpoint()).build();
    // Connecting and loading classes would otherwise count against the first short TTL.
    client.get("warm");
  }

  @Override
  public void afterEach(ExtensionContext context) {
    client.close();
    server.shutdownNow();
  }

  @Override
  public void get(GetRequest request, StreamObserver<GetResponse> call) {
    call.onNext(GetResponse.getDefaultInstance());
    call.onCompleted();
  }

  @Override
  public void acquire(AcquireRequest request, StreamObserver<AcquireResponse> call) {
    acquires.serve(
        request, call, () -> AcquireResponse.newBuilder().setLease(grant(request)).build());
  }

  /** A waiter replays its request if the reply is slow, and must get the same tenure. */
  private synchronized com.leasedhq.leased.v1.Lease grant(AcquireRequest request) {
    long ttl = Time.of(request.getTtl());
    if (grantedIds.add(request.getRequestId())) {
      grant =
          grant.toBuilder()
              .setName(request.getName())
              .setJobKey(request.getJobKey())
              .setGeneration(grant.getGeneration() + 1)
              .setTtl(request.getTtl())
              .setRenewAfter(Time.toProto(ttl / 6))
              .setValidFor(Time.toProto(ttl - ttl / 10))
              .build();
      grants.put(request.getName(), grant);
    }
    return grants.get(request.getName());
  }

  private RenewResponse renewed(String name) {
    var lease = grants.get(name).toBuilder();
    if (name.equals(handoverOf)) {
      lease.setHandover(Handover.newBuilder().setTo("next"));
    }
    return RenewResponse.newBuilder().setLease(lease).build();
  }

  @Override
  public void renew(RenewRequest request, StreamObserver<RenewResponse> call) {
    renewals.serve(request, call, () -> renewed(request.getName()));
  }

  @Override
  public void release(ReleaseRequest request, StreamObserver<ReleaseResponse> call) {
    releases.serve(request, call, ReleaseResponse::getDefaultInstance);
  }

  @Override
  public void fencedWrite(FencedWriteRequest request, StreamObserver<FencedWriteResponse> call) {
    var result = com.leasedhq.leased.v1.OperationResult.newBuilder().setInserted(1);
    writes.serve(request, call, () -> FencedWriteResponse.newBuilder().addResults(result).build());
  }

  @Override
  public void watch(WatchRequest request, StreamObserver<WatchResponse> call) {
    watchers.add(new Watcher(request.getCursor(), call));
  }
}
