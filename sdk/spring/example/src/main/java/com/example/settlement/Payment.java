package com.example.settlement;

import org.springframework.data.mongodb.core.mapping.Document;

@Document("payments")
record Payment(String id, long cents, boolean settled) {}
