// Gets a tenure, and leaves none behind if it gives up.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";

import {
  LeasedError,
  LeaseHeldError,
  LeaseLostError,
  unavailable,
  UnavailableError,
} from "./errors.js";
import type { Lease as Grant } from "./gen/leased/v1/lease.js";
import {
  type AcquireRequest,
  type AcquireResponse,
  LeaseServiceService,
} from "./gen/leased/v1/lease_service.js";
import { healthCheck, type Instance, type Method } from "./instance.js";
import { defaultTtlMs } from "./options.js";
import type { Terms } from "./period.js";
import { Scope } from "./signals.js";
import { Tenure } from "./tenure.js";
import { clamp, jitter, now, sleep, toDuration } from "./time.js";
import { attemptMs, required, type Transport } from "./transport.js";

/** The API has no "forever", so this stands for it. */
const longestWaitMs = 100 * 365 * 86_400_000;
/** Together well under the 10 s for which the service keeps a waiter's place. */
const probeIntervalMs = 1000;
const probeTimeoutMs = 2000;
/** Bounds how long a cancellation takes when the service is down. */
const handBackMs = 2000;
const requeueMs = 200;

/** Short waits cost no read, and a standby makes fewer than a holder makes renewals. */
const firstStateReadMs = 1000;
const stateReadIntervalMs = 10_000;

/** Hears how a wait is going. */
export interface WaitListener {
  /** Gets undefined when the service answers, and the error when no instance does. */
  onContact?: (error: LeasedError | undefined) => void;
  /** Gets LEASE_DISABLED each time that the lease is seen to be disabled. */
  onDisabled?: (refusal: LeasedError) => void;
}

export async function acquire(
  transport: Transport,
  name: string,
  options: Terms,
  waitUntil: number,
  listener: WaitListener,
): Promise<Tenure> {
  for (;;) {
    try {
      return await acquireOnce(transport, name, options, waitUntil, listener);
    } catch (error) {
      if (options.signal?.aborted) throw error;
      if (error instanceof LeaseHeldError && waitUntil === Infinity) {
        // The service ends a wait at the call's deadline, which a proxy may have set.
        await sleep(jitter(requeueMs), options.signal ?? transport.closed);
        continue;
      }
      // The tenure ended before the client could use it. That takes a new request.
      if (!(error instanceof LeaseLostError) || now() >= waitUntil + transport.retryForMs)
        throw error;
    }
  }
}

async function acquireOnce(
  transport: Transport,
  name: string,
  options: Terms,
  waitUntil: number,
  listener: WaitListener,
): Promise<Tenure> {
  const { signal } = options;
  signal?.throwIfAborted();
  const request: AcquireRequest = {
    name,
    holder: options.holder ?? `${hostname()}:${process.pid}`,
    ttl: toDuration(options.ttlMs ?? defaultTtlMs),
    wait: undefined,
    requestId: randomUUID(),
    value: options.value ?? "",
    lockDelay: toDuration(options.lockDelayMs ?? 0),
    jobKey: options.jobKey ?? "",
    nonce: "",
    slot: options.slot,
  };
  const method = methodFor(options.seats ?? 1);
  const sentAt = now();
  const giveUpAt = Math.max(waitUntil, sentAt + transport.retryForMs);
  const retry = { until: () => giveUpAt, signal, onFailure: listener.onContact };
  let grant: Grant | undefined;
  try {
    grant = await transport.retry(name, retry, (instance, stop) =>
      queue(instance, method, request, clamp(waitUntil - now(), 0, longestWaitMs), stop, listener),
    );
    const tenure = new Tenure(transport, grant, sentAt, options.guardMs);
    await tenure.start(signal);
    return tenure;
  } catch (error) {
    if (grant || signal?.aborted || error instanceof UnavailableError) {
      await handBack(transport, method, request, grant);
    }
    throw error;
  }
}

type AcquireMethod = Method<AcquireRequest, AcquireResponse>;

function methodFor(seats: number): AcquireMethod {
  if (seats === 1) return LeaseServiceService.acquire;
  const method = LeaseServiceService.acquireSeat;
  return { ...method, requestSerialize: (acquire) => method.requestSerialize({ acquire, seats }) };
}

async function queue(
  instance: Instance,
  method: AcquireMethod,
  request: AcquireRequest,
  waitMs: number,
  signal: AbortSignal,
  listener: WaitListener,
): Promise<Grant> {
  const scope = new Scope(signal);
  if (waitMs > 0) void probe(instance, scope, listener);
  if (listener.onDisabled)
    void followDisabled(instance, request.name, scope.signal, listener.onDisabled);
  try {
    const { lease } = await instance.call(
      method,
      { ...request, wait: toDuration(waitMs) },
      waitMs + attemptMs,
      scope.signal,
    );
    return required(lease, "lease");
  } finally {
    scope.close();
  }
}

/** A queue is as silent as a frozen instance. This tells them apart, and aborts for the latter. */
async function probe(instance: Instance, scope: Scope, listener: WaitListener): Promise<void> {
  try {
    while (await instance.call(healthCheck, undefined, probeTimeoutMs, scope.signal)) {
      if (!scope.signal.aborted) listener.onContact?.(undefined);
      await sleep(jitter(probeIntervalMs), scope.signal);
    }
    scope.abort(unavailable(`${instance.address} is draining or cannot reach MongoDB`));
  } catch (error) {
    scope.abort(error);
  }
}

/** A waiter stays queued while the lease is disabled, so only the lease's state shows that. */
async function followDisabled(
  instance: Instance,
  name: string,
  signal: AbortSignal,
  onDisabled: (refusal: LeasedError) => void,
): Promise<void> {
  for (let delayMs = firstStateReadMs; !signal.aborted; delayMs = stateReadIntervalMs) {
    await sleep(jitter(delayMs), signal);
    try {
      const { state } = await instance.call(LeaseServiceService.get, { name }, attemptMs, signal);
      if (state?.disabled) {
        const reason = state.disabledReason;
        const message = `the lease is disabled: ${reason || "no reason was given"}`;
        onDisabled(new LeasedError("LEASE_DISABLED", message, { reason }));
      }
    } catch (error) {
      // An outage shows in the queued request itself.
      if (error instanceof LeasedError && error.reason === "NOT_ALLOWED") return;
    }
  }
}

/** Releases what the request was granted, if anything. A replay that does not wait finds out. */
async function handBack(
  transport: Transport,
  method: AcquireMethod,
  request: AcquireRequest,
  known: Grant | undefined,
): Promise<void> {
  try {
    const grant = known ?? (await transport.call(method, request, handBackMs)).lease;
    const { name, generation } = required(grant, "lease");
    const release = { name, generation, completeJob: false, outcome: undefined };
    await transport.call(LeaseServiceService.release, release, handBackMs);
  } catch {
    // Either nothing was granted, or it lapses within one TTL.
  }
}
