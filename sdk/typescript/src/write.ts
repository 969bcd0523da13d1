// Encodes and sends a fenced write.

import { randomUUID } from "node:crypto";

import { commit } from "./commit.js";
import { invalidField, LeaseLostError } from "./errors.js";
import { FencedWriteRequest, LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import { decodeResult, isOperation, type Operation, type OperationResult } from "./operations.js";
import type { Tenure } from "./tenure.js";

/** A write may run for 5 s, after 3 s behind a dead instance's transaction. */
const writeAttemptMs = 8000;
const maxBytes = 4 << 20;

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

  try {
    // It goes on past the end of the tenure, because a replay still returns the first result.
    const reply = await commit("the write", tenure.transport, method, { name }, writeAttemptMs);
    tenure.jobCompleted ||= completeJob;
    return reply.results.map(decodeResult);
  } catch (error) {
    if (error instanceof LeaseLostError) tenure.end(error);
    throw error;
  }
}

function encode(request: FencedWriteRequest): Buffer {
  const count = request.operations.length;
  if (count < 1 || count > 1024) {
    throw invalidField("operations", `must number from 1 to 1024, not ${count}`);
  }
  if (!request.operations.every(isOperation)) {
    throw invalidField("operations", "must be made by a FencedCollection");
  }
  const bytes = Buffer.from(FencedWriteRequest.encode(request).finish());
  if (bytes.length > maxBytes) {
    throw invalidField("operations", `must be at most ${maxBytes} bytes, not ${bytes.length}`);
  }
  return bytes;
}
