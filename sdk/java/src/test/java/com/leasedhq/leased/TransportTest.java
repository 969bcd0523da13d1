package com.leasedhq.leased;

import static java.util.stream.Collectors.joining;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class TransportTest {
  @Test
  void eachNamePrefersTheSameInstanceAsInTheGoClient() {
    var instances =
        Stream.of("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
            .map(to -> new Instance(to, InsecureChannelCredentials.create(), new Metadata()));
    Transport transport = new Transport(instances.toList(), Time.SECOND);
    String ports =
        Stream.of("a", "b", "shards/1", "shards/2", "shards/3", "naïve")
            .map(name -> transport.pick(name).address.split(":")[1])
            .collect(joining());
    transport.close();
    assertEquals("333332", ports);
  }
}
