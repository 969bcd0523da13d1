package com.leasedhq.leased.spring;

import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * Reads leased.fencing as {@link LeasedProperties} does. ConditionalOnProperty compares text, so a
 * trailing space would be accepted as "required" and yet fence nothing.
 */
final class FencingRequired implements Condition {
  @Override
  public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
    return Binder.get(context.getEnvironment())
        .bind("leased.fencing", LeasedProperties.Fencing.class)
        .map(LeasedProperties.Fencing.REQUIRED::equals)
        .orElse(false);
  }
}
