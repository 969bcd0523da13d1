package com.leasedhq.leased.spring;

import com.mongodb.MongoClientSettings;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoCluster;
import com.mongodb.client.MongoCollection;
import com.mongodb.client.MongoDatabase;
import com.mongodb.client.internal.MongoClientImpl;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Replaces each MongoClient bean with a {@link RoutedHandle}, which fences all that is built on it.
 * It refuses a database or collection bean that comes from any other client.
 */
final class DriverBeans implements FencingProcessor {
  static final String HIDDEN_CLIENT =
      "it is not built on a fenced MongoClient bean. Declare its client as a bean";

  private final MongoFencingProperties properties;
  private final LeasedProperties.Tls tls;
  private final UnfencedWrites unfenced;
  private final Set<MongoCluster> leftUnfenced = ConcurrentHashMap.newKeySet();

  DriverBeans(
      MongoFencingProperties properties, LeasedProperties.Tls tls, UnfencedWrites unfenced) {
    this.properties = properties;
    this.tls = tls;
    this.unfenced = unfenced;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    boolean handle =
        bean instanceof MongoCluster
            || bean instanceof MongoDatabase
            || bean instanceof MongoCollection;
    if (!handle || RoutedHandle.isRouted(bean)) {
      return bean;
    }
    if (properties.leavesUnfenced(name)) {
      if (bean instanceof MongoCluster cluster) {
        leaveUnfenced(cluster);
      }
      return bean;
    }
    if (bean instanceof MongoClient client) {
      return route(client, name);
    }
    throw MongoFencingProperties.refusal(name, HIDDEN_CLIENT);
  }

  void leaveUnfenced(MongoCluster client) {
    leftUnfenced.add(client);
  }

  /** Whether the client is fenced, or the application has said that it need not be. */
  boolean accountsFor(MongoCluster client) {
    return RoutedHandle.isRouted(client) || leftUnfenced.contains(client);
  }

  MongoClient route(MongoCluster client, String name) {
    // No interface of the driver gives a client's settings, and a guess could change stored data.
    if (!(client instanceof MongoClientImpl own)) {
      throw MongoFencingProperties.refusal(name, "its client is not from MongoClients.create");
    }
    MongoClientSettings settings = own.getSettings();
    if (settings.getAutoEncryptionSettings() != null) {
      throw MongoFencingProperties.refusal(name, "it uses automatic encryption");
    }
    TenureClients tenures = new TenureClients(new GatewaySettings(settings, tls));
    return RoutedHandle.client(
        new RoutedHandle.Routes(own, tenures, new SameDeployment(name, own), unfenced));
  }
}
