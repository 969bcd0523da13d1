package com.leasedhq.leased;

import java.util.Optional;
import org.bson.BsonValue;
import org.bson.RawBsonDocument;

/**
 * Counts the documents that one operation touched.
 *
 * @param matched the documents that the filter matched
 * @param modified the documents that changed
 * @param inserted 1 for an insert, and for an upsert that inserted
 * @param deleted the documents that were removed
 * @param id the _id of the inserted document
 */
public record OperationResult(
    long matched, long modified, long inserted, long deleted, Optional<BsonValue> id) {

  static OperationResult decode(com.leasedhq.leased.v1.OperationResult result) {
    Optional<BsonValue> id =
        result.getId().hasBson()
            ? Optional.of(new RawBsonDocument(result.getId().getBson().toByteArray()).get("_id"))
            : Optional.empty();
    return new OperationResult(
        result.getMatched(), result.getModified(), result.getInserted(), result.getDeleted(), id);
  }
}
