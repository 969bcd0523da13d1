package com.leasedhq.leased;

import io.grpc.ChannelCredentials;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.bson.UuidRepresentation;
import org.bson.codecs.configuration.CodecRegistries;
import org.bson.codecs.configuration.CodecRegistry;
import org.bson.conversions.Bson;

/** Sets up a {@link LeasedClient}. */
public final class ClientBuilder {
  private static final Pattern ENDPOINT =
      Pattern.compile("([\\w.-]+|\\[[\\p{XDigit}:.]+]):([1-9]\\d{0,4})");
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final List<String> endpoints;
  private TlsChannelCredentials.Builder tls;
  private String credential;
  private Duration retryFor = Duration.ofSeconds(30);
  private CodecRegistry codecs =
      CodecRegistries.withUuidRepresentation(
          Bson.DEFAULT_CODEC_REGISTRY, UuidRepresentation.STANDARD);

  ClientBuilder(List<String> endpoints) {
    if (endpoints == null || endpoints.isEmpty()) {
      throw new InvalidFieldException("endpoints", "must hold at least one HOST:PORT");
    }
    for (String endpoint : endpoints) {
      Matcher parts = ENDPOINT.matcher(String.valueOf(endpoint));
      if (!parts.matches() || Integer.parseInt(parts.group(2)) > 65_535) {
        throw new InvalidFieldException(
            "endpoints", "must each be HOST:PORT, not \"" + endpoint + "\"");
      }
    }
    this.endpoints = List.copyOf(endpoints);
  }

  /** Turns TLS on, trusting the JVM's own authorities. */
  public ClientBuilder tls() {
    if (tls == null) {
      tls = TlsChannelCredentials.newBuilder();
    }
    return this;
  }

  /** Turns TLS on, trusting the authorities in a PEM file. */
  public ClientBuilder tlsCa(Path authorities) {
    try {
      tls().tls.trustManager(Fields.required("tls_ca", authorities).toFile());
    } catch (IOException unreadable) {
      throw new InvalidFieldException("tls_ca", "cannot be read: " + unreadable.getMessage());
    }
    return this;
  }

  /** Turns mutual TLS on. Both files are PEM, and the key is unencrypted PKCS #8. */
  public ClientBuilder tlsCertificate(Path chain, Path key) {
    Fields.required("tls_cert", chain);
    Fields.required("tls_key", key);
    try {
      tls().tls.keyManager(chain.toFile(), key.toFile());
    } catch (IOException unreadable) {
      throw new InvalidFieldException("tls_cert", "cannot be read: " + unreadable.getMessage());
    }
    return this;
  }

  /** Sets a bearer credential. Without TLS it is sent only to loopback addresses. */
  public ClientBuilder credential(String credential) {
    if (!Fields.required("credential", credential).matches("[!-~]+")) {
      throw new InvalidFieldException(
          "credential", "must be printable ASCII with no spaces or line breaks");
    }
    this.credential = credential;
    return this;
  }

  /**
   * How long a call is retried while no instance answers: 30 s by default, which outlasts a MongoDB
   * election, and at most 5 minutes. It does not limit lead, renewals, watches or a wait.
   */
  public ClientBuilder retryFor(Duration duration) {
    Duration most = Duration.ofNanos(Transport.MAX_RETRY_FOR);
    retryFor = Fields.range("retry_for", duration, Duration.ofMillis(1), most);
    return this;
  }

  /** Replaces the codecs for documents: by default bson's own, with standard UUIDs. */
  public ClientBuilder codecRegistry(CodecRegistry codecs) {
    this.codecs = Fields.required("codecs", codecs);
    return this;
  }

  /** Makes the client. It connects when first used. */
  public LeasedClient build() {
    Metadata headers = new Metadata();
    if (credential != null) {
      for (String endpoint : endpoints) {
        if (tls == null && !Instance.isLoopback(endpoint)) {
          throw new InvalidFieldException("credential", "needs TLS to be sent to " + endpoint);
        }
      }
      headers.put(AUTHORIZATION, "Bearer " + credential);
    }
    ChannelCredentials security = tls == null ? InsecureChannelCredentials.create() : tls.build();
    List<Instance> instances = new ArrayList<>();
    try {
      for (String endpoint : endpoints) {
        instances.add(new Instance(endpoint, security, headers));
      }
    } catch (RuntimeException unfit) {
      instances.forEach(Instance::close);
      String field = tls == null ? "endpoints" : "tls";
      throw new InvalidFieldException(field, "cannot be used: " + unfit.getMessage(), unfit);
    }
    return new LeasedClient(new Transport(instances, retryFor.toNanos()), codecs);
  }
}
