// Stands for election until the work has run to its end.

import { types } from "node:util";

import { acquireJoint } from "./acquire-joint.js";
import type { OptionNames } from "./arguments.js";
import {
  type HandoverError,
  invalidField,
  isTransient,
  LeasedError,
  LeaseLostError,
} from "./errors.js";
import type { Joint } from "./joint.js";
import { Lease } from "./lease.js";
import { type LeaseOptions, leaseOptions } from "./options.js";
import { completed, isInterruption, unfinished } from "./outcome.js";
import { choosePeriod, type Terms } from "./period.js";
import { refreshOnRead, Scope } from "./signals.js";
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

/** signal aborts when the work must stop: on a loss, on a handover, or when the caller's signal does. */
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
  const onFailure = (error: LeasedError): void => {
    report("unreachable", error);
  };
  const terms = choosePeriod(options, Date.now());
  const scope = new Scope(options.signal, transport.closed);
  try {
    let backoffMs = firstBackoffMs;
    for (;;) {
      const joint = await stand(transport, name, terms, scope.signal, report);
      const grantedAt = now();
      let outlastOutage = false;
      try {
        const served = await serve(joint, work, scope.signal, report);
        if (served) return served.result;
        // It would otherwise queue behind its own tenure.
        outlastOutage = (terms.waitMs ?? Infinity) === Infinity;
      } finally {
        const end = outlastOutage ? Infinity : now() + transport.retryForMs;
        await joint.keepReleasing({ until: () => end, signal: scope.signal, onFailure });
      }
      if (now() - grantedAt >= steadyTenureMs) backoffMs = firstBackoffMs;
      if (joint.handover.aborted) continue;
      await sleep(jitter(backoffMs), scope.signal);
      backoffMs = Math.min(2 * backoffMs, longestBackoffMs);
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
): Promise<Joint> {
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
      return await acquireJoint(transport, name, waiting, { onContact, onDisabled });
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

/** Runs the work for one tenure. It returns nothing if that was lost or is to be handed over. */
async function serve<Result>(
  joint: Joint,
  work: Work<Result>,
  cancel: AbortSignal,
  report: Report,
): Promise<{ result: Result } | undefined> {
  const lease = new Lease(joint);
  const scope = new Scope(joint.signal, cancel, joint.handover);
  refreshOnRead(scope.signal, () => joint.loss());
  const reportLoss = (): void => {
    const loss = joint.loss();
    if (joint.lost) report(loss?.endReason ? "standby" : "unreachable", loss);
  };
  joint.signal.addEventListener("abort", reportLoss);
  // A shutdown goes before a handover, as it must not stand again.
  const makesWay = (): boolean => joint.handover.aborted && !cancel.aborted;
  try {
    scope.signal.throwIfAborted();
    report("leading");
    const result = await work(lease, scope.signal);
    const stopped = scope.signal.aborted && !joint.main.jobCompleted;
    joint.outcome ??= stopped ? unfinished(scope.signal.reason, scope.signal) : completed;
    if (joint.main.jobCompleted) return { result };
    if (joint.lost || makesWay()) return undefined;
    if (!lease.jobKey || !lease.held) return { result };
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
    joint.outcome ??= unfinished(error, scope.signal);
    // The caller of a shutdown expects its own signal's reason, whichever came first.
    if (error === joint.handover.reason) cancel.throwIfAborted();
    if (!joint.lost && !makesWay()) throw error;
    if (!isInterruption(error)) {
      warn(lease.name, "the work failed after it was told to stop", error);
    }
    return undefined;
  } finally {
    if (makesWay() && !joint.lost) report("standby", joint.handover.reason as HandoverError);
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
