package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.ServerSocket;
import java.nio.file.Path;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.stream.IntStream;
import org.bson.Document;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.function.Executable;

@Timeout(60)
class InputTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  private static void assertInvalid(String field, Executable call) {
    assertEquals(field, assertThrows(InvalidFieldException.class, call).field());
  }

  @Test
  void badSettingsAreRefused() {
    assertInvalid("endpoints", () -> LeasedClient.builder());
    assertInvalid("endpoints", () -> LeasedClient.builder("http://localhost:7420"));
    assertInvalid(
        "credential", () -> LeasedClient.builder("localhost:7420").credential("secret\n"));
    assertInvalid(
        "credential",
        () -> LeasedClient.builder("leased.invalid:7420").credential("secret").build());
    assertInvalid(
        "credential", () -> LeasedClient.builder("127.0.0.256:7420").credential("secret").build());
    assertInvalid(
        "tls_ca", () -> LeasedClient.builder("localhost:7420").tlsCa(Path.of("missing.pem")));
    assertInvalid(
        "tls", () -> LeasedClient.builder("localhost:7420").tlsCa(Path.of("pom.xml")).build());
  }

  @Test
  void aBadAcquireIsNotSent() {
    LeaseOptions options = LeaseOptions.defaults();
    for (String name : new String[] {null, "", "a\nb", "\ud800", "é".repeat(129)}) {
      assertInvalid("name", () -> service.client.acquire(name, options));
    }
    assertInvalid("ttl", () -> options.ttl(Duration.ofMillis(499)));
    assertInvalid("ttl", () -> options.ttl(Duration.ofSeconds(Long.MAX_VALUE)));
    assertInvalid("value", () -> options.value("x".repeat(4097)));
    assertInvalid(
        "guard", () -> service.client.acquire("job", options.guard(Duration.ofSeconds(16))));
    assertInvalid("wait", () -> service.client.acquire("job", options, Duration.ofSeconds(-1)));
    assertEquals(List.of(), service.acquires.requests);
  }

  @Test
  void badSeatsAndOtherNamesAreNotSent() {
    LeaseOptions options = LeaseOptions.defaults();
    LeaseOptions three = options.seats(3);
    assertInvalid("seats", () -> options.seats(0));
    assertInvalid("seats", () -> options.seats(1001));
    for (LeaseOptions mixed :
        List.of(three.jobKey("today"), three.oncePer(ChronoUnit.DAYS), three.also("other"))) {
      assertInvalid("seats", () -> service.client.acquire("job", mixed));
      assertInvalid("seats", () -> service.client.lead("job", mixed, lease -> null));
    }
    assertInvalid("name", () -> service.client.acquire("x".repeat(247), three));
    for (String name : new String[] {null, "", "a\nb", "\ud800", "x".repeat(257), "other"}) {
      assertInvalid("also", () -> options.also("other", name));
    }
    assertInvalid("also", () -> options.also((List<String>) null));
    assertInvalid("also", () -> options.also(IntStream.range(0, 16).mapToObj(i -> "n" + i).toList()));
    assertInvalid("also", () -> service.client.acquire("job", options.also("a", "job")));
    assertEquals(List.of(), service.acquires.requests);
  }

  @Test
  void aBadWriteIsNotSent() throws Exception {
    Lease lease = service.client.acquire("job", LeaseOptions.defaults());
    FencedCollection payments = new FencedCollection("bank", "payments");
    assertInvalid("operations", () -> lease.write());
    assertInvalid(
        "operations",
        () -> lease.write(payments.insert(new Document("text", "x".repeat(4 << 20)))));
    assertInvalid(
        "document", () -> lease.write(payments.insert(new Document("odd", new Object()))));
    assertInvalid("filter", () -> lease.write(payments.deleteMany(null)));
    assertInvalid("upsert", () -> lease.write(payments.delete(new Document()).upsert()));
    assertInvalid("complete_job", lease::completeJob);
    assertTrue(lease.isHeld());
    assertEquals(List.of(), service.writes.requests);
  }

  @Test
  void aPlainTextCredentialBypassesTheProxy() throws Exception {
    ProxySelector usual = ProxySelector.getDefault();
    ClientBuilder builder = LeasedClient.builder(service.endpoint()).credential("secret");
    try (ServerSocket silentProxy = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        LeasedClient client = builder.retryFor(Duration.ofSeconds(5)).build()) {
      ProxySelector.setDefault(
          ProxySelector.of((InetSocketAddress) silentProxy.getLocalSocketAddress()));
      client.get("job");
    } finally {
      ProxySelector.setDefault(usual);
    }
  }
}
