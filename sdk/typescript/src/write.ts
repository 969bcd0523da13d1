// Encodes and sends a fenced write.

import { randomUUID } from "node:crypto";

import { commit } from "./commit.js";
import { invalidField, LeaseLostError } from "./errors.js";
import { LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import type { Joint } from "./joint.js";
import { decodeResult, isOperation, type Operation, type OperationResult } from "./operations.js";

/** A write may run for 5 s, after 3 s behind a dead instance's transaction. */
const writeAttemptMs = 8000;
const maxBytes = 4 << 20;

export async function write(
  joint: Joint,
  operations: readonly Operation[],
  completeJob: boolean,
): Promise<OperationResult[]> {
  const { main, also } = joint;
  const { name, generation } = main.grant;
  const request = {
    name,
    generation,
    requestId: randomUUID(),
    operations: [...operations],
    completeJob,
  };
  checkOperations(request.operations);
  const { fencedWrite, jointWrite } = LeaseServiceService;
  const bytes =
    also.length === 0
      ? fencedWrite.requestSerialize(request)
      : jointWrite.requestSerialize({ write: request, also });
  if (bytes.length > maxBytes) {
    throw invalidField("operations", `must be at most ${maxBytes} bytes, not ${bytes.length}`);
  }
  const method = {
    ...(also.length === 0 ? fencedWrite : jointWrite),
    requestSerialize: () => bytes,
  };
  joint.signal.throwIfAborted();

  try {
    // It goes on past the end of the tenure, because a replay still returns the first result.
    const reply = await commit("the write", main.transport, method, { name }, writeAttemptMs);
    main.jobCompleted ||= completeJob;
    return reply.results.map(decodeResult);
  } catch (error) {
    if (error instanceof LeaseLostError) main.end(error);
    throw error;
  }
}

function checkOperations(operations: readonly Operation[]): void {
  const count = operations.length;
  if (count < 1 || count > 1024) {
    throw invalidField("operations", `must number from 1 to 1024, not ${count}`);
  }
  if (!operations.every(isOperation)) {
    throw invalidField("operations", "must be made by a FencedCollection");
  }
}
