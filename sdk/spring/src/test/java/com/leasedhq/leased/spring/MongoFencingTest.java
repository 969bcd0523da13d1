package com.leasedhq.leased.spring;

import static com.leasedhq.leased.spring.Held.assertStale;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import com.leasedhq.leased.LeaseLostException;
import com.leasedhq.leased.spring.Bank.Account;
import com.leasedhq.leased.spring.Bank.Money;
import com.mongodb.MongoClientSettings;
import com.mongodb.client.ClientSession;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoCollection;
import java.io.ByteArrayInputStream;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.bson.BsonDocument;
import org.bson.BsonReader;
import org.bson.BsonWriter;
import org.bson.Document;
import org.bson.codecs.Codec;
import org.bson.codecs.DecoderContext;
import org.bson.codecs.EncoderContext;
import org.bson.codecs.configuration.CodecRegistries;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.function.Executable;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.data.mongodb.autoconfigure.DataMongoAutoConfiguration;
import org.springframework.boot.mongodb.autoconfigure.MongoAutoConfiguration;
import org.springframework.boot.mongodb.autoconfigure.MongoClientSettingsBuilderCustomizer;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.boot.test.util.TestPropertyValues;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.dao.OptimisticLockingFailureException;
import org.springframework.data.mongodb.core.BulkOperations.BulkMode;
import org.springframework.data.mongodb.core.MongoTemplate;
import org.springframework.data.mongodb.core.bulk.Bulk;
import org.springframework.data.mongodb.core.bulk.BulkWriteOptions;
import org.springframework.data.mongodb.core.query.Query;
import org.springframework.data.mongodb.gridfs.GridFsTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.annotation.Transactional;

/** One application, as Spring Boot configures it, with and without a lease. */
@SuppressWarnings("try") // A Held works through the thread, so a body need not name it.
class MongoFencingTest {
  private static AnnotationConfigApplicationContext context;
  private static MongoTemplate template;
  private static Bank.Accounts accounts;
  private static Bank.Teller teller;

  @ImportAutoConfiguration({
    LeasedAutoConfiguration.class,
    MongoFencingAutoConfiguration.class,
    ShedLockAutoConfiguration.class,
    MongoAutoConfiguration.class,
    DataMongoAutoConfiguration.class
  })
  @EnableSchedulerLock(defaultLockAtMostFor = "1h")
  static class Application {
    @Bean
    LockedTeller lockedTeller() {
      return new LockedTeller();
    }

    @Bean
    MongoClientSettingsBuilderCustomizer codecs() {
      return settings ->
          settings.codecRegistry(
              CodecRegistries.fromRegistries(
                  CodecRegistries.fromCodecs(new MoneyCodec()),
                  MongoClientSettings.getDefaultCodecRegistry()));
    }
  }

  static class LockedTeller {
    @SchedulerLock(name = "locked-teller")
    @Transactional
    public void atomically(Executable work) throws Throwable {
      work.execute();
    }
  }

  static class MoneyCodec implements Codec<Money> {
    @Override
    public void encode(BsonWriter writer, Money money, EncoderContext unused) {
      writer.writeInt64(money.cents());
    }

    @Override
    public Money decode(BsonReader reader, DecoderContext unused) {
      return new Money(reader.readInt64());
    }

    @Override
    public Class<Money> getEncoderClass() {
      return Money.class;
    }
  }

  @BeforeAll
  static void start() {
    context = new AnnotationConfigApplicationContext();
    TestPropertyValues.of(
            "leased.endpoints=" + DevService.endpoint(),
            "leased.fencing=required",
            "leased.ttl=1h",
            "spring.mongodb.uri=" + DevService.mongoUri(),
            "spring.mongodb.database=" + DevService.uniqueName("bank"),
            "spring.mongodb.representation.uuid=java-legacy")
        .applyTo(context);
    context.register(Bank.class, Application.class);
    context.refresh();
    template = context.getBean(MongoTemplate.class);
    accounts = context.getBean(Bank.Accounts.class);
    teller = context.getBean(Bank.Teller.class);
  }

  @AfterAll
  static void stop() {
    context.close();
  }

