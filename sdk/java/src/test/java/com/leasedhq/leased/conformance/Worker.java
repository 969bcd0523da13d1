package com.leasedhq.leased.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.leasedhq.leased.*;
import com.leasedhq.leased.v1.EndReason;
import com.leasedhq.leased.v1.EventType;
import com.leasedhq.leased.v1.LeaseState;
import com.leasedhq.leased.v1.TenureID;
import com.leasedhq.leased.v1.WatchResponse;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.bson.BsonValue;
import org.bson.Document;
import org.bson.types.ObjectId;

/** The worker that the conformance suite drives. Its protocol is in sdk/conformance/README.md. */
public final class Worker {
  private final PrintStream out = new PrintStream(System.out, true, UTF_8);
  private final Map<String, Task> tasks = new ConcurrentHashMap<>();
  private volatile LeasedClient client;

  private Worker() {}

  private static final class WorkFailed extends Exception {
    private static final long serialVersionUID = 1;

    WorkFailed() {
      super("the work failed");
    }
  }

  /** Stands for the interrupt that a handover caused. */
  private static final class HandedOver extends InterruptedException {
    private static final long serialVersionUID = 1;
  }

  /** Serves commands until stdin ends. */
  public static void main(String[] arguments) throws IOException {
    Worker worker = new Worker();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Task task = worker.new Task(Document.parse(line));
      worker.tasks.put(task.command.getString("id"), task);
      task.thread.start();
    }
    System.exit(0);
  }

  private static Document describe(Exception failure) {
    Document fields = new Document("message", failure.toString());
    if (failure instanceof LeaseLostException lost) {
      return fields.append("reason", "LEASE_LOST").append("end_reason", name(lost.endReason()));
    }
    if (failure instanceof JobCompletedException) {
      return fields.append("reason", "JOB_COMPLETED");
    }
    if (failure instanceof LeasedException typed) {
      return fields
          .append("reason", typed.reason().name().replace("ERROR_REASON_", ""))
          .append("field", typed.details().get("field"))
          .append("seats", Integer.parseInt(typed.details().getOrDefault("seats", "0")));
    }
    if (failure instanceof HandedOver) {
      return fields.append("reason", "HANDOVER");
    }
    if (failure instanceof InterruptedException) {
      return fields.append("reason", "CANCELLED");
    }
    return fields.append("reason", failure instanceof WorkFailed ? "WORK_FAILED" : "UNTYPED");
  }

  private static Document identify(TenureID tenure) {
    return new Document("name", tenure.getName())
        .append("generation", Long.toString(tenure.getGeneration()));
  }

  private static Exception whyStopped(Lease held, InterruptedException interrupted) {
    if (!held.isHeld()) {
      return held.whenEnded().join();
    }
    return held.handover().isPresent() ? new HandedOver() : interrupted;
  }

  private static String name(EndReason reason) {
    return reason == EndReason.END_REASON_UNSPECIFIED
        ? ""
        : reason.name().replace("END_REASON_", "");
  }

  private static List<Operation> sample(FencedCollection collection, long generation) {
    Document document =
        new Document("_id", new ObjectId("65f1a2b3c4d5e6f708192a3b"))
            .append("at", Instant.parse("2026-05-29T12:34:56.789Z"))
            .append("amount", new BigDecimal("1234567890.123456789012345678"))
            .append("large", 9007199254740993L)
            .append("small", 7L)
            .append("count", 7)
            .append("ratio", 0.5)
            .append("bytes", new byte[] {0, (byte) 0xff})
            .append("text", "naïve ☃")
            .append("nested", new Document("z", null).append("a", List.of(true)))
            .append("generation", generation);
    Document one = new Document("n", 1);
    Document two = new Document("n", 2);
    return List.of(
        collection.insert(document),
        collection.replace(new Document("_id", "other"), one).upsert(),
        collection.updateMany(one, List.of(new Document("$set", two))).expectMatched(1),
        collection.delete(two).expectMatched(1));
  }

  private static Document report(OperationResult result) {
    var id = result.id().filter(BsonValue::isObjectId);
    return new Document("matched", result.matched())
        .append("modified", result.modified())
        .append("inserted", result.inserted())
        .append("deleted", result.deleted())
        .append(
            "object_id", id.map(value -> value.asObjectId().getValue().toHexString()).orElse(""));
  }

  /** One command, on a thread of its own. */
  private final class Task {
    final Document command;
    final Thread thread = new Thread(this::run);
    final BlockingQueue<Document> finishes = new LinkedBlockingQueue<>();
    volatile Lease lease;
    volatile Status status = Status.IDLE;

    Task(Document command) {
      this.command = command;
    }

    private void run() {
      try {
        Document fields = new Document();
        Task target = tasks.get(text("target"));
        switch (text("op")) {
          case "connect" -> connect();
          case "lead" -> lead();
          case "acquire" -> acquire();
          case "watch" -> watch();
          case "finish" -> target.finishes.add(command);
          case "cancel" -> target.thread.interrupt();
          case "status" -> fields.put("status", target.status.name().toLowerCase(Locale.ROOT));
          case "fenced_uri" -> fields.put("uri", target.lease.fencedUri(text("database")));
          case "set_value" -> target.lease.setValue(text("value"));
          case "increment", "write_sample" -> fields.put("results", write(target.lease));
          default -> throw new IllegalArgumentException("unknown op " + text("op"));
        }
        emit("done", fields);
      } catch (InterruptedException | WorkFailed | RuntimeException failure) {
        emit("error", describe(failure));
      }
    }

    private void connect() {
      ClientBuilder builder = LeasedClient.builder(command.getList("endpoints", String.class));
      if (command.containsKey("tls_ca")) {
        builder.tlsCa(Path.of(text("tls_ca")));
      }
      if (command.containsKey("tls_cert")) {
        builder.tlsCertificate(Path.of(text("tls_cert")), Path.of(text("tls_key")));
      }
      if (command.containsKey("credential")) {
        builder.credential(text("credential"));
      }
      client = builder.build();
    }

    private LeaseOptions options() {
      LeaseOptions options = LeaseOptions.defaults().value(text("value")).jobKey(text("job_key"));
      if (command.containsKey("holder")) {
        options = options.holder(text("holder"));
      }
      if (command.containsKey("ttl_ms")) {
        options = options.ttl(Duration.ofMillis(number("ttl_ms")));
      }
      if (command.containsKey("seats")) {
        options = options.seats(command.getInteger("seats"));
      }
      options = options.also(command.getList("also", String.class, List.of()));
      ZoneId zone = ZoneId.of(command.get("zone", "UTC"));
      if (command.containsKey("once_per")) {
        String unit = text("once_per").toUpperCase(Locale.ROOT) + "S";
        options = options.oncePer(ChronoUnit.valueOf(unit), zone);
      }
      if (command.containsKey("once_per_ms")) {
        options = options.oncePer(Duration.ofMillis(number("once_per_ms")), zone);
      }
      return options.onStatus(next -> status = next);
    }

    private void lead() throws InterruptedException, WorkFailed {
      if (command.containsKey("wait_ms")) {
        client.lead(text("name"), options(), Duration.ofMillis(number("wait_ms")), this::work);
      } else {
        client.lead(text("name"), options(), this::work);
      }
    }

    private void acquire() throws InterruptedException, WorkFailed {
      Duration wait = Duration.ofMillis(number("wait_ms"));
      try (Lease held = client.acquire(text("name"), options(), wait)) {
        held.whenEnded().thenRun(thread::interrupt);
        held.whenAskedToStop().thenRun(thread::interrupt);
        if (work(held).getBoolean("complete_job", false)) {
          held.completeJob();
        }
      }
    }

    private Document work(Lease held) throws InterruptedException, WorkFailed {
      lease = held;
      emit(
          "leading",
          new Document("name", held.name())
              .append("generation", Long.toString(held.generation()))
              .append("job_key", held.jobKey())
              .append("seat", held.seat())
              .append("also", held.also().stream().map(Worker::identify).toList()));
      Exception stop = null;
      Document finish = null;
      while (finish == null) {
        try {
          finish = finishes.take();
        } catch (InterruptedException interrupted) {
          if (stop == null) {
            stop = whyStopped(held, interrupted);
            emit("stopping", describe(stop));
          }
        }
      }
      if (finish.getBoolean("fail", false)) {
        throw new WorkFailed();
      }
      if (finish.getBoolean("ignore_stop", false)) {
        return finish;
      }
      if (stop instanceof InterruptedException interrupted) {
        throw interrupted;
      }
      held.ensureHeld();
      return finish;
    }

    private void watch() throws InterruptedException {
      try (Watch watch =
          command.containsKey("name")
              ? client.watch(text("name"))
              : client.watchPrefix(text("prefix"))) {
        for (WatchResponse event = watch.next(); event != null; event = watch.next()) {
          if (event.getType() != EventType.EVENT_TYPE_HEARTBEAT) {
            emit("change", change(event));
          }
        }
      }
    }

    private Document change(WatchResponse event) {
      LeaseState state = event.getState();
      boolean ended =
          event.getType() == EventType.EVENT_TYPE_ENDED
              || event.getType() == EventType.EVENT_TYPE_REPORTED;
      boolean reported = ended && state.getPrevious().hasOutcome();
      String outcome = state.getPrevious().getOutcome().getKind().name();
      var tenure = ended ? state.getPrevious().getLease() : state.getLease();
      return new Document("type", event.getType().name().replace("EVENT_TYPE_", ""))
          .append("name", state.getName())
          .append("generation", ended || state.hasLease() ? "" + tenure.getGeneration() : null)
          .append("holder", tenure.getHolder())
          .append("value", tenure.getValue())
          .append("outcome", reported ? outcome.replace("OUTCOME_KIND_", "") : "")
          .append("end_reason", ended ? name(state.getPrevious().getEndReason()) : "");
    }

    private List<Document> write(Lease held) {
      FencedCollection collection = new FencedCollection(text("database"), text("collection"));
      List<Operation> operations =
          text("op").equals("increment")
              ? List.of(increment(collection))
              : sample(collection, held.generation());
      List<OperationResult> results =
          command.getBoolean("complete_job", false)
              ? held.writeAndCompleteJob(operations)
              : held.write(operations);
      return results.stream().map(Worker::report).toList();
    }

    private Operation increment(FencedCollection collection) {
      Document change = new Document("$inc", new Document("count", 1));
      Operation upsert = collection.update(new Document("_id", text("key")), change).upsert();
      return command.containsKey("expect_matched")
          ? upsert.expectMatched(number("expect_matched"))
          : upsert;
    }

    private String text(String field) {
      return command.get(field, "");
    }

    private long number(String field) {
      return ((Number) command.getOrDefault(field, 0)).longValue();
    }

    private void emit(String event, Document fields) {
      out.println(fields.append("id", text("id")).append("event", event).toJson());
    }
  }
}
