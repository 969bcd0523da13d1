package com.leasedhq.leased.spring;

import java.util.List;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingClass;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.Environment;

/**
 * Sends a thread's calls to MongoDB through the gateway while it has a {@link CurrentLease}.
 *
 * <p>The post-processors are made before other beans, so they bind the properties themselves.
 */
@AutoConfiguration(after = LeasedAutoConfiguration.class)
@Conditional(FencingRequired.class)
@EnableConfigurationProperties(MongoFencingProperties.class)
public final class MongoFencingAutoConfiguration {
  private static final String DRIVER = "com.mongodb.client.MongoClient";

  @Bean
  static ReactiveRefusal leasedReactiveRefusal(Environment environment) {
    return new ReactiveRefusal(properties(environment));
  }

  @Bean
  static LockBeforeTransaction leasedLockBeforeTransaction() {
    return new LockBeforeTransaction();
  }

  @Bean
  MissedBeans leasedMissedBeans(ConfigurableBeanFactory beans, List<FencingProcessor> processors) {
    return new MissedBeans(beans, processors);
  }

  @Bean
  @ConditionalOnMissingClass(DRIVER)
  SmartInitializingSingleton leasedNothingToFence() {
    return () ->
        LogFactory.getLog(MongoFencingAutoConfiguration.class)
            .warn("leased.fencing is required, but without mongodb-driver-sync nothing is fenced");
  }

  private static MongoFencingProperties properties(Environment environment) {
    return Binder.get(environment).bindOrCreate("leased.mongo", MongoFencingProperties.class);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = DRIVER)
  static class Driver {
    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static UnfencedWrites leasedUnfencedWrites(ObjectProvider<RunningWork> running) {
      return new UnfencedWrites(running);
    }

    @Bean
    static DriverBeans leasedDriverBeans(Environment environment, UnfencedWrites unfenced) {
      return new DriverBeans(
          properties(environment),
          Binder.get(environment).bindOrCreate("leased.tls", LeasedProperties.Tls.class),
          unfenced);
    }

    @Bean
    @ConditionalOnClass(name = "org.springframework.data.mongodb.MongoDatabaseFactory")
    static SpringDataBeans leasedSpringDataBeans(Environment environment, DriverBeans driver) {
      return new SpringDataBeans(properties(environment), driver);
    }
  }
}
