package com.leasedhq.leased;

import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.RuntimeVersion;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;

class ReadmeTest {
  /** The stubs refuse to load on a runtime that is older than their generator. */
  @Test
  void itNamesTheProtobufRuntimeThatTheStubsNeed() throws IOException {
    String version = RuntimeVersion.MAJOR + "." + RuntimeVersion.MINOR + "." + RuntimeVersion.PATCH;
    String readme = Files.readString(Path.of("README.md"));
    assertTrue(readme.contains("`protobuf-java` " + version), version);
  }
}
