package com.leasedhq.leased.spring;

import java.util.Set;
import org.springframework.util.ClassUtils;

/** Refuses reactive MongoDB beans. It goes by names, since their classes are seldom present. */
final class ReactiveRefusal implements FencingProcessor {
  private static final Set<String> REACTIVE =
      Set.of(
          "com.mongodb.reactivestreams.client.MongoClient",
          "org.springframework.data.mongodb.ReactiveMongoDatabaseFactory",
          "org.springframework.data.mongodb.core.ReactiveMongoOperations");

  private final MongoFencingProperties properties;

  ReactiveRefusal(MongoFencingProperties properties) {
    this.properties = properties;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    boolean reactive =
        ClassUtils.getAllInterfacesAsSet(bean).stream()
            .anyMatch(type -> REACTIVE.contains(type.getName()));
    if (reactive && !properties.leavesUnfenced(name)) {
      throw MongoFencingProperties.refusal(
          name, "it is reactive, so its work leaves the thread that has the lease");
    }
    return bean;
  }
}
