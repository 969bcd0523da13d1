package com.leasedhq.leased.spring;

import java.util.List;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;

/**
 * Spring shows no post-processor a bean that was registered ready-made, was made before the
 * post-processors, or is a parent context's. Such a client would write without a fence. So before
 * any job starts, this shows them every singleton, and refuses one that they would still replace.
 */
final class MissedBeans implements SmartInitializingSingleton {
  private final ConfigurableBeanFactory beans;
  private final List<FencingProcessor> processors;

  MissedBeans(ConfigurableBeanFactory beans, List<FencingProcessor> processors) {
    this.beans = beans;
    this.processors = processors;
  }

  @Override
  public void afterSingletonsInstantiated() {
    check(beans);
  }

  private void check(ConfigurableBeanFactory factory) {
    if (factory.getParentBeanFactory() instanceof ConfigurableBeanFactory parent) {
      check(parent);
    }
    for (String name : factory.getSingletonNames()) {
      Object bean = factory.getSingleton(name);
      for (FencingProcessor processor : processors) {
        if (bean != null && processor.postProcessAfterInitialization(bean, name) != bean) {
          throw MongoFencingProperties.refusal(
              name, "it was made before the starter's post-processors, or in a parent context");
        }
      }
    }
  }
}
