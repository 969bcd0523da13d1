package com.example.settlement;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.boot.SpringApplication;
import org.springframework.data.mongodb.MongoTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/**
 * The application, with a freeze at the worst moment: between two payments, in code that swallows an
 * interrupt. A freeze at a random moment would prove little, since a write conflict or the interrupt
 * would mostly end the stale run without any fence.
 */
final class FreezingApplication implements TransactionExecutionListener {
  static final int PAYMENTS_BEFORE_FREEZE = 5;

  /** The one copy that freezes creates this file. */
  private static final Path MARKER = Path.of("frozen");

  private final AtomicInteger commits = new AtomicInteger();

  private FreezingApplication(MongoTransactionManager transactions) {
    transactions.addListener(this);
  }

  public static void main(String[] arguments) {
    SpringApplication.from(Application::main).with(FreezingApplication.class).run(arguments);
  }

  @Override
  public void afterCommit(TransactionExecution transaction, Throwable failure) {
    if (failure != null || commits.incrementAndGet() != PAYMENTS_BEFORE_FREEZE) {
      return;
    }
    try {
      Files.createFile(MARKER);
      System.out.println("freezing");
      new ProcessBuilder("sh", "-c", "kill -STOP " + ProcessHandle.current().pid()).start();
      Thread.sleep(Duration.ofMinutes(10).toMillis());
    } catch (InterruptedException loss) {
      System.out.println("carrying on after the loss");
    } catch (FileAlreadyExistsException otherCopyFroze) {
      System.out.println("carrying on as the successor");
    } catch (IOException broken) {
      throw new UncheckedIOException(broken);
    }
  }
}
