package com.leasedhq.leased.spring;

import com.leasedhq.leased.LeasedClient;
import net.javacrumbs.shedlock.core.LockProvider;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Fallback;
import org.springframework.context.annotation.Lazy;

/**
 * Provides ShedLock's LockProvider. One of the application's own wins, and may be built on this one.
 */
@AutoConfiguration(after = LeasedAutoConfiguration.class)
@ConditionalOnClass(LockProvider.class)
public final class ShedLockAutoConfiguration {
  private static final String PROVIDER = "leasedLockProvider";

  /** Lazy, so that an application which keeps to its own provider need not choose a fencing. */
  @Bean(PROVIDER)
  @Fallback
  @Lazy
  LeasedLockProvider leasedLockProvider(
      LeasedClient client, LeasedProperties properties, RunningWork running) {
    if (properties.fencing() == null) {
      throw new InvalidConfigurationPropertyValueException(
          "leased.fencing",
          null,
          "ShedLock's locks are leases now, so set it to 'required', which sends their MongoDB"
              + " calls through the gateway, or to 'off'");
    }
    return new LeasedLockProvider(client, ClientSettings.options(properties), running);
  }

  /** ShedLock looks for its provider only at the first run, which may be days away. */
  @Bean
  SmartInitializingSingleton leasedLockProviderCheck(ConfigurableListableBeanFactory beans) {
    return () -> {
      beans.getBeanProvider(LockProvider.class).getIfUnique();
      if (!beans.containsSingleton(PROVIDER)) {
        LogFactory.getLog(ShedLockAutoConfiguration.class)
            .warn(
                "The application has a LockProvider bean of its own, so @SchedulerLock takes no"
                    + " lease and fences nothing. Delete that bean, or make it with"
                    + " LeasedLockProvider.alongside.");
      }
    };
  }
}
