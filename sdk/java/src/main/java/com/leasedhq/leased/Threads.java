package com.leasedhq.leased;

/** The client starts its own threads and borrows no pool, so the caller's work cannot starve it. */
final class Threads {
  private Threads() {}

  interface Blocking<R> {
    R run() throws InterruptedException;
  }

  static Thread daemon(String role, Runnable task) {
    Thread thread = new Thread(task, "leased-" + role);
    thread.setDaemon(true);
    return thread;
  }

  /** Starts the task again after each interrupt, and leaves the thread's flag as it should be. */
  static <R> R uninterruptibly(Blocking<R> task) {
    boolean interrupted = Thread.interrupted();
    try {
      while (true) {
        try {
          return task.run();
        } catch (InterruptedException deferred) {
          interrupted = true;
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }
}
