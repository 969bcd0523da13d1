package com.leasedhq.leased.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.scheduling.annotation.Scheduled;

/** A method that cannot be a job fails the start. */
class LeasedRefusalTest {
  private final ApplicationContextRunner application =
      DevService.application().withPropertyValues("leased.fencing=off");

  static class Configured {
    @Leased(value = "${name:job}", overdueAfter = "${slack:}")
    @Scheduled(
        cron = "${cron:}",
        zone = "${zone:}",
        fixedRateString = "${rate:}",
        fixedDelayString = "${delay:}")
    void run() {}
  }

  static class Delayed {
    @Leased("job")
    @Scheduled(fixedDelay = 1000)
    void run() {}
  }

  static class Unscheduled {
    @Leased("job")
    void run() {}
  }

  static class Hidden {
    @Leased("job")
    @Scheduled(fixedRate = 1000)
    private void run() {}
  }

  static class Returning {
    @Leased("job")
    @Scheduled(fixedRate = 1000)
    String run() {
      return "late";
    }
  }

  static class Twins {
    @Leased("job")
    @Scheduled(fixedRate = 1000)
    void one() {}

    @Leased("job")
    @Scheduled(fixedRate = 1000)
    void other() {}
  }

  @ParameterizedTest
  @CsvSource({
    "Delayed, , fixedDelay has no slots",
    "Unscheduled, , needs exactly one @Scheduled",
    "Hidden, , cannot be intercepted",
    "Returning, , must return void",
    "Twins, , has the lease 'job' too",
    "Configured, delay=5s, fixedDelay has no slots",
    "Configured, , needs cron or fixedRate",
    "Configured, rate=5ms, must be from 100 ms",
    "Configured, cron=0 0 0 30 2 *, never fires",
    "Configured, cron=@daily;zone=Mars/Olympus, Mars/Olympus",
    "Configured, cron=@daily;name=, name must be",
    "Configured, cron=@daily;slack=soon, soon",
    "Configured, cron=@daily;leased.fencing=, set leased.fencing to required or off"
  })
  void theCauseIsNamed(String bean, String properties, String cause) throws Exception {
    application
        .withBean("bad", Class.forName(getClass().getName() + "$" + bean))
        .withPropertyValues(properties == null ? new String[0] : properties.split(";"))
        .run(
            context ->
                assertThat(context)
                    .getFailure()
                    .hasMessageContaining("@Leased cannot be used on bad.")
                    .hasMessageContaining(cause));
  }

  @Test
  void aTimerThatIsOffLetsTheApplicationStartButHasNoSlot() {
    application
        .withBean(Configured.class)
        .withPropertyValues("cron=-")
        .run(
            context ->
                assertThatThrownBy(context.getBean(Configured.class)::run)
                    .hasMessageContaining("has no slot to run"));
  }
}
