// Sends a write or a job's completion until its outcome is known, or says that it is not.

import { LeasedError, type Reason, unavailable } from "./errors.js";
import type { Method } from "./instance.js";
import { now } from "./time.js";
import { maxRetryForMs, type Transport } from "./transport.js";

/** How long the service is sure to remember a request id, less a margin. */
const receiptMs = 9 * 60_000;

/** These come after a look at the receipts, and so cover every copy of the request. */
const final: readonly Reason[] = [
  "LEASE_LOST",
  "STALE_GENERATION",
  "EXPECTATION_FAILED",
  "DUPLICATE_KEY",
  "WRITE_TIMEOUT",
];

/** These say that one copy did nothing, and nothing about an earlier copy whose reply was lost. */
const turnedAway: readonly Reason[] = [
  "OVERLOADED",
  "UNAUTHENTICATED",
  "NOT_ALLOWED",
  "WRITE_REJECTED",
  "INVALID_FIELD",
  "UPGRADE_NEEDED",
  "REQUEST_ID_REUSED",
];

export async function commit<Request extends { name: string }, Response>(
  what: string,
  transport: Transport,
  method: Method<Request, Response>,
  request: Request,
  timeoutMs: number,
): Promise<Response> {
  const [startedAt, startedByWall] = [now(), Date.now()];
  // The wall clock, unlike the monotonic one, counts the time that a machine sleeps.
  const age = (): number => Math.max(now() - startedAt, Date.now() - startedByWall);
  // Once the service has forgotten the request id, a copy could apply a second time.
  const until = (): number => (age() > maxRetryForMs ? 0 : startedAt + transport.retryForMs);
  const copies = { mayHaveApplied: false };
  try {
    return await transport.retry(request.name, { until }, (instance, signal) =>
      instance.call(method, request, timeoutMs, signal).catch((error: unknown) => {
        const reason = error instanceof LeasedError ? error.reason : "UNSPECIFIED";
        if (final.includes(reason)) copies.mayHaveApplied &&= age() > receiptMs;
        else if (!turnedAway.includes(reason)) copies.mayHaveApplied = true;
        throw error;
      }),
    );
  } catch (error) {
    if (!copies.mayHaveApplied || !(error instanceof LeasedError)) throw error;
    throw unavailable(`${what} may or may not have been applied: ${error.message}`, error);
  }
}
