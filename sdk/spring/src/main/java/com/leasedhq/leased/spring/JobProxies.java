package com.leasedhq.leased.spring;

import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopInfrastructureBean;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AbstractBeanFactoryAwareAdvisingPostProcessor;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.context.EmbeddedValueResolverAware;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.util.Assert;
import org.springframework.util.ReflectionUtils.MethodFilter;
import org.springframework.util.StringValueResolver;

/** Checks each {@link Leased} method at the start, and sends its calls to the {@link JobRunner}. */
@SuppressWarnings("serial") // Only the superclass's settings are meant to be serialized.
final class JobProxies extends AbstractBeanFactoryAwareAdvisingPostProcessor
    implements EmbeddedValueResolverAware {
  private static final MethodFilter LEASED =
      method -> AnnotatedElementUtils.hasAnnotation(method, Leased.class);

  private final ObjectProvider<JobRunner> runner;
  private final ObjectProvider<LeasedProperties> properties;
  private final Map<Method, Job> jobs = new ConcurrentHashMap<>();
  private final Map<String, String> ownersByLease = new ConcurrentHashMap<>();
  private StringValueResolver placeholders;

  JobProxies(ObjectProvider<JobRunner> runner, ObjectProvider<LeasedProperties> properties) {
    this.runner = runner;
    this.properties = properties;
    advisor =
        new DefaultPointcutAdvisor(
            new AnnotationMatchingPointcut(null, Leased.class, true),
            (MethodInterceptor) this::intercept);
    // Outside @Transactional, whatever its order: a transaction must begin and commit under the lease.
    setBeforeExistingAdvisors(true);
    // But inside @Async, whose post-processor comes last: the lease belongs to the working thread.
    setOrder(LOWEST_PRECEDENCE - 1);
    setProxyTargetClass(true);
  }

  @Override
  public void setEmbeddedValueResolver(StringValueResolver resolver) {
    placeholders = resolver;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String beanName) {
    Class<?> type = AopProxyUtils.ultimateTargetClass(bean);
    if (!(bean instanceof AopInfrastructureBean) && isEligible(type)) {
      for (Method method : MethodIntrospector.selectMethods(type, LEASED)) {
        register(method, beanName + "." + method.getName());
      }
    }
    return super.postProcessAfterInitialization(bean, beanName);
  }

  private void register(Method method, String owner) {
    try {
      Job job = Job.of(method, placeholders);
      String first = ownersByLease.computeIfAbsent(job.name(), name -> owner);
      Assert.isTrue(first.equals(owner), first + " has the lease '" + job.name() + "' too");
      Assert.notNull(properties.getObject().fencing(), "set leased.fencing to required or off");
      jobs.put(method, job);
    } catch (IllegalArgumentException unfit) {
      throw new IllegalStateException(
          "@Leased cannot be used on " + owner + ": " + unfit.getMessage(), unfit);
    }
  }

  private Object intercept(MethodInvocation call) throws Throwable {
    Class<?> type = AopProxyUtils.ultimateTargetClass(call.getThis());
    runner.getObject().run(jobs.get(AopUtils.getMostSpecificMethod(call.getMethod(), type)), call);
    return null;
  }
}
