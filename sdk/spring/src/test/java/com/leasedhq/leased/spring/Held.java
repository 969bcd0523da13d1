package com.leasedhq.leased.spring;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import java.io.IOException;
import java.time.Duration;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.springframework.context.ApplicationContext;

/** A new lease, bound to the calling thread. */
record Held(Lease lease, CurrentLease.Binding binding) implements AutoCloseable {
  /** So long that no renewal tells the client of a revocation: only the gateway can refuse. */
  private static final LeaseOptions OPTIONS = LeaseOptions.defaults().ttl(Duration.ofHours(1));

  static Held in(ApplicationContext context) throws InterruptedException {
    LeasedClient client = context.getBean(LeasedClient.class);
    Lease lease = client.acquire(DevService.uniqueName("fenced"), OPTIONS);
    return new Held(lease, CurrentLease.bind(lease));
  }

  static void assertStale(ThrowingCallable write) {
    assertThatThrownBy(write).hasStackTraceContaining("StaleGeneration");
  }

  /** Ends the tenure without its holder's knowledge. */
  void revoke() throws IOException, InterruptedException {
    DevService.leasectl("revoke", lease.name(), "--reason", "a test");
  }

  @Override
  public void close() {
    binding.close();
    lease.close();
  }
}
