package com.leasedhq.leased.spring;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.mongodb.ConnectionString;
import com.mongodb.MongoClientSettings;
import com.mongodb.connection.SocketSettings;
import java.nio.file.Path;
import javax.net.ssl.SSLContext;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.boot.ssl.pem.PemSslStoreBundle;
import org.springframework.boot.ssl.pem.PemSslStoreDetails;

/**
 * The settings of a tenure's client. What bears on data and timeouts is the application's. The
 * hosts and the login are the URI's, and the trust is that of leased.tls.
 *
 * <p>Listeners are left out. Micrometer's tag their meters with the client's id, so each tenure
 * would add meters for good.
 */
final class GatewaySettings {
  private final MongoClientSettings own;
  private final SSLContext trust;

  GatewaySettings(MongoClientSettings own, LeasedProperties.Tls tls) {
    this.own = own;
    this.trust = sslContext(tls);
  }

  MongoClientSettings forUri(String uri) {
    SocketSettings socket = own.getSocketSettings();
    long selection = own.getClusterSettings().getServerSelectionTimeout(MILLISECONDS);
    MongoClientSettings.Builder builder =
        MongoClientSettings.builder()
            .applyConnectionString(new ConnectionString(uri))
            .applyToSslSettings(ssl -> ssl.context(trust))
            .codecRegistry(own.getCodecRegistry())
            .uuidRepresentation(own.getUuidRepresentation())
            .readPreference(own.getReadPreference())
            .readConcern(own.getReadConcern())
            .writeConcern(own.getWriteConcern())
            .retryReads(own.getRetryReads())
            .retryWrites(own.getRetryWrites())
            .applicationName(own.getApplicationName())
            .applyToClusterSettings(to -> to.serverSelectionTimeout(selection, MILLISECONDS))
            .applyToSocketSettings(
                to ->
                    to.connectTimeout(socket.getConnectTimeout(MILLISECONDS), MILLISECONDS)
                        .readTimeout(socket.getReadTimeout(MILLISECONDS), MILLISECONDS));
    if (own.getServerApi() != null) {
      builder.serverApi(own.getServerApi());
    }
    if (own.getTimeout(MILLISECONDS) != null) {
      builder.timeout(own.getTimeout(MILLISECONDS), MILLISECONDS);
    }
    return builder.build();
  }

  /** With no files, it trusts the JVM's authorities. It is used only if the URI asks for TLS. */
  private static SSLContext sslContext(LeasedProperties.Tls tls) {
    var identity = new PemSslStoreDetails(null, location(tls.cert()), location(tls.key()));
    var authorities = new PemSslStoreDetails(null, location(tls.ca()), null);
    return SslBundle.of(new PemSslStoreBundle(identity, authorities)).createSslContext();
  }

  private static String location(Path file) {
    return file == null ? null : file.toUri().toString();
  }
}
