package com.example.settlement;

import com.leasedhq.leased.FencedCollection;
import com.leasedhq.leased.JobCompletedException;
import com.leasedhq.leased.Lease;
import com.leasedhq.leased.LeaseOptions;
import com.leasedhq.leased.LeasedClient;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.concurrent.CompletableFuture;
import org.bson.Document;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.stereotype.Component;

/** Fires on every node and works on one. The others stand by, and take over if that one dies. */
@Component
class SettlementJob {
  private static final Logger LOG = LoggerFactory.getLogger(SettlementJob.class);
  private static final FencedCollection SETTLEMENTS = new FencedCollection("bank", "settlements");

  final CompletableFuture<Void> firstRun = new CompletableFuture<>();
  private final LeasedClient leased;
  private volatile Thread running;

  SettlementJob(LeasedClient leased) {
    this.leased = leased;
  }

  @Scheduled(cron = "${settlement.cron}", zone = "UTC")
  void run() {
    running = Thread.currentThread();
    String today = LocalDate.now(ZoneOffset.UTC).toString();
    try {
      LeaseOptions options = LeaseOptions.defaults().jobKey(today);
      int batches = leased.lead("settlement/java", options, lease -> settle(lease, today));
      LOG.info("settled {} in {} batches", today, batches);
    } catch (JobCompletedException done) {
      LOG.info("{} is already settled", today);
    } catch (InterruptedException shutdown) {
      LOG.info("leaving {} to the other nodes", today);
    } catch (RuntimeException failure) {
      firstRun.completeExceptionally(failure);
      throw failure;
    } finally {
      running = null;
      firstRun.complete(null);
    }
  }

  /** Spring waits for a running task on shutdown, but does not tell it to stop. */
  @EventListener(ContextClosedEvent.class)
  void stop() {
    Thread thread = running;
    if (thread != null) {
      thread.interrupt();
    }
  }

  private int settle(Lease lease, String day) throws InterruptedException {
    LOG.info("leading with generation {}", lease.generation());
    int batches = 3;
    for (int batch = 1; batch <= batches; batch++) {
      Document progress = new Document("$max", new Document("batch", batch));
      lease.write(SETTLEMENTS.update(new Document("_id", day), progress).upsert());
      LOG.info("settled batch {}", batch);
      Thread.sleep(200);
    }
    return batches;
  }
}
