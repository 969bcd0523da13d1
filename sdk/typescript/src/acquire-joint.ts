// Gets every tenure of a handle within one wait, or none.

import assert from "node:assert";

import { acquire, type WaitListener } from "./acquire.js";
import { Joint } from "./joint.js";
import { checkAcquire } from "./options.js";
import type { Terms } from "./period.js";
import { Scope } from "./signals.js";
import type { Tenure } from "./tenure.js";
import { now, sleep } from "./time.js";
import type { Transport } from "./transport.js";

export async function acquireJoint(
  transport: Transport,
  name: string,
  terms: Terms,
  listener: WaitListener = {},
): Promise<Joint> {
  checkAcquire(name, terms);
  const names = [name, ...(terms.also ?? [])].sort(byBytes);
  const otherTerms = { ...terms, jobKey: undefined, slot: undefined, value: undefined };
  await awaitPeriod(transport, terms);
  const waitUntil = now() + (terms.waitMs ?? 0);
  const giveUpAt = waitUntil + transport.retryForMs;
  for (;;) {
    const taken: Tenure[] = [];
    try {
      for (const next of names) {
        const earlier = spoilers(taken);
        const scope = new Scope(terms.signal, ...earlier);
        const nextTerms = { ...(next === name ? terms : otherTerms), signal: scope.signal };
        const tenure = await acquire(transport, next, nextTerms, waitUntil, listener).finally(
          () => {
            scope.close();
          },
        );
        if (next === name) taken.unshift(tenure);
        else taken.push(tenure);
        for (const signal of earlier) signal.throwIfAborted();
      }
      return join(taken);
    } catch (error) {
      if (taken.length === 0) throw error;
      const spoiled = spoilers(taken).some((signal) => signal.reason === error);
      const partial = join(taken);
      if (!spoiled) {
        await partial.releaseOrWarn();
        throw error;
      }
      // The next round would queue behind whatever is left of this one.
      const retry = { until: () => giveUpAt, signal: terms.signal, onFailure: listener.onContact };
      await partial.keepReleasing(retry);
      if (now() >= giveUpAt) partial.signal.throwIfAborted();
    }
  }
}

/** Every client takes names in this order, so none deadlocks. A string's own order is UTF-16's. */
function byBytes(a: string, b: string): number {
  return Buffer.compare(Buffer.from(a), Buffer.from(b));
}

/** What ends a round. With no work to stop yet, a tenure that is asked to make way does so at once. */
function spoilers(taken: readonly Tenure[]): AbortSignal[] {
  return taken.flatMap((tenure) => [tenure.signal, tenure.handover]);
}

/** The first is the main one. */
function join([main, ...others]: readonly Tenure[]): Joint {
  assert(main);
  return new Joint(main, others);
}

async function awaitPeriod(transport: Transport, terms: Terms): Promise<void> {
  const earlyMs = (terms.slot?.time?.getTime() ?? 0) - Date.now();
  if (earlyMs <= 0) return;
  const scope = new Scope(terms.signal, transport.closed);
  await sleep(earlyMs, scope.signal);
  scope.close();
}
