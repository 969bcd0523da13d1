// A watch that outlives its connections.

import type { StatusObject } from "@grpc/grpc-js";

import type { OptionNames } from "./arguments.js";
import { invalidField, isTransient, type LeasedError, unavailable } from "./errors.js";
import { EventType, type WatchRequest, type WatchResponse } from "./gen/leased/v1/lease_service.js";
import type { Instance } from "./instance.js";
import { checkLabel, checkName } from "./options.js";
import { Scope } from "./signals.js";
import { fromStatus } from "./status.js";
import type { Transport } from "./transport.js";

/** Two missed heartbeats, and a margin. */
const silenceMs = 11_000;

export interface WatchOptions {
  /** One lease. With neither a name nor a prefix, every lease. */
  name?: string;
  prefix?: string;
  /** Resumes after the event that carried this cursor. */
  cursor?: string;
  signal?: AbortSignal;
}

export const watchOptions: OptionNames<WatchOptions> = {
  name: true,
  prefix: true,
  cursor: true,
  signal: true,
};

export async function* watch(
  transport: Transport,
  options: WatchOptions,
): AsyncGenerator<WatchResponse, void> {
  const { name = "", prefix = "" } = options;
  if (options.name !== undefined) checkName(name);
  checkLabel("prefix", prefix);
  if (name && prefix) throw invalidField("prefix", "cannot be given with a name");
  let cursor = options.cursor ?? "";
  const scope = new Scope(transport.closed, options.signal);
  try {
    for (let failures = 1; ; failures++) {
      scope.signal.throwIfAborted();
      const instance = transport.pick(name || prefix);
      try {
        for await (const event of stream(instance, { name, prefix, cursor }, scope.signal)) {
          // A snapshot cannot be resumed in the middle, so its beginning clears the cursor.
          if (event.cursor || event.type === EventType.SNAPSHOT_BEGIN) cursor = event.cursor;
          if (event.cursor) failures = 1;
          yield event;
        }
      } catch (error) {
        if (scope.signal.aborted || !isTransient(error)) throw error;
        await transport.backOff(instance, error, failures, scope.signal);
      }
    }
  } finally {
    scope.close();
  }
}

/** One call's events. It always ends by throwing. */
async function* stream(
  instance: Instance,
  request: WatchRequest,
  signal: AbortSignal,
): AsyncGenerator<WatchResponse, void> {
  const call = instance.watch(request);
  const cancel = (): void => {
    call.cancel();
  };
  // Cancelling emits an error, perhaps after the loop below has stopped listening.
  call.on("error", () => undefined);
  signal.addEventListener("abort", cancel);
  let failure: LeasedError | undefined;
  const expectEvent = (): NodeJS.Timeout =>
    setTimeout(() => {
      failure = unavailable(`no heartbeat from ${instance.address}`);
      cancel();
    }, silenceMs);
  let timer = expectEvent();
  try {
    for await (const event of call as AsyncIterable<WatchResponse>) {
      // The time that the consumer takes is not silence.
      clearTimeout(timer);
      if (signal.aborted) break;
      yield event;
      timer = expectEvent();
    }
  } catch (error) {
    failure ??= fromStatus(error as StatusObject, instance.address);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", cancel);
    cancel();
  }
  signal.throwIfAborted();
  throw failure ?? unavailable(`${instance.address} ended the watch`);
}
