// The clock of one tenure: its renewals, its deadline and its end.

import { askedToHandOver, LeaseLostError } from "./errors.js";
import type { Lease as Grant } from "./gen/leased/v1/lease.js";
import { renew, type Renewal } from "./renewal.js";
import { refreshOnRead, Scope } from "./signals.js";
import { jitter, now, sleep, toMs } from "./time.js";
import type { Transport } from "./transport.js";

export class Tenure {
  /** Whether a write or a release has completed the job key. */
  jobCompleted = false;
  readonly #ended = new Scope();
  readonly #handover = new Scope();
  #loss: LeaseLostError | undefined;
  #letGo = false;
  #deadline = -Infinity;
  #renewAt = -Infinity;
  #timer: NodeJS.Timeout | undefined;
  #lastFailure: unknown;
  #value: string | undefined;
  #lastRenewal: Promise<unknown> = Promise.resolve();

  /** sentAt is when the Acquire was first sent. */
  constructor(
    readonly transport: Transport,
    readonly grant: Grant,
    sentAt: number,
    readonly guardMs: number | undefined,
  ) {
    this.#extend(grant, sentAt);
  }

  /** Aborts, with a LeaseLostError, when the tenure ends. */
  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  /** Aborts, with a HandoverError, when a reply says that an operator wants the lease back. */
  get handover(): AbortSignal {
    return this.#handover.signal;
  }

  get timeLeftMs(): number {
    return this.loss() ? 0 : Math.max(this.#deadline - now(), 0);
  }

  /** Whether it ended against its holder's will, as it does if another process releases it. */
  get lost(): boolean {
    return this.loss() !== undefined && !this.#letGo;
  }

  /** Why the tenure is over, if it is. This reads the clock, because the timer may be late. */
  loss(): LeaseLostError | undefined {
    if (!this.#loss && now() >= this.#deadline) {
      this.#endBecause("no renewal succeeded before its deadline", {}, this.#lastFailure);
    }
    return this.#loss;
  }

  /** Starts renewing. A grant that comes late, as after a queue, is first renewed once. */
  async start(signal: AbortSignal | undefined): Promise<void> {
    const giveUpAt = now() + toMs(this.grant.ttl);
    while (now() >= this.#renewAt) {
      const { grant, sentAt } = await this.#send(() => giveUpAt, signal);
      this.#extend(grant, sentAt);
      if (now() < this.#deadline || now() >= giveUpAt) break;
    }
    this.transport.closed.addEventListener("abort", this.#onClose);
    if (this.transport.closed.aborted) this.#onClose();
    refreshOnRead(this.signal, () => this.loss());
    this.#watchDeadline();
    if (this.#loss) throw this.#loss;
    void this.#keepRenewing();
  }

  /** Every later renewal carries the value too, which repairs an older copy that lands late. */
  setValue(value: string): Promise<void> {
    this.#value = value;
    return this.#renew();
  }

  /** Renewals take turns, so that one with an older value does not overtake a newer one. */
  #renew(): Promise<void> {
    const renewal = this.#lastRenewal.then(() => this.#renewNow());
    this.#lastRenewal = renewal.catch(() => undefined);
    return renewal;
  }

  async #renewNow(): Promise<void> {
    try {
      const { grant, sentAt } = await this.#send(() => Infinity, this.signal);
      // A reply that comes after the deadline is too late: the work may have seen the loss.
      this.signal.throwIfAborted();
      this.#extend(grant, sentAt);
      this.#lastFailure = undefined;
    } catch (error) {
      if (error instanceof LeaseLostError) this.end(error);
      throw this.#loss ?? error;
    }
  }

  end(loss: LeaseLostError): void {
    if (this.#loss) return;
    this.#loss = loss;
    clearTimeout(this.#timer);
    this.transport.closed.removeEventListener("abort", this.#onClose);
    this.#ended.abort(loss);
  }

  release(): void {
    if (!this.#loss) this.#letGo = true;
    this.#endBecause("it was released", { end_reason: "RELEASED" });
  }

  #endBecause(why: string, details: Record<string, string>, cause?: unknown): void {
    const { name, generation } = this.grant;
    const message = `generation ${generation} of lease ${JSON.stringify(name)} is over: ${why}`;
    const all = { generation: String(generation), ...details };
    this.end(new LeaseLostError("LEASE_LOST", message, all, { cause }));
  }

  readonly #onClose = (): void => {
    this.#endBecause("the client was closed", {});
  };

  readonly #watchDeadline = (): void => {
    if (!this.loss()) this.#timer = setTimeout(this.#watchDeadline, this.#deadline - now());
  };

  async #keepRenewing(): Promise<void> {
    while (!this.loss()) {
      await sleep(this.#renewAt - now(), this.signal);
      try {
        await this.#renew();
      } catch (error) {
        // A refusal such as UNAUTHENTICATED may be put right in time. Only the end stops this loop.
        this.#lastFailure = error;
        this.#renewAt = now() + jitter(toMs(this.grant.renewAfter) / 2);
      }
    }
  }

  #send(until: () => number, signal: AbortSignal | undefined): Promise<Renewal> {
    const onFailure = (error: unknown): void => {
      this.#lastFailure = error;
    };
    return renew(this.transport, this.grant, this.#value, { until, signal, onFailure });
  }

  #extend(grant: Grant, sentAt: number): void {
    const validFor =
      this.guardMs === undefined ? toMs(grant.validFor) : toMs(grant.ttl) - this.guardMs;
    this.#deadline = Math.max(this.#deadline, sentAt + validFor);
    this.#renewAt = sentAt + jitter(toMs(grant.renewAfter));
    if (grant.handover) this.#handover.abort(askedToHandOver(grant.handover));
  }
}
