import { setMaxListeners } from "node:events";

/**
 * A controller that also aborts when one of its parents does. Unlike AbortSignal.any, which on
 * Node 20 leaks into a parent that lives long, it can be detached.
 */
export class Scope extends AbortController {
  readonly #detached = new AbortController();

  constructor(...parents: (AbortSignal | undefined)[]) {
    super();
    // Any number of calls may run in one scope.
    setMaxListeners(0, this.signal);
    for (const parent of parents) {
      if (parent?.aborted) this.abort(parent.reason);
      const follow = (): void => {
        this.abort(parent?.reason);
      };
      parent?.addEventListener("abort", follow);
      this.#detached.signal.addEventListener("abort", () => {
        parent?.removeEventListener("abort", follow);
      });
    }
  }

  /** Stops whatever still runs in the scope, and lets go of the parents. */
  close(): void {
    this.#detached.abort(null);
    this.abort();
  }
}

/**
 * Makes every look at the signal call refresh first. Timers do not fire while the event loop is
 * blocked, so without this a long computation would go on reading "not aborted" past the deadline.
 */
export function refreshOnRead(signal: AbortSignal, refresh: () => unknown): void {
  const read = (property: "aborted" | "reason"): unknown => {
    refresh();
    return Reflect.get(AbortSignal.prototype, property, signal);
  };
  Object.defineProperties(signal, {
    aborted: { get: () => read("aborted") },
    reason: { get: () => read("reason") },
    throwIfAborted: {
      value: () => {
        if (signal.aborted) throw signal.reason;
      },
    },
  });
}
