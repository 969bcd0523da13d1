package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseLostException;
import com.leasedhq.leased.LeasedException;
import java.time.Duration;
import java.util.Optional;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.support.LockException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * One of ShedLock's locks, from its grant to its unlock.
 *
 * <p>It is no AbstractSimpleLock, which refuses to unlock after a failed extension. That would leave
 * the lease bound to the scheduler's thread.
 */
final class LeasedLock implements SimpleLock {
  /** Stands in where there is no former provider's lock. */
  static final SimpleLock NONE =
      new SimpleLock() {
        @Override
        public void unlock() {}

        @Override
        public Optional<SimpleLock> extend(Duration atMost, Duration atLeast) {
          return Optional.of(this);
        }
      };

  private static final Log LOG = LogFactory.getLog(LeasedLockProvider.class);

  private final Lease lease;
  private final Run run;
  private SimpleLock former;
  private boolean formerLost;
  private boolean unlocked;

  LeasedLock(Lease lease, Run run, SimpleLock former) {
    this.lease = lease;
    this.run = run;
    this.former = former;
  }

  @Override
  public synchronized Optional<SimpleLock> extend(Duration atMost, Duration atLeast) {
    ensureLocked();
    if (formerLost || !moveBounds(lease, atLeast, atMost)) {
      return Optional.empty();
    }
    Optional<SimpleLock> extended = former.extend(atMost, atLeast);
    formerLost = extended.isEmpty();
    former = extended.orElse(NONE);
    return extended.map(held -> this);
  }

  /** False if the tenure is over. */
  static boolean moveBounds(Lease lease, Duration atLeast, Duration atMost) {
    try {
      lease.extend(atLeast, atMost);
      return true;
    } catch (LeaseLostException lost) {
      return false;
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
      if (!lease.isHeld()) {
        return false;
      }
      throw new LockException("interrupted while extending " + lease.name(), interrupt);
    } catch (LeasedException failure) {
      String message = "cannot extend " + lease.name() + ": " + failure.getMessage();
      throw new LockException(message, failure);
    }
  }

  @Override
  public synchronized void unlock() {
    ensureLocked();
    unlocked = true;
    try (run) {
      // First, so that the former provider writes through the application's own connection.
      run.finish();
      warnOfLoss();
      former.unlock();
    }
  }

  private void warnOfLoss() {
    try {
      lease.ensureHeld();
    } catch (LeaseLostException lost) {
      LOG.warn(lease.name() + " was lost before its task had finished: " + lost.getMessage());
    }
  }

  private void ensureLocked() {
    if (unlocked) {
      throw new IllegalStateException(lease.name() + " has been unlocked");
    }
  }
}
