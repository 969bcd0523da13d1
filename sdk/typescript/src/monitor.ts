// Notices that an instance has frozen.

import { setImmediate, setTimeout } from "node:timers/promises";

import { now } from "./time.js";

/** Together under the 3 s for which a frozen instance may delay anyone. Keepalive would take 13 s. */
const silenceMs = 1000;
export const probeMs = 1500;

/**
 * A slow write cannot tell a frozen instance from a long wait by itself. One health check tells for
 * every call, and costs a busy instance nothing.
 */
export class Monitor {
  readonly #calls = new Set<() => void>();
  #silentSince = 0;
  #running = false;

  /** isSilent makes the health check, and never throws. */
  constructor(readonly isSilent: () => Promise<boolean>) {}

  /** Calls abandon if the instance freezes before remove is called. */
  add(abandon: () => void): void {
    if (this.#calls.size === 0) this.#silentSince = now();
    this.#calls.add(abandon);
    if (!this.#running) void this.#run();
  }

  remove(abandon: () => void): void {
    this.#calls.delete(abandon);
  }

  answered(): void {
    this.#silentSince = now();
  }

  async #run(): Promise<void> {
    this.#running = true;
    while (this.#calls.size > 0) {
      const leftMs = this.#silentSince + silenceMs - now();
      if (leftMs > 0) await setTimeout(leftMs, undefined, { ref: false });
      else await this.#probe();
    }
    this.#running = false;
  }

  async #probe(): Promise<void> {
    const since = this.#silentSince;
    const silent = await this.isSilent();
    // After a blocked event loop, timers fire before the replies that have come are read.
    await setImmediate();
    if (silent && this.#silentSince === since) {
      for (const abandon of this.#calls) abandon();
    }
    this.#silentSince = now();
  }
}
