// Stands for election until the work has run to its end.

import { acquire } from "./acquire.js";
import { invalidField, isTransient, type LeasedError, LeaseLostError } from "./errors.js";
import { Lease } from "./lease.js";
import type { LeaseOptions } from "./options.js";
import { refreshOnRead, Scope } from "./signals.js";
import type { Tenure } from "./tenure.js";
import { jitter, sleep } from "./time.js";
import type { Transport } from "./transport.js";

/** Gives a healthier standby the first try after a loss. */
const pauseMs = 250;

/** "unreachable" means that no instance answers, so it is not known whether anyone leads. */
export type Status = "standby" | "leading" | "unreachable" | "idle";

/** signal aborts when the work must stop: on a loss, or when the caller's signal does. */
export type Work<Result> = (lease: Lease, signal: AbortSignal) => Result | Promise<Result>;

export interface LeadOptions extends LeaseOptions {
  /** Stops the wait or the work. The lease is renewed until the work has returned. */
  signal?: AbortSignal;
  /** Hears each change of status, with the error behind it if there is one. */
  onStatus?: (status: Status, cause?: LeasedError) => void;
}

type Report = NonNullable<LeadOptions["onStatus"]>;

export async function lead<Result>(
  transport: Transport,
  name: string,
  work: Work<Result>,
  options: LeadOptions,
): Promise<Result> {
  if (typeof work !== "function") throw invalidField("work", "must be a function");
  const report = reporter(options.onStatus);
  const onContact = (error: LeasedError | undefined): void => {
    report(error ? "unreachable" : "standby", error);
  };
  const scope = new Scope(options.signal, transport.closed);
  const forever = { ...options, waitMs: Infinity, signal: scope.signal };
  try {
    for (;;) {
      const tenure = await acquire(transport, name, forever, onContact).catch((error: unknown) => {
        if (scope.signal.aborted || !isTransient(error)) throw error;
        onContact(error);
      });
      const outcome = tenure && (await serve(tenure, work, scope.signal, report));
      if (outcome) return outcome.result;
      await sleep(jitter(pauseMs), scope.signal);
    }
  } finally {
    scope.close();
    report("idle");
  }
}

/** Runs the work for one tenure, then releases. It returns nothing if the tenure was lost. */
async function serve<Result>(
  tenure: Tenure,
  work: Work<Result>,
  cancel: AbortSignal,
  report: Report,
): Promise<{ result: Result } | undefined> {
  const lease = new Lease(tenure);
  const scope = new Scope(tenure.signal, cancel);
  refreshOnRead(scope.signal, () => tenure.loss());
  const reportLoss = (): void => {
    const loss = tenure.loss();
    if (tenure.lost) report(loss?.endReason ? "standby" : "unreachable", loss);
  };
  tenure.signal.addEventListener("abort", reportLoss);
  try {
    scope.signal.throwIfAborted();
    report("leading");
    const result = await work(lease, scope.signal);
    if (tenure.jobCompleted) return { result };
    if (tenure.lost) return undefined;
    if (!tenure.grant.jobKey || !lease.held) return { result };
    // Work that returns because it was told to stop has not finished its job.
    cancel.throwIfAborted();
    return await lease.release({ completeJob: true }).then(
      () => ({ result }),
      (error: unknown) => {
        if (!(error instanceof LeaseLostError)) throw error;
        report("standby", error);
        return undefined;
      },
    );
  } catch (error) {
    if (!tenure.lost) throw error;
    return undefined;
  } finally {
    // The work's outcome matters more than this one: an unreleased lease lapses by itself.
    await lease.release().catch(() => undefined);
    scope.close();
  }
}

function reporter(listener: Report | undefined): Report {
  let last: Status | undefined;
  return (status, cause) => {
    if (status === last) return;
    last = status;
    try {
      listener?.(status, cause);
    } catch (error) {
      process.emitWarning(`onStatus threw ${String(error)}`);
    }
  };
}
