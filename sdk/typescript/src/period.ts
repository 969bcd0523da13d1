// Makes a job key and a slot from the clock. The clients' README specifies both, for every language.

import { invalidField } from "./errors.js";
import type { Slot } from "./gen/leased/v1/job.js";
import type { AcquireOptions } from "./options.js";

const hour = 3_600_000;
const day = 24 * hour;
const week = 7 * day;
const month = 31 * day;
const namedLengths = new Map(Object.entries({ hour, day, week, month }));

/** How early a timer may fire and still be taken for the next period's. */
const longestLeadMs = 30_000;
/** More than any zone moves its clocks by for the summer. */
const longestShiftMs = 3 * hour;

/** A call's options, with its period turned into a job key and a slot. */
export interface Terms extends AcquireOptions {
  slot?: Slot;
}

/** Just before a period's end this chooses the next one, whose start the caller must wait for. */
export function choosePeriod(options: AcquireOptions, nowMs: number): Terms {
  if (options.oncePer === undefined && options.oncePerMs === undefined) {
    if (options.timeZone !== undefined) throw invalidField("zone", "needs oncePer or oncePerMs");
    return options;
  }
  if (options.jobKey) {
    throw invalidField("once_per", "makes the job key, so it cannot be combined with jobKey");
  }
  const length = lengthOf(options);
  const { timeZone = "UTC" } = options;
  const offsets = offsetFormat(timeZone);
  const keyAt = (moment: number): string => keyOf(moment, length, offsets);
  const moment = nowMs + Math.min(longestLeadMs, Math.floor(length / 10));
  const jobKey = keyAt(moment);
  // Bisection needs no rule for the days when clocks change.
  const limit = length + longestShiftMs;
  const start = moment + 1 - bisect(limit, (ms) => keyAt(moment - ms) !== jobKey);
  const end = moment + bisect(limit, (ms) => keyAt(moment + ms) !== jobKey);
  const slot: Slot = {
    time: new Date(start),
    nextTime: new Date(end),
    schedule: `once per ${nameOf(length)} ${timeZone}`,
    overdueAfter: undefined,
    maxTries: 0,
    backoff: undefined,
  };
  return { ...options, jobKey, slot };
}

/** The length is nominal: months differ, and clocks change. */
function lengthOf({ oncePer, oncePerMs }: AcquireOptions): number {
  if (oncePerMs === undefined) {
    const length = oncePer && namedLengths.get(oncePer);
    if (length) return length;
    const rule = `must be "hour", "day", "week" or "month", not ${String(oncePer)}`;
    throw invalidField("once_per", `${rule}; oncePerMs takes a part of a day`);
  }
  if (oncePer !== undefined) throw invalidField("once_per", "takes oncePer or oncePerMs, not both");
  if (!Number.isInteger(oncePerMs) || oncePerMs <= 0 || day % oncePerMs !== 0) {
    const rule = `must be a whole number of ms that divides a day, not ${oncePerMs}`;
    throw invalidField("once_per", rule);
  }
  return oncePerMs;
}

function nameOf(length: number): string {
  for (const [name, named] of namedLengths) {
    if (named === length) return name;
  }
  for (const [unit, size] of Object.entries({ h: hour, m: 60_000, s: 1000 })) {
    if (length % size === 0) return `${length / size}${unit}`;
  }
  return `${length}ms`;
}

function offsetFormat(timeZone: string): Intl.DateTimeFormat {
  try {
    return new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  } catch (error) {
    const rule = `must be an IANA name, such as Europe/Berlin, not ${JSON.stringify(timeZone)}`;
    throw invalidField("zone", rule, error);
  }
}

function keyOf(moment: number, length: number, offsets: Intl.DateTimeFormat): string {
  const match = /GMT([+-])(\d\d):(\d\d)/.exec(offsets.format(moment));
  const [, sign = "+", hours = "00", minutes = "00"] = match ?? [];
  const offsetMs = (sign === "-" ? -1 : 1) * (Number(hours) * hour + Number(minutes) * 60_000);
  const offset = offsetMs === 0 ? "Z" : `${sign}${hours}:${minutes}`;
  const wallClock = moment + offsetMs;
  if (length === month) return new Date(wallClock).toISOString().slice(0, "YYYY-MM".length);
  if (length === week) return isoWeek(wallClock);
  const start = new Date(wallClock - (wallClock % length)).toISOString();
  if (length === day) return start.slice(0, "YYYY-MM-DD".length);
  if (length === hour) return start.slice(0, "YYYY-MM-DDTHH".length) + offset;
  const key = start.replace(/\.?0*Z$/, "");
  return length > hour ? key : key + offset;
}

/** A week runs from Monday, and belongs to the year of its Thursday. */
function isoWeek(wallClock: number): string {
  const daysSinceMonday = (new Date(wallClock).getUTCDay() + 6) % 7;
  const thursday = wallClock + (3 - daysSinceMonday) * day;
  const year = new Date(thursday).getUTCFullYear();
  const number = Math.floor((thursday - Date.UTC(year, 0)) / week) + 1;
  return `${year}-W${String(number).padStart(2, "0")}`;
}

/** The least whole number for which the test holds, or the limit. */
function bisect(limit: number, holds: (value: number) => boolean): number {
  let low = 0;
  let high = limit;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
