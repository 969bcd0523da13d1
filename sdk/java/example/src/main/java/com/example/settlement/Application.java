package com.example.settlement;

import com.leasedhq.leased.LeasedClient;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.scheduling.annotation.EnableScheduling;

/** One node. Start `leased dev`, then as many of these as you like. */
@SpringBootApplication
@EnableScheduling
public class Application {
  /** Runs until it is stopped or, with settlement.once, until the first run has ended. */
  public static void main(String[] arguments) {
    ConfigurableApplicationContext context = SpringApplication.run(Application.class, arguments);
    if (context.getEnvironment().getRequiredProperty("settlement.once", Boolean.class)) {
      try (context) {
        context.getBean(SettlementJob.class).firstRun.join();
      }
    }
  }

  @Bean
  LeasedClient leased(@Value("${leased.endpoints}") String[] endpoints) {
    return LeasedClient.builder(endpoints).build();
  }
}
