package com.leasedhq.leased;

import com.google.protobuf.ByteString;
import com.leasedhq.leased.v1.Delete;
import com.leasedhq.leased.v1.Document;
import com.leasedhq.leased.v1.Insert;
import com.leasedhq.leased.v1.Replace;
import com.leasedhq.leased.v1.Update;
import java.util.List;
import org.bson.BsonBinaryWriter;
import org.bson.BsonDocument;
import org.bson.codecs.BsonDocumentCodec;
import org.bson.codecs.EncoderContext;
import org.bson.codecs.configuration.CodecRegistry;
import org.bson.conversions.Bson;
import org.bson.io.BasicOutputBuffer;

/**
 * Makes operations on one collection, for {@link Lease#write}. It does no I/O. A document is any
 * {@link Bson}: an {@link org.bson.Document}, or what the driver's Filters and Updates build.
 *
 * @param database the database's name
 * @param name the collection's name
 */
public record FencedCollection(String database, String name) {
  /** Refuses an empty name. */
  public FencedCollection {
    Fields.required("database", database);
    Fields.required("collection", name);
  }

  /** Adds a document. One without an _id gets an ObjectId. */
  public Operation insert(Bson document) {
    return new Operation(
        codecs ->
            here()
                .setInsert(Insert.newBuilder().setDocument(encode("document", document, codecs))));
  }

  /** Changes the first match with update operators. */
  public Operation update(Bson filter, Bson update) {
    return withOperators(filter, update, false);
  }

  /** Changes the first match with aggregation stages. */
  public Operation update(Bson filter, List<? extends Bson> pipeline) {
    return withPipeline(filter, pipeline, false);
  }

  /** Changes every match with update operators. */
  public Operation updateMany(Bson filter, Bson update) {
    return withOperators(filter, update, true);
  }

  /** Changes every match with aggregation stages. */
  public Operation updateMany(Bson filter, List<? extends Bson> pipeline) {
    return withPipeline(filter, pipeline, true);
  }

  /** Swaps the first match for another document. */
  public Operation replace(Bson filter, Bson replacement) {
    return new Operation(
        codecs ->
            here()
                .setReplace(
                    Replace.newBuilder()
                        .setFilter(encode("filter", filter, codecs))
                        .setReplacement(encode("replacement", replacement, codecs))));
  }

  /** Removes the first match. */
  public Operation delete(Bson filter) {
    return removal(filter, false);
  }

  /** Removes every match. */
  public Operation deleteMany(Bson filter) {
    return removal(filter, true);
  }

  private Operation withOperators(Bson filter, Bson operators, boolean many) {
    return new Operation(
        codecs -> {
          Update.Builder update = matching(filter, many, codecs);
          return here().setUpdate(update.setUpdate(encode("update", operators, codecs)));
        });
  }

  private Operation withPipeline(Bson filter, List<? extends Bson> pipeline, boolean many) {
    return new Operation(
        codecs -> {
          Update.Builder update = matching(filter, many, codecs);
          for (Bson stage : Fields.required("pipeline", pipeline)) {
            update.addPipeline(encode("pipeline", stage, codecs));
          }
          return here().setUpdate(update);
        });
  }

  private Operation removal(Bson filter, boolean many) {
    return new Operation(
        codecs ->
            here()
                .setDelete(
                    Delete.newBuilder().setFilter(encode("filter", filter, codecs)).setMany(many)));
  }

  private com.leasedhq.leased.v1.Operation.Builder here() {
    return com.leasedhq.leased.v1.Operation.newBuilder().setDatabase(database).setCollection(name);
  }

  private static Update.Builder matching(Bson filter, boolean many, CodecRegistry codecs) {
    return Update.newBuilder().setFilter(encode("filter", filter, codecs)).setMany(many);
  }

  private static Document encode(String field, Bson document, CodecRegistry codecs) {
    Fields.required(field, document);
    BasicOutputBuffer buffer = new BasicOutputBuffer();
    try (BsonBinaryWriter writer = new BsonBinaryWriter(buffer)) {
      BsonDocument tree = document.toBsonDocument(BsonDocument.class, codecs);
      new BsonDocumentCodec().encode(writer, tree, EncoderContext.builder().build());
    } catch (RuntimeException unfit) {
      throw new InvalidFieldException(
          field, "cannot be encoded as BSON: " + unfit.getMessage(), unfit);
    }
    return Document.newBuilder().setBson(ByteString.copyFrom(buffer.toByteArray())).build();
  }
}
