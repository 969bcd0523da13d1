package com.example.settlement;

import static com.mongodb.client.model.Filters.eq;
import static org.assertj.core.api.Assertions.assertThat;

import com.mongodb.client.ClientSession;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoCollection;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.awaitility.Awaitility;
import org.awaitility.core.ConditionFactory;
import org.bson.Document;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Two copies of the application, each a process of its own, on a real "leased dev". */
class SettlementTest {
  private static final String LEASED = Path.of("../build/leased").toAbsolutePath().toString();
  private static final List<String> COPIES = List.of("first", "second");

  private final Map<String, Process> processes = new HashMap<>();
  private final List<String> submitted = new ArrayList<>();
  @TempDir Path directory;
  private MongoClient mongo;
  private MongoCollection<Document> payments;
  private MongoCollection<Document> ledger;

  @Test
  void eachPaymentIsSettledOnceThoughTheLeaderFreezes() throws Exception {
    submit(4 * FreezingApplication.PAYMENTS_BEFORE_FREEZE);
    await("the leader to freeze, and its successor to settle the rest")
        .until(() -> unsettled() == 0);
    String frozen = log("first").contains("freezing") ? "first" : "second";
    String successor = frozen.equals("first") ? "second" : "first";
    assertThat(log(successor)).contains("settled payment");
    processes.get(successor).destroy();
    processes.get(successor).waitFor();

    // It wakes with a list of payments that were unsettled when it read them.
    wake(frozen);
    // Only a later run can find this one, so by then the frozen run has done all that it will.
    submit(1);
    await("the woken copy to run again").until(() -> unsettled() == 0);

    assertThat(log(frozen)).contains("carrying on after the loss");
    assertThat(ledger.find().map(entry -> entry.getString("payment")))
        .containsExactlyInAnyOrderElementsOf(submitted);
  }

  @BeforeEach
  void start() throws IOException {
    launch(
        "service",
        LEASED,
        "dev",
        "--data-dir=" + directory.resolve("data"),
        "--listen=127.0.0.1:0",
        "--http-listen=127.0.0.1:0");
    String endpoint = announced("gRPC");
    String mongoUri = announced("MongoDB");
    mongo = MongoClients.create(mongoUri);
    payments = mongo.getDatabase("bank").getCollection("payments");
    ledger = mongo.getDatabase("bank").getCollection("ledger");

    for (String copy : COPIES) {
      launch(
          copy,
          Path.of(System.getProperty("java.home"), "bin", "java").toString(),
          "-XX:TieredStopAtLevel=1",
          "-XX:+UseSerialGC",
          "-cp",
          System.getProperty("java.class.path"),
          FreezingApplication.class.getName(),
          "--leased.endpoints=" + endpoint,
          "--leased.holder=" + copy,
          "--leased.ttl=3s",
          "--spring.mongodb.uri=" + mongoUri,
          "--settlement.cron=* * * * * *");
    }
    for (String copy : COPIES) {
      await(copy + " to start")
          .untilAsserted(() -> assertThat(log(copy)).contains("Started "));
    }
  }

  @AfterEach
  void stop() {
    Process service = processes.remove("service");
    // A frozen process would not act on a gentler signal.
    processes.values().forEach(copy -> copy.destroyForcibly().onExit().join());
    if (mongo != null) {
      mongo.close();
    }
    if (service != null) {
      service.destroy();
      service.onExit().join();
    }
  }

  private void submit(int count) {
    List<Document> batch = new ArrayList<>();
    for (int i = 0; i < count; i++) {
      String id = "payment-" + submitted.size();
      submitted.add(id);
      batch.add(new Document("_id", id).append("cents", 100L).append("settled", false));
    }
    // In one transaction, so that a run finds all of them or none.
    try (ClientSession session = mongo.startSession()) {
      session.withTransaction(() -> payments.insertMany(session, batch));
    }
  }

  private long unsettled() {
    return payments.countDocuments(eq("settled", false));
  }

  private void launch(String name, String... command) throws IOException {
    ProcessBuilder builder =
        new ProcessBuilder(command).directory(directory.toFile()).redirectErrorStream(true);
    processes.put(name, builder.redirectOutput(directory.resolve(name).toFile()).start());
  }

  private void wake(String name) throws IOException, InterruptedException {
    String command = "kill -CONT " + processes.get(name).pid();
    assertThat(new ProcessBuilder("sh", "-c", command).start().waitFor()).isZero();
  }

  private String log(String name) throws IOException {
    return Files.readString(directory.resolve(name));
  }

  private String announced(String label) {
    Matcher line = Pattern.compile("(?m)^  " + label + " +(\\S+)\\n").matcher("");
    // The first start may have to install MongoDB.
    await("leased dev")
        .atMost(Duration.ofMinutes(10))
        .failFast(() -> assertThat(processes.get("service").isAlive()).as(log("service")).isTrue())
        .until(() -> line.reset(log("service")).find());
    return line.group(1);
  }

  private static ConditionFactory await(String what) {
    return Awaitility.await(what).atMost(Duration.ofMinutes(2)).pollInterval(Duration.ofMillis(50));
  }
}
