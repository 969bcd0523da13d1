// Sends a fenced write until its outcome is known, or says that it is not.

import { randomUUID } from "node:crypto";

import {
  invalidField,
  LeasedError,
  LeaseLostError,
  type Reason,
  unavailable,
  UnavailableError,
} from "./errors.js";
import { FencedWriteRequest, LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import { decodeResult, type Operation, type OperationResult } from "./operations.js";
import type { Tenure } from "./tenure.js";
import { now } from "./time.js";

/** A write may run for 5 s, after 3 s behind a dead instance's transaction. */
const writeAttemptMs = 8000;
/** How long the service is sure to remember a request id, less a margin. */
const receiptMs = 9 * 60_000;
const maxBytes = 4 << 20;

/**
 * The refusals that come after a look at the receipts, and so cover every copy of the request.
 * Any other, such as NOT_ALLOWED, says nothing about an earlier copy whose reply was lost.
 */
const final: readonly Reason[] = [
  "STALE_GENERATION",
  "EXPECTATION_FAILED",
  "DUPLICATE_KEY",
  "WRITE_TIMEOUT",
];

export async function write(
  tenure: Tenure,
  operations: readonly Operation[],
  completeJob: boolean,
): Promise<OperationResult[]> {
  const { name, generation } = tenure.grant;
  const request = encode({
    name,
    generation,
    requestId: randomUUID(),
    operations: [...operations],
    completeJob,
  });
  const method = { ...LeaseServiceService.fencedWrite, requestSerialize: () => request };
  tenure.signal.throwIfAborted();

  const startedAt = now();
  // It goes on past the end of the tenure, because a replay still returns the first result.
  const until = (): number => startedAt + tenure.transport.retryForMs;
  const earlier = { mayHaveApplied: false };
  try {
    const reply = await tenure.transport.retry(name, { until }, (instance, signal) =>
      instance.call(method, undefined, writeAttemptMs, signal).catch((error: unknown) => {
        if (error instanceof UnavailableError || signal.aborted) earlier.mayHaveApplied = true;
        throw error;
      }),
    );
    tenure.jobCompleted ||= completeJob;
    return reply.results.map(decodeResult);
  } catch (error) {
    if (error instanceof LeaseLostError) tenure.end(error);
    if (!earlier.mayHaveApplied || !(error instanceof LeasedError)) throw error;
    if (final.includes(error.reason) && now() - startedAt < receiptMs) throw error;
    throw unavailable(`the write may or may not have been applied: ${error.message}`, error);
  }
}

function encode(request: FencedWriteRequest): Buffer {
  const count = request.operations.length;
  if (count < 1 || count > 1024) {
    throw invalidField("operations", `must number from 1 to 1024, not ${count}`);
  }
  if (!request.operations.every((operation?: Partial<Operation>) => operation?.collection)) {
    throw invalidField("operations", "must be made by a FencedCollection");
  }
  const bytes = Buffer.from(FencedWriteRequest.encode(request).finish());
  if (bytes.length > maxBytes) {
    throw invalidField("operations", `must be at most ${maxBytes} bytes, not ${bytes.length}`);
  }
  return bytes;
}
