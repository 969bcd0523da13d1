// Stands for election until the work has run to its end.

import { types } from "node:util";

import { acquire } from "./acquire.js";
import type { OptionNames } from "./arguments.js";
import { invalidField, isTransient, LeasedError, LeaseLostError } from "./errors.js";
import { Lease } from "./lease.js";
import { type LeaseOptions, leaseOptions } from "./options.js";
import { completed, isInterruption, unfinished } from "./outcome.js";
import { choosePeriod, type Terms } from "./period.js";
import { refreshOnRead, Scope } from "./signals.js";
import type { Tenure } from "./tenure.js";
import { jitter, now, sleep } from "./time.js";
import type { Transport } from "./transport.js";
import { warn } from "./warn.js";

/**
 * The pause after a loss gives a healthier standby the first try. It doubles with each loss, so that
 * work which always outlasts its lease does not spin, and starts afresh after a steady tenure.
 */
const firstBackoffMs = 500;
const longestBackoffMs = 30_000;
const steadyTenureMs = 60_000;
/** A banned holder asks again at this interval, because an operator can lift a ban early. */
const banRetryMs = 5000;

/** "unreachable" means that no instance answers, so it is not known whether anyone leads. */
export type Status = "standby" | "leading" | "unreachable" | "idle";

/** signal aborts when the work must stop: on a loss, or when the caller's signal does. */
export type Work<Result> = (lease: Lease, signal: AbortSignal) => Result | Promise<Result>;

export interface LeadOptions extends LeaseOptions {
  /** How long to queue before LeaseHeldError; for ever by default. 0 skips a run that another has. */
  waitMs?: number;
  /** Stops the wait or the work. The lease is renewed until the work has returned. */
  signal?: AbortSignal;
  /** Hears each change of status, with the error behind it if there is one. */
  onStatus?: (status: Status, cause?: LeasedError) => void;
}

export const leadOptions: OptionNames<LeadOptions> = {
  ...leaseOptions,
  waitMs: true,
  signal: true,
  onStatus: true,
};

type Report = NonNullable<LeadOptions["onStatus"]>;

export async function lead<Result>(
  transport: Transport,
  name: string,
  work: Work<Result>,
  options: LeadOptions,
): Promise<Result> {
  // Calling a generator runs none of it, and its job would count as done.
  if (typeof work !== "function" || types.isGeneratorFunction(work)) {
    throw invalidField("work", "must be a function, and not a generator");
  }
  const report = reporter(name, options.onStatus);
  const terms = choosePeriod(options, Date.now());
  const scope = new Scope(options.signal, transport.closed);
  try {
    for (let backoffMs = firstBackoffMs; ; backoffMs = Math.min(2 * backoffMs, longestBackoffMs)) {
      const tenure = await stand(transport, name, terms, scope.signal, report);
      const grantedAt = now();
      const served = await serve(tenure, work, scope.signal, report);
      if (served) return served.result;
      if (now() - grantedAt >= steadyTenureMs) backoffMs = firstBackoffMs;
      await sleep(jitter(backoffMs), scope.signal);
    }
  } finally {
    scope.close();
    report("idle");
  }
}

/**
 * Waits for the next tenure, and gives each of an operator's reasons once. Only a wait without end
 * goes on through outages and bans.
 */
async function stand(
  transport: Transport,
  name: string,
  terms: Terms,
  signal: AbortSignal,
  report: Report,
): Promise<Tenure> {
  const said = new Set<string>();
  const onDisabled = (refusal: LeasedError): void => {
    if (!said.has(refusal.message)) warn(name, "still waiting", refusal);
    said.add(refusal.message);
  };
  const onContact = (error: LeasedError | undefined): void => {
    report(error ? "unreachable" : "standby", error);
  };
  const { waitMs = Infinity } = terms;
  const waiting = { ...terms, waitMs, signal };
  for (;;) {
    try {
      return await acquire(transport, name, waiting, { onContact, onDisabled });
    } catch (error) {
      if (signal.aborted || waitMs !== Infinity || !(error instanceof LeasedError)) throw error;
      if (["HOLDER_BANNED", "LEASE_DISABLED"].includes(error.reason)) {
        onContact(undefined);
        onDisabled(error);
        await sleep(jitter(banRetryMs), signal);
      } else if (isTransient(error)) {
        onContact(error);
        await sleep(jitter(firstBackoffMs), signal);
      } else {
        throw error as LeasedError;
      }
    }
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
    const stopped = scope.signal.aborted && !tenure.jobCompleted;
    tenure.outcome ??= stopped ? unfinished(scope.signal.reason, scope.signal) : completed;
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
    tenure.outcome ??= unfinished(error, scope.signal);
    if (!tenure.lost) throw error;
    if (!isInterruption(error)) {
      warn(lease.name, "the work failed after it was told to stop", error);
    }
    return undefined;
  } finally {
    // The work's outcome matters more than this one: an unreleased lease lapses by itself.
    await lease.release().catch((error: unknown) => {
      warn(lease.name, "was not released, and will lapse", error);
    });
    scope.close();
  }
}

function reporter(name: string, listener: Report | undefined): Report {
  if (listener !== undefined && typeof listener !== "function") {
    throw invalidField("onStatus", "must be a function");
  }
  let last: Status | undefined;
  return (status, cause) => {
    if (status === last) return;
    last = status;
    if (cause) warn(name, status, cause);
    try {
      listener?.(status, cause);
    } catch (error) {
      warn(name, "onStatus threw", error);
    }
  };
}
