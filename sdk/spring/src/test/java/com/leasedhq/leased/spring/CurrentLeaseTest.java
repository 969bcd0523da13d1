package com.leasedhq.leased.spring;

import static org.assertj.core.api.Assertions.assertThat;

import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class CurrentLeaseTest {
  @Test
  void bindingsNestAndStayOnTheirThread() {
    DevService.application()
        .run(
            context -> {
              LeasedClient client = context.getBean(LeasedClient.class);
              try (Lease outer = acquire(client);
                  Lease inner = acquire(client)) {
                CurrentLease.Binding first = CurrentLease.bind(outer);
                CurrentLease.Binding second = CurrentLease.bind(inner);
                assertThat(CurrentLease.get()).contains(inner);
                assertThat(CompletableFuture.supplyAsync(CurrentLease::get).get()).isEmpty();
                second.close();
                assertThat(CurrentLease.get()).contains(outer);
                CompletableFuture.runAsync(first::close).get();
                assertThat(CurrentLease.get()).isEmpty();
              }
            });
  }

  private static Lease acquire(LeasedClient client) throws InterruptedException {
    return client.acquire(DevService.uniqueName("bound"), LeaseOptions.defaults());
  }
}
