package com.example;

import com.leasedhq.leased.FencedCollection;
import com.leasedhq.leased.JobCompletedException;
import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import java.time.temporal.ChronoUnit;
import org.bson.Document;

/** Does today's work once, however many copies run. Start `leased dev` first. */
public final class Leader {
  private static final FencedCollection SETTLEMENTS = new FencedCollection("bank", "settlements");

  private Leader() {}

  public static void main(String[] arguments) throws InterruptedException {
    String endpoints = System.getenv().getOrDefault("LEASED_ENDPOINTS", "127.0.0.1:7420");
    LeaseOptions daily = LeaseOptions.defaults().oncePer(ChronoUnit.DAYS);
    try (LeasedClient client = LeasedClient.builder(endpoints.split(",")).build()) {
      int batches = client.lead("settlement/java", daily, Leader::settle);
      System.out.println("settled " + batches + " batches");
    } catch (JobCompletedException done) {
      System.out.println("today is already settled");
    }
  }

  private static int settle(Lease lease) {
    int batches = 3;
    for (int batch = 1; batch <= batches; batch++) {
      Document progress = new Document("$max", new Document("batch", batch));
      lease.write(SETTLEMENTS.update(new Document("_id", lease.jobKey()), progress).upsert());
    }
    return batches;
  }
}
