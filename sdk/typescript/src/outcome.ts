// Tells the lease's history how work ended.

import { inspect } from "node:util";

import { HandoverError, LeaseLostError } from "./errors.js";
import { type Outcome, OutcomeKind } from "./gen/leased/v1/job.js";

const maxErrorBytes = 1024;

export const completed: Outcome = {
  kind: OutcomeKind.COMPLETED,
  exitStatus: 0,
  signal: "",
  error: "",
};

/** The outcome of work that threw, or that returned because stop, its signal, had aborted. */
export function unfinished(error: unknown, stop: AbortSignal): Outcome {
  if (!stop.aborted) return withError(OutcomeKind.FAILED, error);
  const kind = isNamed(stop.reason, "TimeoutError") ? OutcomeKind.TIMED_OUT : OutcomeKind.STOPPED;
  return withError(kind, isInterruption(error) ? stop.reason : error);
}

/** Whether the error only says that the work was told to stop. */
export function isInterruption(error: unknown): boolean {
  return (
    error instanceof LeaseLostError ||
    error instanceof HandoverError ||
    isNamed(error, "AbortError")
  );
}

function isNamed(error: unknown, name: string): boolean {
  return error instanceof Error && error.name === name;
}

/** Neither a huge text nor a broken one may fail the release. */
function withError(kind: OutcomeKind, error: unknown): Outcome {
  const text = error instanceof Error ? String(error) : inspect(error);
  return { ...completed, kind, error: Buffer.from(text).toString("utf8", 0, maxErrorBytes) };
}
