package com.leasedhq.leased;

/**
 * What a leader does.
 *
 * @param <T> the result
 * @param <X> the checked exception that it may throw
 */
@FunctionalInterface
public interface Work<T, X extends Exception> {
  /** Runs on a thread of its own, which is interrupted when the work must stop. */
  T run(Lease lease) throws X, InterruptedException;
}
