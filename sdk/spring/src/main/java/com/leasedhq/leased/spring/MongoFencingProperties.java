package com.leasedhq.leased.spring;

import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.PatternMatchUtils;

/**
 * The properties under "leased.mongo".
 *
 * @param unfencedBeans Names of MongoDB beans that are left as they are, though leased.fencing is
 *     required. A * matches any text.
 */
@ConfigurationProperties("leased.mongo")
public record MongoFencingProperties(@DefaultValue List<String> unfencedBeans) {
  boolean leavesUnfenced(String bean) {
    return unfencedBeans.stream().anyMatch(pattern -> PatternMatchUtils.simpleMatch(pattern, bean));
  }

  static IllegalStateException refusal(String bean, String cause) {
    return new IllegalStateException(
        "leased.fencing is required, but the bean '"
            + bean
            + "' cannot be fenced: "
            + cause
            + ". To use it without a fence, name it in leased.mongo.unfenced-beans");
  }
}
