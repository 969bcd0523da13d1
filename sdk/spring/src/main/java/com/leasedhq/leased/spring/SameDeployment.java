package com.leasedhq.leased.spring;

import com.mongodb.MongoNamespace;
import com.mongodb.client.MongoClient;
import com.mongodb.client.model.Filters;
import java.util.Objects;
import org.bson.BsonDocument;
import org.bson.BsonValue;

/**
 * The gateway leads to the service's MongoDB. If the application's client leads to another, a job
 * would read and write the wrong data without any error. This compares the UUID that each side has
 * for a collection, until one collection has shown that they are the same deployment.
 *
 * <p>A collection that neither side has shows nothing, so the call that creates it is let through.
 */
final class SameDeployment {
  private final String bean;
  private final MongoClient own;
  private volatile boolean shown;

  SameDeployment(String bean, MongoClient own) {
    this.bean = bean;
    this.own = own;
  }

  void require(MongoClient fenced, MongoNamespace collection) {
    // The second look is for a collection that was created between the two reads of the first.
    if (shown || agree(fenced, collection) || agree(fenced, collection)) {
      return;
    }
    throw new IllegalStateException(
        "the gateway does not show the same "
            + collection
            + " as the bean '"
            + bean
            + "'. Either the service's --allow-read and --allow-write do not cover it, or the bean"
            + " connects to another MongoDB than the service does, which cannot be fenced: then"
            + " name it in leased.mongo.unfenced-beans");
  }

  private boolean agree(MongoClient fenced, MongoNamespace collection) {
    BsonValue theirs = uuid(fenced, collection);
    BsonValue ours = uuid(own, collection);
    if (ours != null && ours.equals(theirs)) {
      shown = true;
    }
    return Objects.equals(ours, theirs);
  }

  /** Null for a view, or if there is no such collection. */
  private static BsonValue uuid(MongoClient client, MongoNamespace collection) {
    BsonDocument listed =
        client
            .getDatabase(collection.getDatabaseName())
            .listCollections(BsonDocument.class)
            .filter(Filters.eq("name", collection.getCollectionName()))
            .first();
    return listed == null ? null : listed.getDocument("info", new BsonDocument()).get("uuid");
  }
}