  @Test
  void everyWayToWriteIsFencedUnderALeaseAndNoneElsewhere() throws Exception {
    MongoCollection<Document> cached = template.getCollection("ways");
    MongoClient client = context.getBean(MongoClient.class);
    String database = template.getDb().getName();
    GridFsTemplate files = context.getBean(GridFsTemplate.class);
    List<Runnable> writes =
        List.of(
            () -> template.insert(new Document(), "ways"),
            () -> cached.insertOne(new Document()),
            () -> client.getDatabase(database).getCollection("ways").insertOne(new Document()),
            () -> template.executeCommand("{insert: 'ways', documents: [{}]}"),
            () -> template.bulkOps(BulkMode.ORDERED, "ways").insert(new Document()).execute(),
            () -> insertInTwoCollections("ways"),
            () -> teller.atomically(() -> template.insert(new Document(), "ways")),
            () -> accounts.save(new Account(DevService.uniqueName("way"))),
            () -> files.store(new ByteArrayInputStream(new byte[10]), "receipt"));
    long accountsBefore = accounts.count();

    writes.forEach(Runnable::run);
    try (Held held = Held.in(context)) {
      writes.forEach(Runnable::run);
      held.revoke();
      writes.forEach(write -> assertStale(write::run));
    }
    writes.forEach(Runnable::run);

    assertThat(cached.countDocuments()).isEqualTo(3 * 7);
    assertThat(accounts.count()).isEqualTo(accountsBefore + 3);
    assertThat(files.find(new Query())).hasSize(3);
  }

  /** It is a call on the client, not on a collection. */
  private static void insertInTwoCollections(String collection) {
    Bulk bulk =
        Bulk.builder()
            .inCollection(collection, first -> first.insert(new Document()))
            .inCollection(collection + "-too", second -> second.insert(new Document()))
            .build();
    template.bulkWrite(bulk, BulkWriteOptions.ordered());
  }

  @Test
  void versionsAuditingConvertersAndReferencesWork() throws Exception {
    Account outside;
    try (Held held = Held.in(context)) {
      Account account = new Account("mapped");
      account.balance = new Money(250);
      account.linked = List.of(accounts.save(new Account("linked")));
      accounts.save(account);

      Account copy = accounts.findById("mapped").orElseThrow();
      assertThat(copy.opened).isNotNull();
      assertThat(copy.balance).isEqualTo(new Money(250));
      assertThat(copy.linked.get(0).id).isEqualTo("linked");
      assertThat(accounts.save(copy).version).isEqualTo(1);
      assertThatThrownBy(() -> accounts.save(account))
          .isInstanceOf(OptimisticLockingFailureException.class);
      outside = accounts.findById("mapped").orElseThrow();
    }
    // The lazy reference is first followed after its tenure.
    assertThat(outside.linked.get(0).id).isEqualTo("linked");
    assertThat(template.findById("mapped", Document.class, "account"))
        .containsEntry("balance", "250c");
  }

  @Test
  void theApplicationsCodecsAndUuidsAreStoredAlike() throws Exception {
    MongoCollection<Document> stored = template.getCollection("stored");
    Document values = new Document("uuid", UUID.randomUUID()).append("money", new Money(7));
    stored.insertOne(new Document("values", values));
    try (Held held = Held.in(context)) {
      stored.insertOne(new Document("values", values));
    }
    assertThat(stored.distinct("values", BsonDocument.class))
        .singleElement()
        .satisfies(
            both -> {
              assertThat(both.getBinary("uuid").getType()).isEqualTo((byte) 3);
              assertThat(both.getInt64("money").getValue()).isEqualTo(7);
            });
  }

  @Test
  void aTransactionRollsBackWithAndWithoutALease() throws Exception {
    Runnable failing =
        () -> {
          accounts.save(new Account("undone"));
          template.insert(new Document(), "undone");
          insertInTwoCollections("undone");
          assertThat(accounts.existsById("undone")).isTrue();
          throw new ArithmeticException();
        };
    assertThatThrownBy(() -> teller.atomically(failing)).isInstanceOf(ArithmeticException.class);
    try (Held held = Held.in(context)) {
      assertThatThrownBy(() -> teller.atomically(failing)).isInstanceOf(ArithmeticException.class);
    }
    assertThat(accounts.existsById("undone")).isFalse();
    assertThat(template.count(new Query(), "undone")).isZero();
  }

  @Test
  void aTransactionThatIsOpenWhenTheTenureEndsDoesNotCommit() throws Exception {
    var transactions = context.getBean(PlatformTransactionManager.class);
    try (Held held = Held.in(context)) {
      TransactionStatus open = transactions.getTransaction(null);
      accounts.save(new Account("half"));
      held.revoke();
      assertStale(() -> transactions.commit(open));
    }
    assertThat(accounts.existsById("half")).isFalse();
  }

