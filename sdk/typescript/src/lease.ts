import { checkArguments, checkFlag, checkOptions, type OptionNames } from "./arguments.js";
import { commit } from "./commit.js";
import { invalidField, isTransient, LeaseLostError } from "./errors.js";
import { LeaseServiceService } from "./gen/leased/v1/lease_service.js";
import { isOperation, type Operation, type OperationResult } from "./operations.js";
import { checkLabel, checkValue } from "./options.js";
import type { Tenure } from "./tenure.js";
import { clamp } from "./time.js";
import { attemptMs } from "./transport.js";
import { warn } from "./warn.js";
import { write } from "./write.js";

export interface CompleteOptions {
  /** Also completes the tenure's job key, atomically. */
  completeJob?: boolean;
}

const completeOptions: OptionNames<CompleteOptions> = { completeJob: true };

/** One tenure. It renews itself, and keeps the process alive, until it is released or lost. */
export class Lease implements AsyncDisposable {
  readonly name: string;
  readonly holder: string;
  /** The fencing token. */
  readonly generation: bigint;
  /** Aborts, with a LeaseLostError, when the tenure ends. Reading it checks the deadline. */
  readonly signal: AbortSignal;
  readonly #tenure: Tenure;
  #released = false;

  constructor(tenure: Tenure) {
    this.#tenure = tenure;
    this.name = tenure.grant.name;
    this.holder = tenure.grant.holder;
    this.generation = tenure.grant.generation;
    this.signal = tenure.signal;
  }

  /** Whether the holder may still work. Once false, it stays false. */
  get held(): boolean {
    return !this.#tenure.loss();
  }

  /** How long the holder may work if no further renewal succeeds. */
  get timeLeftMs(): number {
    return this.#tenure.timeLeftMs;
  }

  /**
   * Applies the operations whole or not at all, and only during the tenure. UnavailableError means
   * that the outcome is unknown; after any other error nothing was applied.
   */
  async write(
    operations: Operation | readonly Operation[],
    options: CompleteOptions = {},
  ): Promise<OperationResult[]> {
    if ([options].flat().some(isOperation)) {
      throw invalidField("options", "of write is an operation: pass several as one array, [a, b]");
    }
    checkArguments("write", arguments.length, ["operations", "options"]);
    return write(this.#tenure, [operations].flat(), this.#completes("write", options));
  }

  /**
   * A MongoDB connection string whose writes commit within this tenure or not at all. Connect anew in
   * each tenure, and keep the URI out of logs. Without a gateway, the error's reason is NO_GATEWAY.
   *
   * @param database The URI's default database.
   */
  async fencedUri(database = ""): Promise<string> {
    checkArguments("fencedUri", arguments.length, ["database"]);
    checkLabel("database", database);
    this.signal.throwIfAborted();
    const request = { name: this.name, generation: this.generation, database };
    try {
      return (await this.#tenure.transport.call(LeaseServiceService.fencedUri, request)).uri;
    } catch (error) {
      if (error instanceof LeaseLostError) this.#tenure.end(error);
      throw error;
    }
  }

  /** Changes what the tenure advertises, and returns once this value or a later one is stored. */
  async setValue(value: string): Promise<void> {
    checkArguments("setValue", arguments.length, ["value"]);
    checkValue(value);
    await this.#tenure.setValue(value);
  }

  /**
   * Ends the tenure. Call it once the work has stopped, even after a loss: it lets the successor of
   * a revoked holder start early. With completeJob, LeaseLostError means that the job is not complete,
   * and UnavailableError that it may be.
   */
  async release(options: CompleteOptions = {}): Promise<void> {
    checkArguments("release", arguments.length, ["options"]);
    const completeJob = this.#completes("release", options);
    if (this.#released && !completeJob) return;
    // Past its deadline the lease is about to lapse anyway.
    const withinMs = clamp(this.timeLeftMs, 2000, 5000);
    this.#tenure.release();
    const { transport } = this.#tenure;
    const method = LeaseServiceService.release;
    const request = { name: this.name, generation: this.generation, completeJob };
    if (completeJob) await commit("the job's completion", transport, method, request, attemptMs);
    else await transport.call(method, request, withinMs);
    this.#tenure.jobCompleted ||= completeJob;
    this.#released = true;
  }

  /** Releases. If the service cannot be reached, the lease is left to lapse. */
  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await this.release();
    } catch (error) {
      if (!isTransient(error) && !this.#tenure.transport.closed.aborted) throw error;
      warn(this.name, "was not released, and will lapse", error);
    }
  }

  #completes(method: string, options: CompleteOptions): boolean {
    checkOptions(method, options, completeOptions);
    const completeJob = checkFlag("complete_job", options.completeJob);
    if (completeJob && !this.#tenure.grant.jobKey) {
      throw invalidField("complete_job", "needs a lease that was acquired with a job key");
    }
    return completeJob;
  }
}
