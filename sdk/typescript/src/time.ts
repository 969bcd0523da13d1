import { setTimeout } from "node:timers/promises";

import type { Duration } from "./gen/google/protobuf/duration.js";

/** Milliseconds on the monotonic clock. */
export function now(): number {
  return performance.now();
}

/** Waits that long, or until the signal aborts. It never throws. */
export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  await setTimeout(Math.max(ms, 0), undefined, { signal }).catch(() => undefined);
}

/** From 80% to 100% of ms, so that clients which started together drift apart. */
export function jitter(ms: number): number {
  return ms * (1 - Math.random() / 5);
}

export function clamp(ms: number, least: number, most: number): number {
  return Math.min(Math.max(ms, least), most);
}

export function toDuration(ms: number): Duration {
  return { seconds: BigInt(Math.floor(ms / 1000)), nanos: Math.floor((ms % 1000) * 1e6) };
}

export function toMs(duration: Duration | undefined): number {
  return duration ? Number(duration.seconds) * 1000 + duration.nanos / 1e6 : 0;
}
