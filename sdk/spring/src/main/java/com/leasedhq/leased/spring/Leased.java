package com.leasedhq.leased.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Runs each slot of a {@code @Scheduled} method on one host, under a lease. The other hosts skip it.
 *
 * <p>The method must return void, and have one cron or fixedRate schedule. Its thread is interrupted
 * on a loss or a shutdown. A slot has one try, and is complete if the method returns
 * without having been told to stop.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Leased {
  /** The lease's name, which may hold placeholders. Each method needs its own. */
  String value();

  /**
   * How long after its time a slot may stay incomplete before the job is overdue, such as "30m". By
   * default it has until the next slot. It may hold placeholders.
   */
  String overdueAfter() default "";
}
