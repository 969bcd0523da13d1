package com.leasedhq.leased.spring;

import static org.awaitility.Awaitility.await;

import com.leasedhq.leased.LeasedClient;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.util.FileSystemUtils;

/** One real "leased dev" for all the tests of this JVM. "make programs" builds it. */
final class DevService {
  /** Long enough for a loaded machine. No test waits this long unless it fails. */
  static final Duration PATIENCE = Duration.ofSeconds(90);

  private static final Path PROGRAMS = Path.of("build").toAbsolutePath();
  private static final String WELCOME = start();

  private DevService() {}

  static String endpoint() {
    return announced("gRPC");
  }

  /** The service's own MongoDB, with no fence. */
  static String mongoUri() {
    return announced("MongoDB");
  }

  /** A client that the caller closes. */
  static LeasedClient client() {
    return LeasedClient.builder(endpoint()).build();
  }

  /** An application with the client's auto-configuration and the others given. */
  static ApplicationContextRunner application(Class<?>... autoConfigurations) {
    return new ApplicationContextRunner()
        .withConfiguration(AutoConfigurations.of(LeasedAutoConfiguration.class))
        .withConfiguration(AutoConfigurations.of(autoConfigurations))
        .withPropertyValues("leased.endpoints=" + endpoint());
  }

  /** A name for a lease or a database that no other test uses. */
  static String uniqueName(String prefix) {
    return prefix + "-" + UUID.randomUUID().toString().substring(0, 8);
  }

  /** Runs leasectl, which must succeed, and returns what it printed. */
  static String leasectl(String... arguments) throws IOException, InterruptedException {
    List<String> command = new ArrayList<>();
    command.add(PROGRAMS.resolve("leasectl").toString());
    command.addAll(List.of("--endpoints", endpoint()));
    command.addAll(List.of(arguments));
    Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    if (process.waitFor() != 0) {
      throw new AssertionError(command + " failed: " + output);
    }
    return output;
  }

  private static String announced(String label) {
    Matcher line = Pattern.compile("(?m)^  " + label + " +(\\S+)$").matcher(WELCOME);
    if (!line.find()) {
      throw new AssertionError("leased dev did not announce " + label + ":\n" + WELCOME);
    }
    return line.group(1);
  }

  private static String start() {
    try {
      Path directory = Files.createTempDirectory("leased-spring");
      Path log = directory.resolve("log");
      Process process =
          new ProcessBuilder(
                  PROGRAMS.resolve("leased").toString(),
                  "dev",
                  "--data-dir=" + directory.resolve("data"),
                  "--listen=127.0.0.1:0",
                  "--http-listen=127.0.0.1:0")
              .redirectErrorStream(true)
              .redirectOutput(log.toFile())
              .start();
      Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(process, directory)));
      // The first start may have to install MongoDB. Another thread could not run the condition
      // until this class is initialised.
      await()
          .pollInSameThread()
          .atMost(Duration.ofMinutes(10))
          .until(() -> !process.isAlive() || Files.readString(log).contains("Try this"));
      return Files.readString(log);
    } catch (IOException failure) {
      throw new UncheckedIOException("cannot start leased dev: run 'make programs'", failure);
    }
  }

  private static void stop(Process process, Path directory) {
    process.destroy();
    process.onExit().join();
    FileSystemUtils.deleteRecursively(directory.toFile());
  }
}
