package com.example.settlement;

import java.util.List;
import org.springframework.data.mongodb.repository.MongoRepository;

interface Payments extends MongoRepository<Payment, String> {
  List<Payment> findBySettledFalse();
}
