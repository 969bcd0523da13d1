package com.leasedhq.leased.conformance;

import static com.mongodb.client.model.Filters.eq;
import static com.mongodb.client.model.Updates.inc;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.mongodb.ConnectionString;
import com.mongodb.ErrorCategory;
import com.mongodb.MongoCommandException;
import com.mongodb.MongoWriteException;
import com.mongodb.client.ClientSession;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoCollection;
import com.mongodb.client.model.FindOneAndUpdateOptions;
import com.mongodb.client.model.ReturnDocument;
import com.mongodb.client.model.UpdateOptions;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;
import java.util.function.Supplier;
import org.bson.Document;

/** An ordinary program of the Java driver, which knows nothing of leases. drivers_test.go runs it. */
public final class DriverJob {
  private final MongoClient client;
  private final MongoCollection<Document> accounts;
  private final MongoCollection<Document> ledger;

  private DriverJob(MongoClient client, String database) {
    this.client = client;
    accounts = client.getDatabase(database).getCollection("accounts");
    ledger = client.getDatabase(database).getCollection("ledger");
  }

  /** Does a round of work for each line of stdin. */
  public static void main(String[] arguments) throws IOException {
    ConnectionString uri = new ConnectionString(System.getenv("MONGODB_URI"));
    try (MongoClient client = MongoClients.create(uri)) {
      DriverJob job = new DriverJob(client, uri.getDatabase());
      List<Supplier<Object>> steps = List.of(job::withdraw, job::restock, job::record, job::reopen);
      BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      while (input.readLine() != null) {
        System.out.println(String.join(" ", steps.stream().map(DriverJob::attempt).toList()));
      }
    }
  }

  private static String attempt(Supplier<Object> step) {
    try {
      return step.get().toString();
    } catch (MongoCommandException failure) {
      return failure.getErrorCodeName();
    }
  }

  private Object withdraw() {
    var options = new FindOneAndUpdateOptions().returnDocument(ReturnDocument.AFTER);
    return accounts.findOneAndUpdate(eq(1), inc("balance", -10), options).get("balance");
  }

  private Object restock() {
    var options = new UpdateOptions().arrayFilters(List.of(eq("item.sku", "b")));
    return accounts.updateOne(eq(1), inc("items.$[item].count", 5), options).getModifiedCount();
  }

  private Object record() {
    try (ClientSession session = client.startSession()) {
      return session.withTransaction(
          () -> {
            Object balance = accounts.find(session, eq(1)).first().get("balance");
            ledger.insertOne(session, new Document("balance", balance));
            return balance;
          });
    }
  }

  private Object reopen() {
    try {
      return accounts.insertOne(new Document("_id", 1));
    } catch (MongoWriteException failure) {
      return failure.getError().getCategory() == ErrorCategory.DUPLICATE_KEY ? "duplicate" : failure;
    }
  }
}
