package com.leasedhq.leased.spring;

import com.leasedhq.leased.LeasedClient;
import org.springframework.boot.health.contributor.AbstractHealthIndicator;
import org.springframework.boot.health.contributor.Health;

/** Up while an instance of the service is ready. A standby is as healthy as a leader. */
final class LeasedHealthIndicator extends AbstractHealthIndicator {
  private final LeasedClient client;
  private final RunningWork running;

  LeasedHealthIndicator(LeasedClient client, RunningWork running) {
    super("No instance of leased is ready");
    this.client = client;
    this.running = running;
  }

  @Override
  protected void doHealthCheck(Health.Builder health) throws InterruptedException {
    health.withDetail("leases", running.leaseNames());
    client.checkHealth();
    health.up();
  }
}
