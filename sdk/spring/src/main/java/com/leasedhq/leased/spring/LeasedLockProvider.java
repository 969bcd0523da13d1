package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import com.leasedhq.leased.LeasedException;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.support.LockException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * ShedLock's locks as leases of the same names. The service enforces lockAtLeastFor and
 * lockAtMostFor. Until it unlocks, the thread that took a lock has it as its {@link CurrentLease},
 * and is interrupted on a loss, a handover or a shutdown.
 */
public final class LeasedLockProvider implements ExtensibleLockProvider {
  private static final Log LOG = LogFactory.getLog(LeasedLockProvider.class);

  private final LeasedClient client;
  private final LeaseOptions options;
  private final RunningWork running;
  private final LockProvider former;

  LeasedLockProvider(LeasedClient client, LeaseOptions options, RunningWork running) {
    this(client, options, running, configuration -> Optional.of(LeasedLock.NONE));
  }

  private LeasedLockProvider(
      LeasedClient client, LeaseOptions options, RunningWork running, LockProvider former) {
    this.client = client;
    this.options = options;
    this.running = running;
    this.former = former;
  }

  /**
   * A provider whose locks are both the lease and the former provider's lock. During a rollout it
   * excludes hosts that know only one of the two.
   */
  public ExtensibleLockProvider alongside(LockProvider former) {
    return new LeasedLockProvider(client, options, running, Objects.requireNonNull(former));
  }

  /**
   * Tries once. It gives nothing if the lease is taken or disabled, if this holder is banned, or
   * during a shutdown.
   *
   * @throws LockException on any other refusal, or if no instance answers within leased.retry-for
   */
  @Override
  public Optional<SimpleLock> lock(LockConfiguration configuration) {
    if (!running.isRunning()) {
      return Optional.empty();
    }
    return acquire(configuration).flatMap(lease -> begin(lease, configuration));
  }

  private Optional<Lease> acquire(LockConfiguration configuration) {
    String name = configuration.getName();
    try {
      LeaseOptions bounded =
          options
              .atLeast(configuration.getLockAtLeastFor())
              .atMost(configuration.getLockAtMostFor());
      return Optional.of(client.acquire(name, bounded));
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
      throw new LockException("interrupted while locking " + name, interrupt);
    } catch (LeasedException refusal) {
      switch (refusal.reason()) {
        case ERROR_REASON_LEASE_HELD -> LOG.debug(name + " is skipped: " + refusal.getMessage());
        case ERROR_REASON_LEASE_DISABLED, ERROR_REASON_HOLDER_BANNED ->
            LOG.info(name + " is skipped: " + refusal.getMessage());
        default ->
            throw new LockException("cannot lock " + name + ": " + refusal.getMessage(), refusal);
      }
      return Optional.empty();
    }
  }

  /**
   * The former lock comes second. Were it first, a host that cannot reach leased would use up its
   * lockAtLeastFor, and keep the older hosts from running too.
   */
  private Optional<SimpleLock> begin(Lease lease, LockConfiguration configuration) {
    Optional<SimpleLock> formerLock = Optional.empty();
    try {
      formerLock = former.lock(configuration);
    } finally {
      if (formerLock.isEmpty()) {
        giveBack(lease, configuration);
      }
    }
    return formerLock.map(held -> new LeasedLock(lease, running.begin(lease), held));
  }

  /** Nothing ran under the lease, so its at-least must not put off the next run. */
  private static void giveBack(Lease lease, LockConfiguration configuration) {
    try (lease) {
      LeasedLock.moveBounds(lease, Duration.ZERO, configuration.getLockAtMostFor());
    }
  }
}
