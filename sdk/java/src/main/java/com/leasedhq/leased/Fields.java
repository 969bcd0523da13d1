package com.leasedhq.leased;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;

/** The checks that spare a caller a round trip to learn of a mistake. */
final class Fields {
  private Fields() {}

  static <T> T required(String field, T value) {
    if (value == null || "".equals(value)) {
      throw new InvalidFieldException(field, "is required");
    }
    return value;
  }

  static String name(String name) {
    return label("name", required("name", name));
  }

  static String label(String field, String text) {
    if (text(field, text, 256).codePoints().anyMatch(Character::isISOControl)) {
      throw new InvalidFieldException(field, "must have no control characters");
    }
    return text;
  }

  static String value(String value) {
    return text("value", value, 4096);
  }

  static Duration range(String field, Duration duration, Duration least, Duration most) {
    if (required(field, duration).compareTo(least) < 0 || duration.compareTo(most) > 0) {
      throw new InvalidFieldException(
          field, "must be from " + least + " to " + most + ", not " + duration);
    }
    return duration;
  }

  /** Returns nanoseconds, and {@link Time#FOREVER} for any wait that is as long. */
  static long waitTime(Duration wait) {
    if (required("wait", wait).isNegative()) {
      throw new InvalidFieldException("wait", "must not be negative, but is " + wait);
    }
    return wait.compareTo(Duration.ofNanos(Time.FOREVER)) < 0 ? wait.toNanos() : Time.FOREVER;
  }

  static String text(String field, String text, int limit) {
    if (text == null) {
      throw new InvalidFieldException(field, "must not be null");
    }
    // Encoding would replace a lone surrogate, and so make two names one.
    if (!UTF_8.newEncoder().canEncode(text)) {
      throw new InvalidFieldException(field, "must be well-formed Unicode");
    }
    int bytes = text.getBytes(UTF_8).length;
    if (bytes > limit) {
      throw new InvalidFieldException(field, "must be at most " + limit + " bytes, not " + bytes);
    }
    return text;
  }
}
