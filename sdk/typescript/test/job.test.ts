import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { type LeadOptions, OutcomeKind } from "../src/index.js";
import { choosePeriod } from "../src/period.js";
import { refusal, setUp } from "./service.js";

test("periods are those of every client", () => {
  const file = readFileSync(new URL("../../../conformance/periods.txt", import.meta.url), "utf8");
  for (const line of file.trim().split("\n").slice(1)) {
    const [length, timeZone, now = "", key, start = "", end = ""] = line.split(/ +/);
    const oncePerMs = Number(length);
    const period = oncePerMs ? { oncePerMs } : { oncePer: length as LeadOptions["oncePer"] };
    const { jobKey, slot } = choosePeriod({ ...period, timeZone }, Date.parse(now));
    const expected = [key, Date.parse(start), Date.parse(end)];
    assert.deepEqual([jobKey, slot?.time?.getTime(), slot?.nextTime?.getTime()], expected, line);
  }
});

test("a bad period is refused by field before anything is sent", async (t) => {
  const { service, client } = await setUp(t);
  const cases: [string, object][] = [
    ["once_per", { oncePer: "5m" }],
    ["once_per", { oncePer: 300_000 }],
    ["once_per", { oncePerMs: "1000" }],
    ["once_per", { oncePerMs: 0 }],
    ["once_per", { oncePerMs: 0.5 }],
    ["once_per", { oncePer: "day", oncePerMs: 1000 }],
    ["zone", { timeZone: "UTC" }],
    ["zone", { oncePer: "day", timeZone: "" }],
    ["zone", { oncePer: "day", timeZone: "Berlin" }],
    ["tz", { oncePer: "day", tz: "UTC" }],
    ["slot", { jobKey: "today", slot: {} }],
    ["wait", { waitMs: -1 }],
  ];
  for (const [field, options] of cases) {
    const led = client.lead("job", () => undefined, options);
    await assert.rejects(led, { name: "InvalidFieldError", field }, JSON.stringify(options));
  }
  assert.deepEqual(service.acquire.requests, []);
});

test("the period is kept through a loss", async (t) => {
  const { service, client } = await setUp(t);
  service.release.next.push(refusal("LEASE_LOST"));
  const key = await client.lead("job", (lease) => lease.jobKey, { oncePerMs: 10 });
  assert.deepEqual(
    service.acquire.requests.map((request) => request.jobKey),
    [key, key],
  );
});

test("a refused slot ends lead", async (t) => {
  const { service, client } = await setUp(t);
  for (const reason of ["SLOT_AHEAD", "SLOT_BACKOFF", "SLOT_EXHAUSTED"]) {
    service.acquire.next.push(refusal(reason));
    const led = client.lead("job", () => undefined, { oncePerMs: 1000 });
    await assert.rejects(led, { name: "LeasedError", reason });
  }
});

test("work that is stopped by a timeout is out of time", async (t) => {
  const { service, client } = await setUp(t);
  const caller = new AbortController();
  const work = async (_: unknown, signal: AbortSignal): Promise<void> => {
    const timeout = AbortSignal.timeout(1);
    await once(timeout, "abort");
    caller.abort(timeout.reason);
    signal.throwIfAborted();
  };
  await assert.rejects(client.lead("job", work, { signal: caller.signal }));
  assert.equal(service.release.requests[0]?.outcome?.kind, OutcomeKind.TIMED_OUT);
});

test("a huge and broken error is cut", async (t) => {
  const { service, client } = await setUp(t);
  const error = new Error("\ud800" + "é".repeat(5000));
  await assert.rejects(
    client.lead("job", () => Promise.reject(error)),
    error,
  );
  assert.equal(service.release.requests[0]?.outcome?.error, "Error: \ufffd" + "é".repeat(507));
});
