// Gets one renewal through.

import { type LeasedError, LeaseLostError, unavailable } from "./errors.js";
import type { Lease as Grant } from "./gen/leased/v1/lease.js";
import { LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import type { Instance } from "./instance.js";
import { now, toMs } from "./time.js";
import { required, type Retry, type Transport } from "./transport.js";

/** Each attempt is a request of its own, so sentAt is that of the one that succeeded. */
export interface Renewal {
  grant: Grant;
  sentAt: number;
}

/**
 * A third of the TTL leaves time for three attempts before the deadline. 5 s covers waiting for a
 * primary and then for a majority, 2 s each after a MongoDB failover.
 */
export function renewalAttemptMs(ttlMs: number): number {
  return Math.min(ttlMs / 3, 5000);
}

/**
 * An attempt that is slow does not hold up the next, but stays open: when the whole service is slow,
 * its reply is the one that saves the lease.
 */
export function renew(
  transport: Transport,
  { name, generation, ttl }: Grant,
  value: string | undefined,
  retry: Retry,
): Promise<Renewal> {
  const turnMs = renewalAttemptMs(toMs(ttl));
  let settle: (answer: Promise<Renewal>) => void = () => undefined;
  const answered = new Promise<Renewal>((resolve) => (settle = resolve));

  const send = async (instance: Instance, signal: AbortSignal): Promise<Renewal> => {
    const sentAt = now();
    const request = { name, generation, value };
    const reply = await instance.call(LeaseServiceService.renew, request, toMs(ttl), signal);
    return { grant: required(reply.lease, "lease"), sentAt };
  };

  return transport.retry(name, retry, async (instance, signal) => {
    const attempt = send(instance, signal);
    attempt.then(
      () => {
        settle(attempt);
      },
      (error: unknown) => {
        if (error instanceof LeaseLostError) settle(attempt);
      },
    );
    let timer: NodeJS.Timeout | undefined;
    const turnOver = new Promise<never>((_, reject: (error: LeasedError) => void) => {
      timer = setTimeout(() => {
        reject(unavailable(`no answer from ${instance.address} in ${Math.round(turnMs)} ms`));
      }, turnMs);
    });
    try {
      return await Promise.race([answered, attempt, turnOver]);
    } finally {
      clearTimeout(timer);
    }
  });
}
