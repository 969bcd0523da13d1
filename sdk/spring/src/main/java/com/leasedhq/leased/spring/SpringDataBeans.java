package com.leasedhq.leased.spring;

import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoDatabase;
import org.springframework.data.mongodb.MongoClusterCapable;
import org.springframework.data.mongodb.MongoDatabaseFactory;
import org.springframework.data.mongodb.core.MongoTemplate;
import org.springframework.data.mongodb.core.SimpleMongoClientDatabaseFactory;

/**
 * Finds factories and templates whose client is not a bean, which {@link DriverBeans} never sees.
 * A plain factory, such as that of AbstractMongoClientConfiguration, is made anew on a fenced
 * client. The rest are refused.
 */
final class SpringDataBeans implements FencingProcessor {
  private final MongoFencingProperties properties;
  private final DriverBeans driver;

  SpringDataBeans(MongoFencingProperties properties, DriverBeans driver) {
    this.properties = properties;
    this.driver = driver;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    MongoDatabaseFactory factory = factoryOf(bean);
    if (factory == null || isAccountedFor(factory)) {
      return bean;
    }
    if (properties.leavesUnfenced(name)) {
      if (factory instanceof MongoClusterCapable capable) {
        driver.leaveUnfenced(capable.getMongoCluster());
      }
      return bean;
    }
    if (bean.getClass() == SimpleMongoClientDatabaseFactory.class) {
      return rebuild((SimpleMongoClientDatabaseFactory) bean, name);
    }
    throw MongoFencingProperties.refusal(
        name, DriverBeans.HIDDEN_CLIENT + ", and use it in a SimpleMongoClientDatabaseFactory");
  }

  private static MongoDatabaseFactory factoryOf(Object bean) {
    if (bean instanceof MongoTemplate template) {
      return template.getMongoDatabaseFactory();
    }
    return bean instanceof MongoDatabaseFactory factory ? factory : null;
  }

  private boolean isAccountedFor(MongoDatabaseFactory factory) {
    return factory instanceof MongoClusterCapable capable
        && driver.accountsFor(capable.getMongoCluster());
  }

  /** Spring still destroys the original, which closes a client that it made. */
  private MongoDatabaseFactory rebuild(SimpleMongoClientDatabaseFactory original, String name) {
    MongoClient routed = driver.route(original.getMongoCluster(), name);
    MongoDatabase database = original.getMongoDatabase();
    var factory = new SimpleMongoClientDatabaseFactory(routed, database.getName());
    factory.setWriteConcern(database.getWriteConcern());
    factory.setExceptionTranslator(original.getExceptionTranslator());
    return factory;
  }
}
