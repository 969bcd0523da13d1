import assert from "node:assert/strict";
import { test } from "node:test";

import { LeaseHeldError, LeaseLostError } from "../src/index.js";
import { bigGeneration, refusal, setUp, silence } from "./service.js";

const ttlMs = 3_600_000;
const usual = (): Promise<void> => Promise.resolve();
const names = (requests: readonly { name: string }[]): string[] => requests.map(({ name }) => name);

test("names are taken in byte order, and the main one is released first", async (t) => {
  const { service, client } = await setUp(t);
  const [tilde, smile] = ["\uff5e", "\u{1f600}"];
  const lease = await client.acquire(tilde, { ttlMs, also: [smile, "z"], jobKey: "today" });
  assert.deepEqual(names(service.acquire.requests), ["z", tilde, smile]);
  assert.deepEqual(names(lease.also), ["z", smile]);
  await lease.release({ completeJob: true });
  await lease.release();
  assert.deepEqual(
    service.release.requests.map(({ name, completeJob }) => [name, completeJob]),
    [
      [tilde, true],
      ["z", false],
      [smile, false],
    ],
  );
});

test("the earliest deadline ends the handle", async (t) => {
  const { service, client } = await setUp(t);
  const real = performance.now.bind(performance);
  let skippedMs = 0;
  t.mock.method(performance, "now", () => real() + skippedMs);
  // The reply for the other lease takes five minutes, so the main one is asked for that much later.
  service.acquire.next.push(() => {
    skippedMs += 300_000;
    return usual();
  });
  const lease = await client.acquire("b", { ttlMs, also: ["a"], jobKey: "today" });
  assert.ok(lease.timeLeftMs <= 0.9 * ttlMs - 300_000);
  skippedMs = 0.9 * ttlMs;
  assert.equal(lease.signal.aborted, true);
  assert.match(String(lease.signal.reason), /lease "a" is over/);
});

test("a job is not completed once another lease is lost", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("b", { ttlMs, also: ["a"], jobKey: "today" });
  service.renew.next.push(refusal("LEASE_LOST"));
  await assert.rejects(lease.release({ completeJob: true }), LeaseLostError);
  assert.deepEqual(names(service.renew.requests), ["a"]);
  assert.deepEqual(
    service.release.requests.map(({ name, completeJob }) => [name, completeJob]),
    [
      ["b", false],
      ["a", false],
    ],
  );
});

test("a refused release does not keep the rest", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("a", { ttlMs, also: ["b"] });
  service.release.next.push(refusal("NOT_ALLOWED"));
  await assert.rejects(lease.release(), { reason: "NOT_ALLOWED" });
  assert.deepEqual(names(service.release.requests), ["a", "b"]);
});

test("a refusal releases those taken", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(usual, usual, refusal("LEASE_HELD"));
  await assert.rejects(client.acquire("b", { ttlMs, also: ["c", "a"] }), LeaseHeldError);
  assert.deepEqual(names(service.release.requests), ["b", "a"]);
});

test("a handover while it waits for the next lease starts again", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(usual, () => {
    service.handoverOf = "a";
    return silence();
  });
  service.release.always = () => {
    service.handoverOf = undefined;
    return usual();
  };
  const lease = await client.acquire("a", { ttlMs: 6000, also: ["b"], waitMs: Infinity });
  assert.ok(lease.generation > bigGeneration);
  assert.equal(lease.handover.aborted, false);
  assert.deepEqual(names(service.release.requests), ["b", "a"]);
});
