package com.leasedhq.leased.spring;

import com.mongodb.client.MongoCollection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;

/**
 * Warns of a write from a thread without a lease while another thread has one. It may be a job's
 * work that moved to a pool, or a web request. Nothing tells them apart, so it is not refused, and
 * each collection is named once.
 */
final class UnfencedWrites implements SmartInitializingSingleton {
  private static final Log LOG = LogFactory.getLog(UnfencedWrites.class);
  private static final Pattern WRITE =
      Pattern.compile("(insert|update|replace|delete|findOneAnd|bulkWrite).*");

  /** Bounds the memory and the log of an application that makes up collections' names. */
  private static final int MOST_WARNINGS = 1000;

  private final ObjectProvider<RunningWork> provider;
  private final Set<String> warned = ConcurrentHashMap.newKeySet();
  private volatile RunningWork running;

  UnfencedWrites(ObjectProvider<RunningWork> provider) {
    this.provider = provider;
  }

  /** Spring gives out no beans during a shutdown, when the application may still write. */
  @Override
  public void afterSingletonsInstantiated() {
    running = provider.getObject();
  }

  void notice(Object handle, String method) {
    if (running == null || !WRITE.matcher(method).matches() || warned.size() >= MOST_WARNINGS) {
      return;
    }
    String target =
        handle instanceof MongoCollection<?> collection
            ? collection.getNamespace().getFullName()
            : "several collections";
    if (warned.contains(target)) {
      return;
    }
    List<String> held = running.leaseNames();
    if (!held.isEmpty() && warned.add(target)) {
      LOG.warn(
          ("Thread '%s' writes to %s without a fence, while other threads hold the leases %s. If"
                  + " it does their work, pass the lease on with LeaseTaskDecorator. This is"
                  + " logged once for each collection.")
              .formatted(Thread.currentThread().getName(), target, held));
    }
  }
}
