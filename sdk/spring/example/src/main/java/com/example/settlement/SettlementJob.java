package com.example.settlement;

import com.leasedhq.leased.spring.Leased;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.stereotype.Component;

/** Fires on every node and works on one. A node that has lost the lease can commit nothing more. */
@Component
class SettlementJob {
  private static final Logger LOG = LoggerFactory.getLogger(SettlementJob.class);

  private final Payments payments;
  private final Ledger ledger;

  SettlementJob(Payments payments, Ledger ledger) {
    this.payments = payments;
    this.ledger = ledger;
  }

  @Leased("settlement")
  @Scheduled(cron = "${settlement.cron}", zone = "UTC")
  void run() {
    for (Payment payment : payments.findBySettledFalse()) {
      ledger.settle(payment);
      LOG.info("settled payment {}", payment.id());
    }
  }
}
