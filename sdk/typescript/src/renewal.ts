// Gets one renewal through.

import { type LeasedError, LeaseLostError, unavailable } from "./errors.js";
import type { Lease as Grant } from "./gen/leased/v1/lease.js";
import { LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import type { Instance } from "./instance.js";
import { clamp, now, toMs } from "./time.js";
import { attemptMs, required, type Retry, type Transport } from "./transport.js";

/** Each attempt is a request of its own, so sentAt is that of the one that succeeded. */
export interface Renewal {
  grant: Grant;
  sentAt: number;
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
  // A quarter of the TTL leaves time to try two more instances before the deadline.
  const turnMs = clamp(toMs(ttl) / 4, 200, attemptMs);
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
