package com.leasedhq.leased;

import static java.util.stream.Collectors.joining;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotSame;

import com.leasedhq.leased.v1.ErrorReason;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class TransportTest {
  private final Transport transport =
      new Transport(
          Stream.of("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
              .map(to -> new Instance(to, InsecureChannelCredentials.create(), new Metadata()))
              .toList(),
          Time.SECOND);

  @AfterEach
  void close() {
    transport.close();
  }

  @Test
  void eachNamePrefersTheSameInstanceAsInTheGoClient() {
    String ports =
        Stream.of("a", "b", "shards/1", "shards/2", "shards/3", "naïve")
            .map(name -> transport.pick(name).address.split(":")[1])
            .collect(joining());
    assertEquals("333332", ports);
  }

  @Test
  void anOverloadedInstanceIsNotAskedTwiceInARow() throws InterruptedException {
    Instance first = transport.pick("job");
    transport.backOff(
        first, new LeasedException(ErrorReason.ERROR_REASON_OVERLOADED, "busy", Map.of(), null), 1);
    assertNotSame(first, transport.pick("job"));
  }
}
