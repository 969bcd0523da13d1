package com.leasedhq.leased.spring;

import com.leasedhq.leased.ClientBuilder;
import com.leasedhq.leased.InvalidFieldException;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.handler.NoUnboundElementsBindHandler;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.boot.context.properties.source.UnboundElementsSourceFilter;
import org.springframework.core.env.Environment;

/** Turns the properties into the client's terms, and the client's refusals into properties' names. */
final class ClientSettings {
  private ClientSettings() {}

  /** A misspelt property would leave its default in force. Environment variables are exempt. */
  static void refuseUnknown(Environment environment) {
    Binder binder = Binder.get(environment);
    // The handler remembers what the first binding used.
    BindHandler strict =
        new NoUnboundElementsBindHandler(BindHandler.DEFAULT, new UnboundElementsSourceFilter());
    binder.bind("leased.mongo", Bindable.of(MongoFencingProperties.class), strict);
    binder.bind("leased", Bindable.of(LeasedProperties.class), strict);
  }

  /** What every lease of the application starts from: leased.ttl and leased.holder. */
  static LeaseOptions options(LeasedProperties properties) {
    try {
      LeaseOptions options = LeaseOptions.defaults().ttl(properties.ttl());
      return properties.holder() == null ? options : options.holder(properties.holder());
    } catch (InvalidFieldException invalid) {
      throw refusal(properties, invalid);
    }
  }

  static LeasedClient client(LeasedProperties properties) {
    try {
      ClientBuilder builder = LeasedClient.builder(properties.endpoints());
      builder.retryFor(properties.retryFor());
      secure(builder, properties.tls());
      if (properties.credential() != null) {
        // A secret that is mounted as a file usually ends with a line break.
        builder.credential(properties.credential().strip());
      }
      return builder.build();
    } catch (InvalidFieldException invalid) {
      throw refusal(properties, invalid);
    }
  }

  private static void secure(ClientBuilder builder, LeasedProperties.Tls tls) {
    boolean mutual = tls.cert() != null || tls.key() != null;
    if (Boolean.FALSE.equals(tls.enabled()) && (mutual || tls.ca() != null)) {
      throw new InvalidConfigurationPropertyValueException(
          "leased.tls.enabled", false, "it cannot be false while leased.tls names a file");
    }
    if (Boolean.TRUE.equals(tls.enabled())) {
      builder.tls();
    }
    if (tls.ca() != null) {
      builder.tlsCa(tls.ca());
    }
    if (mutual) {
      builder.tlsCertificate(tls.cert(), tls.key());
    }
  }

  private static RuntimeException refusal(
      LeasedProperties properties, InvalidFieldException invalid) {
    Object value =
        switch (invalid.field()) {
          case "endpoints" -> String.join(",", properties.endpoints());
          case "ttl" -> properties.ttl();
          case "holder" -> properties.holder();
          case "retry_for" -> properties.retryFor();
          case "tls_ca" -> properties.tls().ca();
          case "tls_cert" -> properties.tls().cert();
          case "tls_key" -> properties.tls().key();
          case "tls" -> properties.tls();
          default -> "******";
        };
    String name = "leased." + invalid.field().replace("tls_", "tls.").replace('_', '-');
    return new InvalidConfigurationPropertyValueException(name, value, invalid.getMessage());
  }
}
