package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import com.mongodb.MongoInterruptedException;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The clients that stand in for one of the application's: one for each tenure, or for each set of
 * nested tenures. Each is made on first use, and closed when any of its tenures ends.
 */
final class TenureClients {
  private final GatewaySettings settings;
  private final Map<List<Lease>, Entry> entries = new ConcurrentHashMap<>();

  TenureClients(GatewaySettings settings) {
    this.settings = settings;
  }

  /** The client that all the leases fence. It throws if one is lost or there is no gateway. */
  MongoClient get(List<Lease> leases) {
    leases.forEach(Lease::ensureHeld);
    Entry fresh = new Entry(leases);
    Entry known = entries.putIfAbsent(leases, fresh);
    if (known != null) {
      return known.client();
    }
    leases.forEach(lease -> lease.whenEnded().thenRun(fresh::close));
    return fresh.client();
  }

  /** It has a lock of its own, so that a slow call for one URI holds up no other tenure. */
  private final class Entry {
    private final List<Lease> leases;
    private MongoClient client;

    Entry(List<Lease> leases) {
      this.leases = leases;
    }

    synchronized MongoClient client() {
      // After close has run, this throws, so no client is made that nobody would close.
      leases.forEach(Lease::ensureHeld);
      if (client == null) {
        client = MongoClients.create(settings.forUri(uri()));
      }
      return client;
    }

    private String uri() {
      try {
        return leases.get(0).fencedUri("", leases.subList(1, leases.size()));
      } catch (InterruptedException interrupt) {
        Thread.currentThread().interrupt();
        throw new MongoInterruptedException("interrupted while asking for a fenced URI", interrupt);
      }
    }

    private synchronized void close() {
      entries.remove(leases, this);
      if (client != null) {
        client.close();
      }
    }
  }
}
