package com.example.settlement;

import org.springframework.data.mongodb.core.MongoTemplate;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Books a payment as often as it is asked to. Only the lease keeps that to once. */
@Service
class Ledger {
  record Entry(String payment, long cents) {}

  private final Payments payments;
  private final MongoTemplate mongo;

  Ledger(Payments payments, MongoTemplate mongo) {
    this.payments = payments;
    this.mongo = mongo;
  }

  @Transactional
  void settle(Payment payment) {
    mongo.insert(new Entry(payment.id(), payment.cents()), "ledger");
    payments.save(new Payment(payment.id(), payment.cents(), true));
  }
}
