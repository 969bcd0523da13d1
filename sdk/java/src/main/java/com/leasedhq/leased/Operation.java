package com.leasedhq.leased;

import com.leasedhq.leased.v1.Operation.Builder;
import java.util.function.Function;
import org.bson.codecs.configuration.CodecRegistry;

/**
 * One write to one collection, made by a {@link FencedCollection}. Each method returns a changed
 * copy. Its documents are read when it is written.
 */
public final class Operation {
  private final Function<CodecRegistry, Builder> encoder;

  Operation(Function<CodecRegistry, Builder> encoder) {
    this.encoder = encoder;
  }

  /** Fails the whole write unless exactly this many documents match. Not for an insert. */
  public Operation expectMatched(long count) {
    if (count < 0) {
      throw new InvalidFieldException("expect_matched", "must be a count, not " + count);
    }
    return new Operation(encoder.andThen(operation -> operation.setExpectMatched(count)));
  }

  /** Inserts a document if none matches. Only for an update or a replace. */
  public Operation upsert() {
    return new Operation(encoder.andThen(Operation::withUpsert));
  }

  Builder encode(CodecRegistry codecs) {
    return encoder.apply(codecs);
  }

  private static Builder withUpsert(Builder operation) {
    switch (operation.getKindCase()) {
      case UPDATE -> operation.getUpdateBuilder().setUpsert(true);
      case REPLACE -> operation.getReplaceBuilder().setUpsert(true);
      default -> throw new InvalidFieldException("upsert", "is only for an update or a replace");
    }
    return operation;
  }
}
