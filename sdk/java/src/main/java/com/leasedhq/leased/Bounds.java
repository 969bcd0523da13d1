package com.leasedhq.leased;

import com.leasedhq.leased.v1.AcquireBoundedRequest;
import com.leasedhq.leased.v1.AcquireRequest;
import com.leasedhq.leased.v1.ExtendRequest;
import com.leasedhq.leased.v1.TenureID;
import java.time.Duration;

/** The limits of a tenure, in nanoseconds. Zero is no limit. */
record Bounds(long atLeast, long atMost) {
  static final Bounds NONE = new Bounds(0, 0);

  private static final Duration LONGEST = Duration.ofDays(366);

  Bounds withAtLeast(Duration length) {
    return new Bounds(Fields.range("at_least", length, Duration.ZERO, LONGEST).toNanos(), atMost);
  }

  Bounds withAtMost(Duration length) {
    Fields.range("at_most", length, Duration.ofMillis(500), LONGEST);
    return new Bounds(atLeast, length.toNanos());
  }

  boolean any() {
    return atLeast > 0 || atMost > 0;
  }

  /** The two may be set in either order, so they are compared last. */
  Bounds checked() {
    if (atMost > 0 && atLeast > atMost) {
      throw new InvalidFieldException("at_least", "must not be longer than at_most");
    }
    return this;
  }

  AcquireBoundedRequest acquire(AcquireRequest acquire) {
    var request = AcquireBoundedRequest.newBuilder().setAcquire(acquire);
    request.setAtLeast(Time.toProto(atLeast));
    if (atMost > 0) {
      request.setAtMost(Time.toProto(atMost));
    }
    return request.build();
  }

  ExtendRequest extend(TenureID tenure, int sequence) {
    return ExtendRequest.newBuilder()
        .setName(tenure.getName())
        .setGeneration(tenure.getGeneration())
        .setAtLeast(Time.toProto(atLeast))
        .setAtMost(Time.toProto(atMost))
        .setSequence(sequence)
        .build();
  }
}
