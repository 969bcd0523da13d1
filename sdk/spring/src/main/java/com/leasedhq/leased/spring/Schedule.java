package com.leasedhq.leased.spring;

import java.time.Duration;
import java.time.Instant;

/** The slots of one method. Spring's timer does not say which time it fired for, so this works it out. */
interface Schedule {
  /** The slot that a timer which fires now stands for. */
  Instant slotAt(Instant now);

  /** The slot after the given one. */
  Instant after(Instant slot);

  /** How long after a slot's time a punctual timer may fire for it. */
  Duration spread();

  /** For people. */
  String description();
}
