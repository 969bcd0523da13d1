package com.leasedhq.leased;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** Gets every tenure of a handle within one wait, or none. */
final class JointAcquisition {
  /** Every client takes names in this order, so none deadlocks. String's own order is UTF-16's. */
  private static final Comparator<String> BY_BYTES =
      Comparator.comparing(name -> name.getBytes(UTF_8), Arrays::compareUnsigned);

  private final Transport transport;
  private final String name;
  private final LeaseOptions options;
  private final long notBefore;
  private final long waitUntil;
  private final Consumer<LeasedException> onContact;
  private final Consumer<String> onDisabled;

  /** Asks without a listener. */
  JointAcquisition(Transport transport, String name, LeaseOptions options, long wait) {
    this(transport, name, options, wait, failure -> {}, null);
  }

  /** The listeners are those of {@link Acquisition}. */
  JointAcquisition(
      Transport transport,
      String name,
      LeaseOptions options,
      long wait,
      Consumer<LeasedException> onContact,
      Consumer<String> onDisabled) {
    options.checkName(name);
    this.transport = transport;
    this.name = name;
    this.options = options;
    this.notBefore = Time.now() + Time.until(options.request.getSlot().getTime());
    this.waitUntil = notBefore + wait;
    this.onContact = onContact;
    this.onDisabled = onDisabled;
  }

  Joint run() throws InterruptedException {
    long early = notBefore - Time.now();
    if (early > 0) {
      transport.pause(early);
    }
    long giveUpAt = waitUntil + transport.retryFor;
    while (true) {
      List<Tenure> taken = new ArrayList<>();
      try {
        if (takeAll(taken)) {
          return new Joint(taken);
        }
      } catch (InterruptedException | RuntimeException failure) {
        if (!taken.isEmpty()) {
          new Joint(taken).release();
        }
        throw failure;
      }
      // The next round would queue behind whatever is left of this one.
      Joint spoiled = new Joint(taken);
      spoiled.keepReleasing(giveUpAt, onContact);
      if (Time.now() >= giveUpAt) {
        throw spoiled.loss().copy();
      }
    }
  }

  /** Adds each tenure, the main one at the front. False means that one could not be kept. */
  private boolean takeAll(List<Tenure> taken) throws InterruptedException {
    List<String> names = new ArrayList<>(options.also);
    names.add(name);
    names.sort(BY_BYTES);
    for (String next : names) {
      boolean main = next.equals(name);
      List<Tenure> earlier = List.copyOf(taken);
      BooleanSupplier spoiled = () -> earlier.stream().anyMatch(JointAcquisition::isSpoiled);
      LeaseOptions terms = main ? options : options.forOthers();
      try {
        Tenure tenure =
            new Acquisition(transport, next, terms, waitUntil, spoiled, onContact, onDisabled)
                .run();
        taken.add(main ? 0 : taken.size(), tenure);
      } catch (Acquisition.CalledOff calledOff) {
        return false;
      }
      if (spoiled.getAsBoolean()) {
        return false;
      }
    }
    return true;
  }

  /** With no work to stop yet, a tenure that is asked to make way does so at once. */
  private static boolean isSpoiled(Tenure tenure) {
    return tenure.loss() != null || tenure.handover.isDone();
  }
}
