package com.leasedhq.leased.spring;

import com.leasedhq.leased.LeasedClient;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.env.Environment;

/**
 * Makes the client, and makes {@link Leased} work. It does not depend on leased.endpoints being set:
 * an application that lacked it would otherwise start, and run its jobs on every host.
 */
@AutoConfiguration
@EnableConfigurationProperties(LeasedProperties.class)
public final class LeasedAutoConfiguration {
  LeasedAutoConfiguration(Environment environment) {
    ClientSettings.refuseUnknown(environment);
  }

  @Bean
  @ConditionalOnMissingBean
  LeasedClient leasedClient(LeasedProperties properties) {
    return ClientSettings.client(properties);
  }

  @Bean
  RunningWork leasedRunningWork() {
    return new RunningWork();
  }

  /** Never lazy, so that a bad setting fails the start and not the first run. */
  @Bean
  @Lazy(false)
  JobRunner leasedJobRunner(LeasedClient client, LeasedProperties properties, RunningWork running) {
    return new JobRunner(client, ClientSettings.options(properties), running);
  }

  @Bean
  static JobProxies leasedJobProxies(
      ObjectProvider<JobRunner> runner, ObjectProvider<LeasedProperties> properties) {
    return new JobProxies(runner, properties);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
  static class Health {
    @Bean
    @ConditionalOnEnabledHealthIndicator("leased")
    LeasedHealthIndicator leasedHealthIndicator(LeasedClient client, RunningWork running) {
      return new LeasedHealthIndicator(client, running);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "io.micrometer.core.instrument.binder.MeterBinder")
  static class Metrics {
    @Bean
    LeasedMetrics leasedMetrics(RunningWork running, JobRunner jobs) {
      return new LeasedMetrics(running, jobs);
    }
  }
}
