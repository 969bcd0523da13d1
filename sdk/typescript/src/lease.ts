import { checkArguments, checkFlag, checkOptions, type OptionNames } from "./arguments.js";
import { invalidField, isTransient, LeaseLostError } from "./errors.js";
import { LeaseServiceService, type TenureID } from "./gen/leased/v1/lease_service.js";
import type { Joint } from "./joint.js";
import { isOperation, type Operation, type OperationResult } from "./operations.js";
import { checkLabel, checkValue } from "./options.js";
import { warn } from "./warn.js";
import { write } from "./write.js";

export interface CompleteOptions {
  /** Also completes the tenure's job key, atomically. */
  completeJob?: boolean;
}

const completeOptions: OptionNames<CompleteOptions> = { completeJob: true };

/**
 * One tenure or, with the option also, several that end together. It renews itself, and keeps the
 * process alive, until it is released or lost.
 */
export class Lease implements AsyncDisposable {
  /** A seat has its own, such as "export#seat-2". */
  readonly name: string;
  readonly holder: string;
  /** The key that the tenure was granted for, such as the period that oncePer chose. */
  readonly jobKey: string;
  /** The fencing token. */
  readonly generation: bigint;
  /** The seat's number, from 1, or 0 for a plain lease. */
  readonly seat: number;
  /** The tenures of the names in the option also, in name order. */
  readonly also: readonly TenureID[];
  /** Aborts, with a LeaseLostError, when the tenure ends. Reading it checks the deadline. */
  readonly signal: AbortSignal;
  /**
   * Aborts, with a HandoverError, when an operator asks the holder to stop and release. The lease
   * is valid until then.
   */
  readonly handover: AbortSignal;
  readonly #joint: Joint;

  constructor(joint: Joint) {
    const { grant } = joint.main;
    this.#joint = joint;
    this.name = grant.name;
    this.holder = grant.holder;
    this.jobKey = grant.jobKey;
    this.generation = grant.generation;
    this.seat = grant.seat;
    this.also = joint.also;
    this.signal = joint.signal;
    this.handover = joint.handover;
  }

  /** Whether the holder may still work. Once false, it stays false. */
  get held(): boolean {
    return !this.#joint.loss();
  }

  /** How long the holder may work if no further renewal succeeds. */
  get timeLeftMs(): number {
    return this.#joint.timeLeftMs;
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
    return write(this.#joint, [operations].flat(), this.#completes("write", options));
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
    const { main, also } = this.#joint;
    const { fencedUri, jointUri } = LeaseServiceService;
    const underAll = {
      ...jointUri,
      requestSerialize: (uri: typeof request) => jointUri.requestSerialize({ uri, also }),
    };
    try {
      return (await main.transport.call(also.length === 0 ? fencedUri : underAll, request)).uri;
    } catch (error) {
      if (error instanceof LeaseLostError) main.end(error);
      throw error;
    }
  }

  /** Changes what the tenure advertises, and returns once this value or a later one is stored. */
  async setValue(value: string): Promise<void> {
    checkArguments("setValue", arguments.length, ["value"]);
    checkValue(value);
    await this.#joint.main.setValue(value);
  }

  /**
   * Ends the tenure. Call it once the work has stopped, even after a loss: it lets the successor of
   * a revoked holder start early. With completeJob, LeaseLostError means that the job is not complete,
   * and UnavailableError that it may be.
   */
  async release(options: CompleteOptions = {}): Promise<void> {
    checkArguments("release", arguments.length, ["options"]);
    if (this.#completes("release", options)) await this.#joint.completeJob();
    else await this.#joint.release();
  }

  /** Releases. If the service cannot be reached, the lease is left to lapse. */
  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await this.release();
    } catch (error) {
      if (!isTransient(error) && !this.#joint.main.transport.closed.aborted) throw error;
      warn(this.name, "was not released, and will lapse", error);
    }
  }

  #completes(method: string, options: CompleteOptions): boolean {
    checkOptions(method, options, completeOptions);
    const completeJob = checkFlag("complete_job", options.completeJob);
    if (completeJob && !this.jobKey) {
      throw invalidField("complete_job", "needs a lease that was acquired with a job key");
    }
    return completeJob;
  }
}
