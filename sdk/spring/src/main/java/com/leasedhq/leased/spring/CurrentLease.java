package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** The lease that the calling thread works under. Threads that it starts do not inherit it. */
public final class CurrentLease {
  private static final ThreadLocal<Binding> INNERMOST = new ThreadLocal<>();

  private CurrentLease() {}

  /** The innermost lease of this thread. It stays bound after a loss, until the method returns. */
  public static Optional<Lease> get() {
    return Optional.ofNullable(innermostOpen()).map(binding -> binding.lease);
  }

  /** Each lease of this thread once, the outermost first. */
  static List<Lease> all() {
    List<Lease> leases = new ArrayList<>();
    for (Binding binding = INNERMOST.get(); binding != null; binding = binding.outer) {
      if (!binding.closed) {
        leases.add(0, binding.lease);
      }
    }
    return leases.stream().distinct().toList();
  }

  /** Makes the lease this thread's until the binding is closed. Bindings nest. */
  static Binding bind(Lease lease) {
    Binding binding = new Binding(lease, innermostOpen());
    INNERMOST.set(binding);
    return binding;
  }

  private static Binding innermostOpen() {
    Binding binding = INNERMOST.get();
    while (binding != null && binding.closed) {
      binding = binding.outer;
    }
    return binding;
  }

  /** It may be closed in any order and from any thread, as a ShedLock lock may. */
  static final class Binding implements AutoCloseable {
    private final Lease lease;
    private final Binding outer;
    private volatile boolean closed;

    private Binding(Lease lease, Binding outer) {
      this.lease = lease;
      this.outer = outer;
    }

    @Override
    public void close() {
      closed = true;
      Binding innermost = innermostOpen();
      if (innermost == null) {
        INNERMOST.remove();
      } else {
        INNERMOST.set(innermost);
      }
    }
  }
}
