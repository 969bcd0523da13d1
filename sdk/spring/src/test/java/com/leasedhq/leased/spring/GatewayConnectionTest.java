package com.leasedhq.leased.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import com.leasedhq.leased.LeasedException;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoCollection;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.bson.Document;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;

/** Services that are set up otherwise than the shared one. */
@SuppressWarnings("try") // A Held works through the thread, so a body need not name it.
class GatewayConnectionTest {
  private final String database = DevService.uniqueName("gateway");
  private final List<Process> processes = new ArrayList<>();
  @TempDir Path directory;

  @AfterEach
  void stop() {
    processes.forEach(Process::destroy);
    processes.forEach(process -> process.onExit().join());
  }

  @Test
  void withoutAGatewayNothingIsWritten() throws Exception {
    application(serve())
        .run(
            context -> {
              try (Held held = Held.in(context)) {
                assertThatThrownBy(() -> entries(context).insertOne(new Document()))
                    .isInstanceOfSatisfying(
                        LeasedException.class,
                        failure -> assertThat(failure.reason()).hasToString("ERROR_REASON_NO_GATEWAY"));
              }
              assertThat(entries(context).countDocuments()).isZero();
            });
  }

  @Test
  void theGatewayIsTrustedThroughTheStartersAuthority() throws Exception {
    Process openssl =
        start(
            "openssl",
            "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=leased"
                + " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem");
    assertThat(openssl.waitFor()).isZero();
    String endpoint =
        serve("--gateway-listen=127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key=key.pem");
    application(endpoint)
        .withPropertyValues("leased.tls.ca=" + directory.resolve("cert.pem"))
        .run(
            context -> {
              try (Held held = Held.in(context)) {
                assertThat(held.lease().fencedUri("")).contains("tls=true");
                entries(context).insertOne(new Document());
              }
              assertThat(entries(context).countDocuments()).isEqualTo(1);
            });
  }

  @Test
  void aServiceOnAnotherMongoDbIsRefused() throws Exception {
    start(leased(), "dev --data-dir=data --listen=127.0.0.1:0 --http-listen=127.0.0.1:0");
    application(logged("(?m)^  gRPC +(\\S+)\\n"))
        .run(
            context -> {
              entries(context).insertOne(new Document());
              try (Held held = Held.in(context)) {
                assertThatThrownBy(() -> entries(context).insertOne(new Document()))
                    .hasMessageContaining("connects to another MongoDB");
                try (MongoClient other = MongoClients.create(held.lease().fencedUri(""))) {
                  assertThat(other.getDatabase(database).listCollectionNames()).isEmpty();
                }
              }
              assertThat(entries(context).countDocuments()).isEqualTo(1);
            });
  }

  private ApplicationContextRunner application(String endpoint) {
    return DevService.application(MongoFencingAutoConfiguration.class)
        .withPropertyValues("leased.fencing=required", "leased.endpoints=" + endpoint)
        .withBean(MongoClient.class, () -> MongoClients.create(DevService.mongoUri()));
  }

  private MongoCollection<Document> entries(ApplicationContext context) {
    return context.getBean(MongoClient.class).getDatabase(database).getCollection("entries");
  }

  /** Starts a service of its own on the shared MongoDB, and returns its endpoint. */
  private String serve(String... flags) throws Exception {
    Files.writeString(directory.resolve("uri"), DevService.mongoUri());
    start(
        leased(),
        "serve --mongo-uri-file=uri --listen=127.0.0.1:0 --http-listen=127.0.0.1:0"
            + (" --database=" + DevService.uniqueName("leased"))
            + (" --allow-write=*=" + database + ".* ")
            + String.join(" ", flags));
    return logged("serving.*?\\baddress\\W+(127\\.0\\.0\\.1:\\d+)\\D");
  }

  private static String leased() {
    return Path.of("build", "leased").toAbsolutePath().toString();
  }

  private Process start(String program, String arguments) throws Exception {
    List<String> command = new ArrayList<>(List.of(program));
    command.addAll(List.of(arguments.split(" ")));
    Process process =
        new ProcessBuilder(command)
            .directory(directory.toFile())
            .redirectErrorStream(true)
            .redirectOutput(directory.resolve("log").toFile())
            .start();
    processes.add(process);
    return process;
  }

  private String logged(String pattern) {
    Matcher matcher = Pattern.compile(pattern).matcher("");
    await()
        .atMost(DevService.PATIENCE)
        .untilAsserted(
            () -> {
              String log = Files.readString(directory.resolve("log"));
              assertThat(matcher.reset(log).find()).as(log).isTrue();
            });
    return matcher.group(1);
  }
}
