package com.leasedhq.leased.spring;

import com.leasedhq.leased.Lease;
import com.mongodb.client.ClientSession;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoCluster;
import com.mongodb.client.MongoCollection;
import com.mongodb.client.MongoDatabase;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import org.springframework.cglib.proxy.Callback;
import org.springframework.cglib.proxy.CallbackFilter;
import org.springframework.cglib.proxy.Enhancer;
import org.springframework.cglib.proxy.InvocationHandler;
import org.springframework.cglib.proxy.NoOp;
import org.springframework.util.ReflectionUtils;

/**
 * A client, database or collection of the driver that chooses its connection at each call: the
 * tenure's if the calling thread has a lease, and else the application's own.
 *
 * <p>Spring Data, GridFS and applications all keep such handles for longer than a tenure, so the
 * choice cannot be made when one is handed out. Instead a handle remembers the calls that derived
 * it from the client, and repeats them on the tenure's client. They do no I/O.
 */
final class RoutedHandle implements InvocationHandler {
  private static final Set<Class<?>> HANDLES =
      Set.of(MongoCluster.class, MongoDatabase.class, MongoCollection.class);

  /** These touch no data. Any other method is routed, also one that a later driver adds. */
  private static final Set<String> LOCAL =
      Set.of(
          "appendMetadata",
          "close",
          "getClusterDescription",
          "getCodecRegistry",
          "getDocumentClass",
          "getName",
          "getNamespace",
          "getReadConcern",
          "getReadPreference",
          "getTimeout",
          "getWriteConcern");

  /** Leaves the methods of Object to the second callback, which does not override them. */
  private static final CallbackFilter DRIVER_METHODS =
      method -> method.getDeclaringClass() == Object.class ? 1 : 0;

  private final Routes routes;
  private final Object own;
  private final Function<MongoClient, Object> derive;

  /** What all the handles of one client share. */
  record Routes(
      MongoClient own, TenureClients tenures, SameDeployment deployment, UnfencedWrites unfenced) {}

  /**
   * The superclass of every handle. A java.lang.reflect.Proxy would not do: Spring Data takes one
   * for its own, already bound to the session, and would run its calls outside the transaction.
   */
  static class Routed {}

  private RoutedHandle(Routes routes, Object own, Function<MongoClient, Object> derive) {
    this.routes = routes;
    this.own = own;
    this.derive = derive;
  }

  static MongoClient client(Routes routes) {
    return new RoutedHandle(routes, routes.own(), client -> client).as(MongoClient.class);
  }

  static boolean isRouted(Object handle) {
    return handle instanceof Routed;
  }

  private <T> T as(Class<T> type) {
    Enhancer enhancer = new Enhancer();
    enhancer.setSuperclass(Routed.class);
    enhancer.setInterfaces(new Class<?>[] {type});
    enhancer.setCallbacks(new Callback[] {this, NoOp.INSTANCE});
    enhancer.setCallbackFilter(DRIVER_METHODS);
    return type.cast(enhancer.create());
  }

  @Override
  public Object invoke(Object proxy, Method method, Object[] arguments) {
    if (LOCAL.contains(method.getName())) {
      return call(method, own, arguments);
    }
    if (HANDLES.contains(method.getReturnType())) {
      Function<MongoClient, Object> next = client -> call(method, derive.apply(client), arguments);
      return new RoutedHandle(routes, call(method, own, arguments), next)
          .as(method.getReturnType());
    }

    List<Lease> leases = CurrentLease.all();
    if (leases.isEmpty()) {
      requireSessionOf(routes.own(), arguments);
      routes.unfenced().notice(own, method.getName());
      return call(method, own, arguments);
    }
    MongoClient fenced = routes.tenures().get(leases);
    requireSessionOf(fenced, arguments);
    if (own instanceof MongoCollection<?> collection) {
      routes.deployment().require(fenced, collection.getNamespace());
    }
    return call(method, derive.apply(fenced), arguments);
  }

  /** A transaction cannot move to another connection, and so cannot gain or lose a fence. */
  private static void requireSessionOf(MongoClient client, Object[] arguments) {
    if (arguments.length > 0
        && arguments[0] instanceof ClientSession session
        && session.getOriginator() != client) {
      List<String> names = CurrentLease.all().stream().map(Lease::name).toList();
      throw new IllegalStateException(
          "this thread holds the leases "
              + names
              + ", but its MongoDB transaction or session began under others or none. Begin and"
              + " end it inside the method that holds the lease: move @Transactional to a bean"
              + " that the method calls");
    }
  }

  private static Object call(Method method, Object target, Object[] arguments) {
    return ReflectionUtils.invokeMethod(method, target, arguments);
  }
}
