package com.leasedhq.leased.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import com.leasedhq.leased.LeasedException;
import com.leasedhq.leased.v1.ErrorReason;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.health.contributor.Status;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;

class ConfigurationTest {
  @TempDir Path directory;
  private Process service;

  @AfterEach
  void stopService() {
    if (service != null) {
      service.destroy();
      service.onExit().join();
    }
  }

  @Test
  void endpointsAreRequired() {
    new ApplicationContextRunner()
        .withConfiguration(AutoConfigurations.of(LeasedAutoConfiguration.class))
        .run(context -> assertThat(context).getFailure().hasMessageContaining("leased.endpoints"));
  }

  @ParameterizedTest
  @CsvSource({
    "leased.endpoints=127.0.0.1, must each be HOST:PORT",
    "leased.ttl=1ms, leased.ttl",
    "leased.retry-for=1h, leased.retry-for",
    "leased.fencing=maybe, leased.fencing",
    "leased.credential=two words, leased.credential with value '******'",
    "leased.tls.ca=missing.pem, leased.tls.ca",
    "leased.tls.cert=missing.pem, leased.tls.key",
    "leased.tls.enabled=false;leased.tls.ca=ca.pem, leased.tls.enabled",
    "leased.tls.ca-file=ca.pem, [leased.tls.ca-file] were left unbound"
  })
  void aBadSettingIsNamed(String properties, String message) {
    DevService.application()
        .withPropertyValues(properties.split(";"))
        .run(context -> assertThat(context).getFailure().hasStackTraceContaining(message));
  }

  @Test
  void healthAndMetricsAreOptional() {
    DevService.application()
        .withPropertyValues("leased.mongo.unfenced-beans=reports")
        .withClassLoader(
            new FilteredClassLoader("org.springframework.boot.health", "io.micrometer.core"))
        .run(
            context ->
                assertThat(context)
                    .hasSingleBean(LeasedClient.class)
                    .doesNotHaveBean("leasedHealthIndicator")
                    .doesNotHaveBean("leasedMetrics"));
  }

  @Test
  void thePropertiesAreDescribed() throws IOException {
    assertThat(Path.of("target/classes/META-INF/spring-configuration-metadata.json"))
        .content()
        .contains("leased.endpoints", "leased.fencing", "leased.tls.ca", "waits for a dead holder");
  }

  @Test
  void aSecuredServiceAdmitsACredentialOrACertificateAndItsEndShowsInHealth() throws Exception {
    ApplicationContextRunner application =
        DevService.application()
            .withPropertyValues(
                "leased.endpoints=" + serveSecurely("secret"),
                "leased.tls.ca=" + directory.resolve("cert.pem"));

    application
        .withPropertyValues("leased.credential=wrong")
        .run(
            context ->
                assertThatThrownBy(() -> principal(context))
                    .isInstanceOfSatisfying(
                        LeasedException.class,
                        refusal ->
                            assertThat(refusal.reason())
                                .isEqualTo(ErrorReason.ERROR_REASON_UNAUTHENTICATED)));
    application
        .withPropertyValues("leased.credential=secret")
        .run(context -> assertThat(principal(context)).isEqualTo("bearer"));
    application
        .withPropertyValues(
            "leased.tls.cert=" + directory.resolve("cert.pem"),
            "leased.tls.key=" + directory.resolve("key.pem"))
        .run(
            context -> {
              assertThat(principal(context)).isEqualTo("certified");
              HealthIndicator indicator = context.getBean(HealthIndicator.class);
              await()
                  .atMost(DevService.PATIENCE)
                  .until(() -> indicator.health().getStatus().equals(Status.UP));
              stopService();
              assertThat(indicator.health().getStatus()).isEqualTo(Status.DOWN);
            });
  }

  /** Whom the service takes the application for. */
  private static String principal(ApplicationContext context) throws InterruptedException {
    LeasedClient client = context.getBean(LeasedClient.class);
    Lease lease = client.acquire("secured", LeaseOptions.defaults());
    lease.close();
    return client.get("secured").getPrevious().getPrincipal();
  }

  /** One certificate is the authority, the server's and the client's. Returns the endpoint. */
  private String serveSecurely(String credential) throws Exception {
    Process openssl =
        start(
            "openssl",
            "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=worker"
                + " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem");
    assertThat(openssl.waitFor()).isZero();
    byte[] hash = MessageDigest.getInstance("SHA-256").digest(credential.getBytes(UTF_8));
    Files.writeString(directory.resolve("uri"), DevService.mongoUri());
    Files.writeString(
        directory.resolve("auth.yaml"),
        """
        principals:
          - name: bearer
            credentials: ["sha256:%s"]
            allow: [{leases: [secured], permissions: [read, hold]}]
          - name: certified
            certificates: ["cn:worker"]
            allow: [{leases: [secured], permissions: [read, hold]}]
        """
            .formatted(HexFormat.of().formatHex(hash)));
    service =
        start(
            Path.of("build", "leased").toAbsolutePath().toString(),
            "serve --mongo-uri-file=uri --listen=127.0.0.1:0 --http-listen=127.0.0.1:0"
                + " --tls-cert=cert.pem --tls-key=key.pem --tls-client-ca=cert.pem"
                + " --auth-file=auth.yaml --database="
                + DevService.uniqueName("leased"));
    Matcher address = Pattern.compile("serving.*?\\baddress\\W+(127\\.0\\.0\\.1:\\d+)\\D").matcher("");
    await()
        .atMost(DevService.PATIENCE)
        .untilAsserted(
            () -> {
              String log = Files.readString(directory.resolve("log"));
              assertThat(address.reset(log).find()).as(log).isTrue();
            });
    return address.group(1);
  }

  private Process start(String program, String arguments) throws IOException {
    ProcessBuilder builder = new ProcessBuilder(arguments.split(" "));
    builder.command().add(0, program);
    return builder
        .directory(directory.toFile())
        .redirectErrorStream(true)
        .redirectOutput(directory.resolve("log").toFile())
        .start();
  }
}
