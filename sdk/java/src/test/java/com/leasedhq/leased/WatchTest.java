package com.leasedhq.leased;

import static com.leasedhq.leased.ScriptedService.*;
import static org.junit.jupiter.api.Assertions.*;

import com.leasedhq.leased.v1.EventType;
import com.leasedhq.leased.v1.WatchResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(60)
class WatchTest {
  @RegisterExtension final ScriptedService service = new ScriptedService();

  @Test
  void itResumesFromItsCursorButNeverFromTheMiddleOfASnapshot() throws Exception {
    Watch watch = service.client.watchPrefix("jobs/");
    List<WatchResponse> seen = new ArrayList<>();
    FutureTask<Void> reader =
        new FutureTask<>(
            () -> {
              for (WatchResponse event = watch.next(); event != null; event = watch.next()) {
                seen.add(event);
              }
              return null;
            });
    new Thread(reader).start();
    List<WatchResponse> events =
        List.of(
            WatchResponse.newBuilder()
                .setType(EventType.EVENT_TYPE_ACQUIRED)
                .setCursor("one")
                .build(),
            WatchResponse.newBuilder().setType(EventType.EVENT_TYPE_SNAPSHOT_BEGIN).build());
    for (WatchResponse event : events) {
      int index = events.indexOf(event);
      eventually(() -> service.watchers.size() > index);
      service.watchers.get(index).events().onNext(event);
      refuse("STORE_UNAVAILABLE").before(service.watchers.get(index).events());
    }
    eventually(() -> service.watchers.size() == 3);
    watch.close();
    reader.get();
    assertEquals(events, seen);
    assertEquals(List.of("", "one", ""), service.watchers.stream().map(Watcher::cursor).toList());
  }
}
