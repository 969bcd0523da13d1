package com.leasedhq.leased.spring;

import java.time.Instant;
import java.util.List;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.convert.converter.Converter;
import org.springframework.data.annotation.CreatedDate;
import org.springframework.data.annotation.Id;
import org.springframework.data.annotation.Version;
import org.springframework.data.convert.ReadingConverter;
import org.springframework.data.convert.WritingConverter;
import org.springframework.data.mongodb.MongoDatabaseFactory;
import org.springframework.data.mongodb.MongoTransactionManager;
import org.springframework.data.mongodb.config.EnableMongoAuditing;
import org.springframework.data.mongodb.core.convert.MongoCustomConversions;
import org.springframework.data.mongodb.core.mapping.DBRef;
import org.springframework.data.mongodb.repository.MongoRepository;
import org.springframework.data.mongodb.repository.config.EnableMongoRepositories;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;

/** A Spring Data application that knows nothing of leases. */
@Configuration(proxyBeanMethods = false)
@EnableMongoAuditing
@EnableMongoRepositories(considerNestedRepositories = true)
@EnableTransactionManagement
class Bank {
  record Money(long cents) {}

  static class Account {
    @Id String id;
    @Version Long version;
    @CreatedDate Instant opened;
    Money balance;

    @DBRef(lazy = true)
    List<Account> linked;

    Account(String id) {
      this.id = id;
    }
  }

  interface Accounts extends MongoRepository<Account, String> {}

  static class Teller {
    @Transactional
    public void atomically(Runnable work) {
      work.run();
    }
  }

  @WritingConverter
  static class MoneyToText implements Converter<Money, String> {
    @Override
    public String convert(Money money) {
      return money.cents() + "c";
    }
  }

  @ReadingConverter
  static class TextToMoney implements Converter<String, Money> {
    @Override
    public Money convert(String text) {
      return new Money(Long.parseLong(text.replace("c", "")));
    }
  }

  @Bean
  MongoCustomConversions conversions() {
    return new MongoCustomConversions(List.of(new MoneyToText(), new TextToMoney()));
  }

  @Bean
  MongoTransactionManager transactionManager(MongoDatabaseFactory factory) {
    return new MongoTransactionManager(factory);
  }

  @Bean
  Teller teller() {
    return new Teller();
  }
}
