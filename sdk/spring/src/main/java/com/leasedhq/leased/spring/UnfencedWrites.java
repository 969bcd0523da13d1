package com.leasedhq.leased.spring;

import com.mongodb.client.MongoCollection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * Warns of a write from a thread without a lease while another thread has one. It may be a job's
 * work that moved to a pool, or a web request. Nothing tells them apart, so it is not refused, and
 * each collection is named once.
 */
final class UnfencedWrites {
  private static final Log LOG = LogFactory.getLog(UnfencedWrites.class);
  private static final Pattern WRITE =
      Pattern.compile("(insert|update|replace|delete|findOneAnd|bulkWrite).*");

  /** Bounds the memory and the log of an application that makes up collections' names. */
  private static final int MOST_WARNINGS = 1000;

  private final Supplier<List<String>> heldLeases;
  private final Set<String> warned = ConcurrentHashMap.newKeySet();

  UnfencedWrites(Supplier<List<String>> heldLeases) {
    this.heldLeases = heldLeases;
  }

  void notice(Object handle, String method) {
    if (!WRITE.matcher(method).matches() || warned.size() >= MOST_WARNINGS) {
      return;
    }
    String target =
        handle instanceof MongoCollection<?> collection
            ? collection.getNamespace().getFullName()
            : "several collections";
    if (warned.contains(target)) {
      return;
    }
    List<String> held = heldLeases.get();
    if (!held.isEmpty() && warned.add(target)) {
      LOG.warn(
          ("Thread '%s' writes to %s without a fence, while other threads hold the leases %s. If"
                  + " it does their work, pass the lease on with LeaseTaskDecorator. This is"
                  + " logged once for each collection.")
              .formatted(Thread.currentThread().getName(), target, held));
    }
  }
}
