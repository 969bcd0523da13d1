package com.leasedhq.leased.spring;

import static com.leasedhq.leased.spring.Held.assertStale;
import static org.assertj.core.api.Assertions.assertThat;

import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoDatabase;
import java.util.List;
import java.util.Map;
import org.bson.Document;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.data.mongodb.MongoDatabaseFactory;
import org.springframework.data.mongodb.config.AbstractMongoClientConfiguration;
import org.springframework.data.mongodb.core.MongoTemplate;
import org.springframework.data.mongodb.core.SimpleMongoClientDatabaseFactory;

/** Beans that an application declares itself are fenced, or else it does not start. */
class MongoBeansTest {
  private static final String DATABASE = DevService.uniqueName("beans");

  /** The space is one that a properties file would keep. */
  private final ApplicationContextRunner application =
      DevService.application(MongoFencingAutoConfiguration.class)
          .withInitializer(
              context ->
                  context
                      .getEnvironment()
                      .getPropertySources()
                      .addLast(
                          new MapPropertySource(
                              "file", Map.of("leased.fencing", "required "))));

  /** Its client is not a bean. */
  @Configuration
  static class Classic extends AbstractMongoClientConfiguration {
    @Override
    protected String getDatabaseName() {
      return DATABASE;
    }

    @Override
    public MongoClient mongoClient() {
      return connect();
    }
  }

  @Test
  void severalFactoriesAreAllFenced() {
    application
        .withUserConfiguration(Classic.class)
        .withBean("second", MongoClient.class, MongoBeansTest::connect)
        .run(
            context -> {
              MongoTemplate first = context.getBean(MongoTemplate.class);
              var second = new MongoTemplate(context.getBean(MongoClient.class), DATABASE + "2");
              try (Held held = Held.in(context)) {
                first.insert(new Document(), "entries");
                second.insert(new Document(), "entries");
                held.revoke();
                assertStale(() -> first.insert(new Document(), "entries"));
                assertStale(() -> second.insert(new Document(), "entries"));
              }
              assertThat(first.getDb().getName()).isEqualTo(DATABASE);
              assertThat(first.getCollection("entries").countDocuments()).isEqualTo(1);
              assertThat(second.getCollection("entries").countDocuments()).isEqualTo(1);
            });
  }

  @Test
  void whatCannotBeFencedIsRefusedUnlessItIsNamed() {
    try (MongoClient hidden = connect()) {
      assertRefused(MongoTemplate.class, new MongoTemplate(hidden, DATABASE), "as a bean");
      assertRefused(MongoDatabase.class, hidden.getDatabase(DATABASE), "as a bean");
      var subclass = new SimpleMongoClientDatabaseFactory(hidden, DATABASE) {};
      assertRefused(MongoDatabaseFactory.class, subclass, "as a bean");
    }
    var reactive = com.mongodb.reactivestreams.client.MongoClients.create(DevService.mongoUri());
    assertRefused(com.mongodb.reactivestreams.client.MongoClient.class, reactive, "reactive");
  }

  @Test
  void aClientThatSpringDoesNotPostProcessIsRefused() {
    try (MongoClient client = connect();
        var parent = new GenericApplicationContext()) {
      parent.registerBean("early", MongoClient.class, () -> client);
      parent.refresh();
      ApplicationContextRunner registered =
          application.withInitializer(
              context -> context.getBeanFactory().registerSingleton("early", client));
      for (ApplicationContextRunner with : List.of(registered, application.withParent(parent))) {
        with.run(
            context ->
                assertThat(context).getFailure().hasMessageContaining("'early' cannot be fenced"));
        with.withPropertyValues("leased.mongo.unfenced-beans=early")
            .run(context -> assertThat(context).hasNotFailed());
      }
    }
  }

  /** It is made before the starter's beans, and so destroyed after them. */
  record Journal(MongoClient client) implements DisposableBean {
    @Override
    public void destroy() {
      client.getDatabase(DATABASE).getCollection("journal").insertOne(new Document());
    }
  }

  @Test
  void aBeanMayWriteAsItIsDestroyed() {
    application
        .withBean(MongoClient.class, MongoBeansTest::connect)
        .withBean(Journal.class)
        .run(context -> assertThat(context).hasNotFailed());
    try (MongoClient client = connect()) {
      assertThat(client.getDatabase(DATABASE).getCollection("journal").countDocuments()).isOne();
    }
  }

  private <T> void assertRefused(Class<T> type, T bean, String cause) {
    ApplicationContextRunner with = application.withBean("reports", type, () -> bean);
    with.run(
        context ->
            assertThat(context)
                .getFailure()
                .hasMessageContainingAll("'reports' cannot be fenced", cause));
    with.withPropertyValues("leased.mongo.unfenced-beans=rep*")
        .run(context -> assertThat(context.getBean("reports")).isSameAs(bean));
  }

  @Test
  void aClientIsLeftAloneIfItIsNamedOrFencingIsOff() {
    for (String property : new String[] {"leased.fencing=off", "leased.mongo.unfenced-beans=own"}) {
      application
          .withPropertyValues(property)
          .withBean("own", MongoClient.class, MongoBeansTest::connect)
          .run(
              context -> {
                MongoDatabase database = context.getBean(MongoClient.class).getDatabase(DATABASE);
                try (Held held = Held.in(context)) {
                  held.revoke();
                  var result = database.getCollection("unfenced").insertOne(new Document());
                  assertThat(result.wasAcknowledged()).isTrue();
                }
              });
    }
  }

  @Test
  void anApplicationWithoutTheDriverStarts() {
    application
        .withClassLoader(new FilteredClassLoader("com.mongodb", "org.springframework.data"))
        .run(context -> assertThat(context).hasBean("leasedNothingToFence"));
  }

  private static MongoClient connect() {
    return MongoClients.create(DevService.mongoUri());
  }
}
