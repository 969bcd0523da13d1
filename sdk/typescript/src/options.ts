// What callers may set, and the checks that spare them a round trip to learn of a mistake.

import { inspect } from "node:util";

import type { OptionNames } from "./arguments.js";
import { invalidField } from "./errors.js";

/** PEM text, not paths. */
export interface TlsOptions {
  /** The authorities to trust; Node's own by default. */
  ca?: string | Uint8Array;
  /** The client's certificate chain and key, for mutual TLS. */
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
}

export interface ClientOptions {
  /** Turns TLS on. An empty object trusts Node's own authorities. */
  tls?: TlsOptions;
  /** A bearer credential. Without TLS it is sent only to loopback addresses. */
  credential?: string;
  /**
   * How long a call is retried while no instance answers: 30 s by default, which outlasts a MongoDB
   * election, and at most 5 minutes. It does not limit lead, renewals, watches or a wait.
   */
  retryForMs?: number;
}

export interface LeaseOptions {
  /** A label for people; the host name and process id by default. It proves nothing. */
  holder?: string;
  /** From 500 ms to 24 h; 30 s by default. */
  ttlMs?: number;
  /** How long before the TTL the client gives the lease up: up to half of it, a tenth by default. */
  guardMs?: number;
  /** What the holder advertises, such as its address; at most 4 KiB. */
  value?: string;
  /** Keeps the lease free this long after a tenure that was not released; at most 1 minute. */
  lockDelayMs?: number;
  /** Names one run of a job, which can be completed only once. */
  jobKey?: string;
  /** Makes the current period the job key. A call just before a period begins waits for that one. */
  oncePer?: "hour" | "day" | "week" | "month";
  /** The same for a period that divides a day. */
  oncePerMs?: number;
  /** The period's IANA time zone; UTC by default. */
  timeZone?: string;
  /**
   * Lets up to this many hold the name at once, each with a seat that is a lease of its own: from 1
   * to 1,000. Every caller must give the same number. Not with a job key, a period or also.
   */
  seats?: number;
  /**
   * Up to 15 other leases to hold together with the main one. Losing one ends the handle, and its
   * writes are fenced by all. The job key and value are the main one's.
   */
  also?: readonly string[];
}

export interface AcquireOptions extends LeaseOptions {
  /** How long to queue, up to Infinity. By default acquire tries once. */
  waitMs?: number;
  /** Cancels the wait. It has no effect on a lease that has been returned. */
  signal?: AbortSignal;
}

export const tlsOptions: OptionNames<TlsOptions> = { ca: true, cert: true, key: true };
export const clientOptions: OptionNames<ClientOptions> = {
  tls: true,
  credential: true,
  retryForMs: true,
};
export const leaseOptions: OptionNames<LeaseOptions> = {
  holder: true,
  ttlMs: true,
  guardMs: true,
  value: true,
  lockDelayMs: true,
  jobKey: true,
  oncePer: true,
  oncePerMs: true,
  timeZone: true,
  seats: true,
  also: true,
};
export const acquireOptions: OptionNames<AcquireOptions> = {
  ...leaseOptions,
  waitMs: true,
  signal: true,
};

export const defaultTtlMs = 30_000;
const maxSeats = 1000;
const maxAlso = 15;
/** Leaves room for the longest seat's "#seat-1000". */
const maxNameWithSeats = 246;

export function checkAcquire(name: string, options: AcquireOptions): void {
  checkName(name);
  checkLabel("holder", options.holder ?? "");
  checkLabel("job_key", options.jobKey ?? "");
  checkValue(options.value ?? "");
  const ttlMs = options.ttlMs ?? defaultTtlMs;
  checkRange("ttl", ttlMs, 500, 86_400_000);
  checkRange("guard", options.guardMs ?? 1, 1, ttlMs / 2);
  checkRange("lock_delay", options.lockDelayMs ?? 0, 0, 60_000);
  checkRange("wait", options.waitMs ?? 0, 0, Infinity);
  if (options.also !== undefined) checkAlso(name, options.also);
  if (options.seats !== undefined) checkSeats(name, options.seats, options);
}

function checkAlso(name: string, also: unknown): void {
  if (!Array.isArray(also))
    throw invalidField("also", `must be an array of names, not ${inspect(also)}`);
  if (also.length > maxAlso) {
    throw invalidField("also", `must have at most ${maxAlso} names, not ${also.length}`);
  }
  const seen = new Set([name]);
  for (const other of also as unknown[]) {
    if (typeof other !== "string" || other === "") {
      throw invalidField("also", `must have only names, not ${inspect(other)}`);
    }
    checkLabel("also", other);
    if (seen.has(other)) throw invalidField("also", `repeats the name ${JSON.stringify(other)}`);
    seen.add(other);
  }
}

/** A period has become a job key by now. */
function checkSeats(name: string, seats: number, { jobKey, also }: AcquireOptions): void {
  if (!Number.isInteger(seats) || seats < 1 || seats > maxSeats) {
    throw invalidField(
      "seats",
      `must be a whole number from 1 to ${maxSeats}, not ${inspect(seats)}`,
    );
  }
  if (seats === 1) return;
  if (jobKey) throw invalidField("seats", "cannot be combined with jobKey, oncePer or oncePerMs");
  if (also?.length) throw invalidField("seats", "cannot be combined with also");
  checkText("name", name, maxNameWithSeats);
}

export function checkName(name: string): void {
  if (!name) throw invalidField("name", "is required");
  checkLabel("name", name);
}

export function checkLabel(field: string, text: string): void {
  checkText(field, text, 256);
  if (/\p{Cc}/u.test(text)) throw invalidField(field, "must have no control characters");
}

export function checkValue(value: string): void {
  checkText("value", value, 4096);
}

export function checkInt64(field: string, value: unknown): asserts value is bigint {
  if (typeof value !== "bigint" || value < 0n || value >= 2n ** 63n) {
    throw invalidField(field, `must be a bigint from 0 to 2^63 - 1, not ${String(value)}`);
  }
}

function checkText(field: string, text: unknown, limit: number): void {
  if (typeof text !== "string") throw invalidField(field, `must be a string, not ${typeof text}`);
  // Encoding would replace a lone surrogate, and so make two names one.
  if (/\p{Cs}/u.test(text)) throw invalidField(field, "must be well-formed Unicode");
  const bytes = Buffer.byteLength(text);
  if (bytes > limit) throw invalidField(field, `must be at most ${limit} bytes, not ${bytes}`);
}

export function checkRange(field: string, ms: unknown, least: number, most: number): void {
  if (typeof ms !== "number" || !(ms >= least && ms <= most)) {
    throw invalidField(field, `must be a number of ms from ${least} to ${most}, not ${String(ms)}`);
  }
}
