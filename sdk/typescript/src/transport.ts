// Chooses instances, and retries.

import {
  ClosedError,
  invalidField,
  isTransient,
  type LeasedError,
  unavailable,
  UnavailableError,
} from "./errors.js";
import { Instance, type Method } from "./instance.js";
import { checkRange, type ClientOptions } from "./options.js";
import { Scope } from "./signals.js";
import { clamp, jitter, now, sleep } from "./time.js";

/** Longer than the 3 s for which a dead instance can hold up a live one. */
export const attemptMs = 4000;
/** Half the time for which the service remembers a request id. */
export const maxRetryForMs = 300_000;
/** How long an instance that failed stays last in line. */
const penaltyMs = 30_000;

export interface Retry {
  /** The monotonic time after which no further attempt starts. */
  until: () => number;
  signal?: AbortSignal | undefined;
  /** Hears of each transient failure, once every instance has had its turn. */
  onFailure?: ((error: LeasedError) => void) | undefined;
}

export class Transport {
  readonly retryForMs: number;
  readonly #instances: Instance[];
  readonly #open = new Scope();

  constructor(endpoints: readonly string[], options: ClientOptions) {
    if (!(endpoints instanceof Array) || endpoints.length === 0) {
      throw invalidField("endpoints", "must be an array of at least one HOST:PORT");
    }
    this.retryForMs = options.retryForMs ?? 30_000;
    checkRange("retry_for", this.retryForMs, 1, maxRetryForMs);
    this.#instances = endpoints.map((address) => new Instance(address, options));
  }

  /** Aborts when the client is closed. */
  get closed(): AbortSignal {
    return this.#open.signal;
  }

  /** The name's favourite among the instances that work or, if none does, the one tried longest ago. */
  pick(name: string): Instance {
    const forgiven = now() - penaltyMs;
    return this.#instances
      .map((instance) => ({
        instance,
        failedAt: Math.max(instance.failedAt, instance.shedAt, forgiven),
        rank: rank(instance.address + name),
      }))
      .sort((a, b) => a.failedAt - b.failedAt || Number(b.rank - a.rank))
      .reduce((first) => first).instance;
  }

  /** Records a transient failure, and pauses unless another instance has yet to be tried. */
  async backOff(
    instance: Instance,
    error: LeasedError,
    failures: number,
    signal: AbortSignal,
  ): Promise<void> {
    if (error instanceof UnavailableError) instance.failedAt = now();
    else instance.shedAt = now();
    const rounds = failures / this.#instances.length;
    const pause = Number.isInteger(rounds) ? jitter(Math.min(20 * 2 ** rounds, 500)) : 0;
    await sleep(Math.max(pause, Number(error.details.retry_after_ms) || 0), signal);
  }

  /** Repeats an attempt, on one instance after another, until it gets a definite answer. */
  async retry<Result>(
    name: string,
    retry: Retry,
    attempt: (instance: Instance, signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const scope = new Scope(this.closed, retry.signal);
    let unknown: UnavailableError | undefined;
    try {
      for (let failures = 1; ; failures++) {
        scope.signal.throwIfAborted();
        const instance = this.pick(name);
        try {
          return await attempt(instance, scope.signal);
        } catch (error) {
          if (scope.signal.aborted || !isTransient(error)) throw error;
          if (error instanceof UnavailableError) unknown = error;
          if (failures >= this.#instances.length) retry.onFailure?.(error);
          await this.backOff(instance, error, failures, scope.signal);
          // OVERLOADED speaks for one copy of the request, not for an earlier one.
          if (now() >= retry.until()) throw unknown ?? error;
        }
      }
    } finally {
      scope.close();
    }
  }

  /** Sends a request that is safe to repeat as it is. */
  call<Request extends { name: string }, Response>(
    method: Method<Request, Response>,
    request: Request,
    withinMs = this.retryForMs,
  ): Promise<Response> {
    const end = now() + withinMs;
    const timeoutMs = attemptWithin(withinMs);
    return this.retry(request.name, { until: () => end }, (instance, signal) =>
      instance.call(method, request, timeoutMs, signal),
    );
  }

  close(): void {
    this.#open.abort(new ClosedError("CLIENT_CLOSED", "the client is closed"));
    for (const instance of this.#instances) instance.close();
  }
}

/** How long one attempt may take, if a call is to have two within that time. */
export function attemptWithin(withinMs: number): number {
  return clamp(withinMs / 2, 1000, attemptMs);
}

/** FNV-1a, then mixed. Every client has this hash, so that a lease's calls meet in one place. */
function rank(text: string): bigint {
  let sum = 0xcbf29ce484222325n;
  for (const byte of Buffer.from(text))
    sum = BigInt.asUintN(64, (sum ^ BigInt(byte)) * 0x100000001b3n);
  const mix = (value: bigint): bigint =>
    BigInt.asUintN(64, (value ^ (value >> 32n)) * 0x9e3779b97f4a7c15n);
  return mix(mix(sum));
}

/** For a reply that lacks what the API promises, as from something that is not leased. */
export function required<Value>(value: Value | undefined, field: string): Value {
  if (value === undefined) throw unavailable(`the reply has no ${field}`);
  return value;
}
