package com.leasedhq.leased.spring;

import org.springframework.aop.support.AbstractPointcutAdvisor;

/**
 * ShedLock's advice and that of Transactional have the same order by default, so on a method with
 * both the transaction may begin before the lease, and each of its calls is then refused. This
 * breaks the tie in favour of the lock. An order that the application chose is kept.
 */
final class LockBeforeTransaction implements FencingProcessor {
  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof AbstractPointcutAdvisor advisor
        && advisor.getClass().getName().startsWith("net.javacrumbs.shedlock.")
        && advisor.getOrder() == LOWEST_PRECEDENCE) {
      advisor.setOrder(LOWEST_PRECEDENCE - 1);
    }
    return bean;
  }
}
