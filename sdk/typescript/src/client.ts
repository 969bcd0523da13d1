import { acquireJoint } from "./acquire-joint.js";
import { checkArguments, checkOptions, checkSignal } from "./arguments.js";
import type { LeaseState } from "./gen/leased/v1/lease.js";
import { LeaseServiceService, type WatchResponse } from "./gen/leased/v1/lease_service.js";
import { lead, type LeadOptions, leadOptions, type Work } from "./lead.js";
import { Lease } from "./lease.js";
import {
  type AcquireOptions,
  acquireOptions,
  checkInt64,
  checkName,
  type ClientOptions,
  clientOptions,
  tlsOptions,
} from "./options.js";
import { choosePeriod } from "./period.js";
import { required, Transport } from "./transport.js";
import { watch, type WatchOptions, watchOptions } from "./watch.js";

/** A client of one leased service. One is enough for a process. It connects when first used. */
export class Client implements Disposable {
  readonly #transport: Transport;

  /** endpoints holds the HOST:PORT of each instance. */
  constructor(endpoints: readonly string[], options: ClientOptions = {}) {
    checkArguments("Client", arguments.length, ["endpoints", "options"]);
    checkOptions("Client", options, clientOptions);
    const tls: unknown = options.tls;
    if (tls && tls !== true) checkOptions("tls", tls, tlsOptions);
    this.#transport = new Transport(endpoints, options);
  }

  /**
   * Waits for the lease, runs the work, releases, and returns or throws what the work did. Only if
   * the tenure was lost or handed over does it stand again and run the work anew. That, an error that
   * it drops and an operator's reason for a wait are reported as process warnings.
   *
   * Work that returns without having been told to stop completes the job key. If that key is
   * already complete, lead throws JobCompletedError. The lease's history shows how the work ended.
   */
  async lead<Result>(name: string, work: Work<Result>, options: LeadOptions = {}): Promise<Result> {
    checkArguments("lead", arguments.length, ["name", "work", "options"]);
    checkOptions("lead", options, leadOptions);
    checkSignal(options.signal);
    return lead(this.#transport, name, work, options);
  }

  /** Gets a lease that the caller must release, or throws LeaseHeldError once the wait is over. */
  async acquire(name: string, options: AcquireOptions = {}): Promise<Lease> {
    checkArguments("acquire", arguments.length, ["name", "options"]);
    checkOptions("acquire", options, acquireOptions);
    checkSignal(options.signal);
    return new Lease(await acquireJoint(this.#transport, name, choosePeriod(options, Date.now())));
  }

  /**
   * Gives a snapshot, then every change once, and heartbeats. It resumes by itself after a failure;
   * where it cannot, a new snapshot begins. Leave the loop or abort the signal to end it.
   */
  watch(options: WatchOptions = {}): AsyncGenerator<WatchResponse, void> {
    checkArguments("watch", arguments.length, ["options"]);
    checkOptions("watch", options, watchOptions);
    checkSignal(options.signal);
    return watch(this.#transport, options);
  }

  /** Who holds a lease, who waits for it, and who is banned from it. */
  async get(name: string): Promise<LeaseState> {
    checkArguments("get", arguments.length, ["name"]);
    checkName(name);
    const { state } = await this.#transport.call(LeaseServiceService.get, { name });
    return required(state, "state");
  }

  /** Whether a tenure was current at some moment during the call. */
  async check(name: string, generation: bigint): Promise<boolean> {
    checkArguments("check", arguments.length, ["name", "generation"]);
    checkName(name);
    checkInt64("generation", generation);
    return (await this.#transport.call(LeaseServiceService.check, { name, generation })).current;
  }

  /** Ends every call. Leases still held are signalled as lost and left to lapse, so release first. */
  close(): void {
    this.#transport.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
