package com.leasedhq.leased.spring;

import com.leasedhq.leased.LeasedClient;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;

/**
 * Makes the client. It does not depend on leased.endpoints being set: an application that lacked it
 * would otherwise start, and run its jobs on every host.
 */
@AutoConfiguration
@EnableConfigurationProperties(LeasedProperties.class)
public final class LeasedAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  LeasedClient leasedClient(LeasedProperties properties) {
    return ClientSettings.client(properties);
  }

  @Bean
  RunningWork leasedRunningWork() {
    return new RunningWork();
  }
}
