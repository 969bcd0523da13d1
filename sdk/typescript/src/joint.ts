// The tenures behind one handle, which end together. A plain lease has only the main one.

import { commit } from "./commit.js";
import { isTransient, LeaseLostError } from "./errors.js";
import type { Outcome } from "./gen/leased/v1/job.js";
import {
  LeaseServiceService,
  type ReleaseRequest,
  type TenureID,
} from "./gen/leased/v1/lease_service.js";
import { completed, unfinished } from "./outcome.js";
import { refreshOnRead, Scope } from "./signals.js";
import type { Tenure } from "./tenure.js";
import { clamp, now } from "./time.js";
import { attemptMs, attemptWithin, type Retry } from "./transport.js";
import { warn } from "./warn.js";

export class Joint {
  /** How the work ended, for the releases to report. */
  outcome: Outcome | undefined;
  /** Aborts, with a LeaseLostError, when any tenure ends. Reading it checks every deadline. */
  readonly signal: AbortSignal;
  /** Aborts, with a HandoverError, when any tenure is asked to make way. */
  readonly handover: AbortSignal;
  readonly #tenures: readonly Tenure[];
  readonly #released = new Set<Tenure>();
  #othersConfirmed = false;

  constructor(
    readonly main: Tenure,
    readonly others: readonly Tenure[],
  ) {
    const tenures = [main, ...others];
    const ended = new Scope(...tenures.map((tenure) => tenure.signal)).signal;
    // Work that hangs after a loss must not keep the rest for ever.
    const endAll = (): void => {
      for (const tenure of tenures) tenure.end(ended.reason as LeaseLostError);
    };
    if (ended.aborted) endAll();
    ended.addEventListener("abort", endAll);
    this.#tenures = tenures;
    this.signal = new Scope(ended).signal;
    refreshOnRead(this.signal, () => this.loss());
    this.handover = new Scope(...tenures.map((tenure) => tenure.handover)).signal;
  }

  get also(): TenureID[] {
    return this.others.map(({ grant }) => ({ name: grant.name, generation: grant.generation }));
  }

  get timeLeftMs(): number {
    return Math.min(...this.#tenures.map((tenure) => tenure.timeLeftMs));
  }

  /** Whether it ended against its holder's will. */
  get lost(): boolean {
    return this.loss() !== undefined && this.main.lost;
  }

  /** Why the handle is over, if it is. This reads every tenure's clock. */
  loss(): LeaseLostError | undefined {
    for (const tenure of this.others) tenure.loss();
    return this.main.loss();
  }

  /** Completes the main tenure's job while the others still stand, and then releases those. */
  async completeJob(): Promise<void> {
    const { main } = this;
    if (this.others.length > 0) await this.#confirmOthers();
    this.outcome ??= completed;
    main.release();
    try {
      const request = this.#request(main, true);
      const method = LeaseServiceService.release;
      await commit("the job's completion", main.transport, method, request, attemptMs);
      main.jobCompleted = true;
      this.#released.add(main);
    } finally {
      // The caller needs to hear of the job, and must not take this failure for that one.
      await this.#sendBriefly(this.others).catch(this.#warn);
    }
  }

  /**
   * The service checks a completion against the main tenure alone. Another that can still be renewed
   * after the work has covered all of it. Check would need the permission read.
   */
  async #confirmOthers(): Promise<void> {
    if (this.#othersConfirmed || this.main.jobCompleted) return;
    try {
      for (const other of this.also) {
        await this.main.transport.call(LeaseServiceService.renew, { ...other, value: undefined });
      }
    } catch (error) {
      if (error instanceof LeaseLostError) {
        this.main.end(error);
        this.outcome = unfinished(error, this.signal);
      }
      await this.releaseOrWarn();
      throw error;
    }
    this.#othersConfirmed = true;
  }

  /** Releases, trying for a few seconds. */
  release(): Promise<void> {
    return this.#sendBriefly(this.#tenures);
  }

  releaseOrWarn(): Promise<void> {
    return this.release().catch(this.#warn);
  }

  /**
   * Releases through an outage, also past the deadline: after a restart the service counts a whole
   * TTL afresh, and only a release lets the successor in sooner. Once the retry's signal has aborted
   * it gets a few more seconds. A failure is a warning.
   */
  async keepReleasing(retry: Retry): Promise<void> {
    if (retry.signal?.aborted) return this.releaseOrWarn();
    try {
      await this.#send(this.#tenures, retry, attemptMs);
    } catch (error) {
      if (retry.signal?.aborted) await this.releaseOrWarn();
      else this.#warn(error);
    }
  }

  #sendBriefly(tenures: readonly Tenure[]): Promise<void> {
    const withinMs = clamp(this.timeLeftMs, 2000, 5000);
    const end = now() + withinMs;
    return this.#send(tenures, { until: () => end }, attemptWithin(withinMs));
  }

  async #send(tenures: readonly Tenure[], retry: Retry, timeoutMs: number): Promise<void> {
    this.main.release();
    const refusals: unknown[] = [];
    for (const tenure of tenures) {
      if (this.#released.has(tenure)) continue;
      const request = this.#request(tenure, false);
      try {
        await tenure.transport.retry(request.name, retry, (instance, signal) =>
          instance.call(LeaseServiceService.release, request, timeoutMs, signal),
        );
        this.#released.add(tenure);
      } catch (error) {
        // If the time ran out in an outage, the rest would only wait in vain too.
        if (isTransient(error)) throw error;
        refusals.push(error);
      }
    }
    if (refusals.length > 0) throw refusals[0];
  }

  #request({ grant }: Tenure, completeJob: boolean): ReleaseRequest {
    return { name: grant.name, generation: grant.generation, completeJob, outcome: this.outcome };
  }

  readonly #warn = (error: unknown): void => {
    const left = this.#tenures.find((tenure) => !this.#released.has(tenure)) ?? this.main;
    warn(left.grant.name, "was not released, and will lapse", error);
  };
}
