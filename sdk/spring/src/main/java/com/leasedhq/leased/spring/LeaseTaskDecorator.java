package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import java.util.List;
import org.springframework.core.task.TaskDecorator;

/**
 * Runs a task under the leases of the thread that submitted it, so that its writes are fenced too.
 * As a bean it applies to Spring Boot's executor, and so to {@code @Async}.
 *
 * <p>The task does not prolong a tenure, and a loss does not interrupt it. Once the submitting
 * method has returned, the task's calls to MongoDB fail, so that method should wait for it.
 */
public final class LeaseTaskDecorator implements TaskDecorator {
  /** It has no state, so one serves any number of executors. */
  public LeaseTaskDecorator() {}

  @Override
  public Runnable decorate(Runnable task) {
    List<Lease> leases = CurrentLease.all();
    return () -> {
      List<CurrentLease.Binding> bindings = leases.stream().map(CurrentLease::bind).toList();
      try {
        task.run();
      } finally {
        bindings.forEach(CurrentLease.Binding::close);
      }
    };
  }
}