  @Test
  void aTransactionalMethodWithShedLocksAnnotationCommitsUnderItsLease() throws Throwable {
    LockedTeller locked = context.getBean(LockedTeller.class);
    locked.atomically(() -> accounts.save(new Account("locked")));
    Executable revoked =
        () -> {
          accounts.save(new Account("revoked"));
          DevService.leasectl("revoke", "locked-teller", "--reason", "a test");
        };
    assertStale(() -> locked.atomically(revoked));

    assertThat(accounts.existsById("locked")).isTrue();
    assertThat(accounts.existsById("revoked")).isFalse();
  }

  @Test
  void aTransactionCannotCrossIntoOrOutOfALease() throws Exception {
    var transactions = context.getBean(PlatformTransactionManager.class);
    TransactionStatus earlier = transactions.getTransaction(null);
    try (Held held = Held.in(context)) {
      assertThatThrownBy(() -> accounts.save(new Account("crossing")))
          .hasMessageContaining("move @Transactional");
    } finally {
      transactions.rollback(earlier);
    }

    TransactionStatus later;
    try (Held held = Held.in(context)) {
      later = transactions.getTransaction(null);
    }
    try {
      assertThatThrownBy(() -> accounts.save(new Account("crossing")))
          .hasMessageContaining("move @Transactional");
    } finally {
      transactions.rollback(later);
    }
    assertThat(accounts.existsById("crossing")).isFalse();
  }

  @Test
  void aTenureHasOneClientWhichEndsWithIt() throws Exception {
    try (Held held = Held.in(context)) {
      MongoClient tenures = clientInUse();
      assertThat(clientInUse()).isSameAs(tenures);
      held.lease().close();

      assertThatThrownBy(() -> accounts.save(new Account("late")))
          .isInstanceOf(LeaseLostException.class);
      await()
          .atMost(DevService.PATIENCE)
          .untilAsserted(
              () ->
                  assertThatThrownBy(() -> tenures.listDatabaseNames().first())
                      .hasMessageContaining("state should be: open"));
    }
    assertThat(accounts.existsById("late")).isFalse();
  }

  private static MongoClient clientInUse() {
    try (ClientSession session = context.getBean(MongoClient.class).startSession()) {
      return (MongoClient) session.getOriginator();
    }
  }

  @Test
  void nestedLeasesAllFence() throws Exception {
    try (Held outer = Held.in(context)) {
      try (Held inner = Held.in(context)) {
        template.insert(new Document(), "nested");
        inner.revoke();
        assertStale(() -> template.insert(new Document(), "nested"));
      }
      template.insert(new Document(), "nested");
      try (Held inner = Held.in(context)) {
        template.insert(new Document(), "nested");
        outer.revoke();
        assertStale(() -> template.insert(new Document(), "nested"));
      }
    }
    assertThat(template.count(new Query(), "nested")).isEqualTo(3);
  }

  @Test
  void aDecoratedTaskIsFencedOnAnotherThread() throws Exception {
    Runnable task;
    try (Held held = Held.in(context)) {
      task = new LeaseTaskDecorator().decorate(() -> template.insert(new Document(), "tasks"));
      CompletableFuture.runAsync(task).get();
      // A pool that is full may run a task on the thread that submits it.
      task.run();
      assertThat(CurrentLease.get()).contains(held.lease());
      held.revoke();
      assertStale(() -> CompletableFuture.runAsync(task).get());
    }
    assertThatThrownBy(task::run).isInstanceOf(LeaseLostException.class);
    assertThat(template.count(new Query(), "tasks")).isEqualTo(2);
  }

  @Test
  @ExtendWith(OutputCaptureExtension.class)
  void anotherThreadsWriteIsWarnedOfOnce(CapturedOutput output) throws Exception {
    Runnable write = () -> template.insert(new Document(), "pooled");
    write.run();
    try (Held held = Held.in(context);
        Run run = context.getBean(RunningWork.class).begin(held.lease())) {
      write.run();
      CompletableFuture.runAsync(() -> template.count(new Query(), "pooled")).get();
      assertThat(output.getAll()).doesNotContain("without a fence");

      CompletableFuture.runAsync(write).get();
      CompletableFuture.runAsync(write).get();
      assertThat(output.getAll())
          .containsOnlyOnce(".pooled without a fence")
          .contains(held.lease().name());
    }
  }
}
