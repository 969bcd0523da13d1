package com.leasedhq.leased.spring;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The properties under "leased".
 *
 * @param endpoints HOST:PORT of each instance of the service.
 * @param fencing Whether Spring Data MongoDB goes through the gateway while a lease is held.
 * @param ttl How long the service waits for a dead holder: 500ms to 24h.
 * @param holder Label of this process, for people. By default its host name and process id.
 * @param credential Bearer credential. Without TLS it is sent only to loopback addresses.
 * @param retryFor How long a call is retried while no instance answers: at most 5m.
 * @param tls How the connection is secured.
 */
@ConfigurationProperties("leased")
public record LeasedProperties(
    @DefaultValue List<String> endpoints,
    Fencing fencing,
    @DefaultValue("30s") Duration ttl,
    String holder,
    String credential,
    @DefaultValue("30s") Duration retryFor,
    @DefaultValue Tls tls) {

  /** Whether writes under a lease are fenced. */
  public enum Fencing {
    /** They go through the tenure's gateway URI, or fail. */
    REQUIRED,
    /** They use the application's own connection. */
    OFF
  }

  /**
   * TLS is on if any of these is set.
   *
   * @param enabled Whether to use TLS. Naming any file turns it on too.
   * @param ca PEM file of the authorities to trust. By default the JVM's own.
   * @param cert PEM file of this client's certificate chain, for mutual TLS.
   * @param key PEM file of this client's key, in unencrypted PKCS #8.
   */
  public record Tls(Boolean enabled, Path ca, Path cert, Path key) {}

  /** Leaves the credential out. */
  @Override
  public String toString() {
    return "LeasedProperties" + endpoints;
  }
}
