package com.leasedhq.leased.spring;

import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;

/** Readies one kind of bean for fencing, or refuses it. It leaves alone a bean that it has passed before. */
interface FencingProcessor extends BeanPostProcessor, PriorityOrdered {
  /** First, so that it sees a bean before another wraps it, and before any other is given one. */
  @Override
  default int getOrder() {
    return HIGHEST_PRECEDENCE;
  }
}
