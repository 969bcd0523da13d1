import assert from "node:assert/strict";
import { test } from "node:test";

import {
  Client,
  FencedCollection,
  LeaseLostError,
  UnavailableError,
  WriteError,
} from "../src/index.js";
import { eventually, refusal, Service, setUp, silence } from "./service.js";

const insert = new FencedCollection("bank", "payments").insert({});

test("an unknown outcome is retried as the same request", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(new Error("connection reset"), refusal("STORE_UNAVAILABLE"));
  assert.equal((await lease.write(insert))[0]?.inserted, 1);
  const [first, ...copies] = service.write.requests;
  assert.ok(first?.requestId);
  assert.deepEqual(copies, [first, first]);
});

for (const reason of ["NOT_ALLOWED", "UNAUTHENTICATED", "WRITE_REJECTED", "INVALID_FIELD"]) {
  test(`${reason} is definite only if no earlier copy may have applied`, async (t) => {
    const { service, client } = await setUp(t);
    const lease = await client.acquire("job");
    service.write.next.push(refusal("OVERLOADED"), refusal(reason));
    await assert.rejects(lease.write(insert), { reason });
    service.write.next.push(refusal("STORE_UNAVAILABLE"), refusal(reason));
    await assert.rejects(lease.write(insert), UnavailableError);
  });
}

test("a refusal from the receipts is definite, and a stale one ends the tenure", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(new Error("reset"), refusal("DUPLICATE_KEY", { operation: "0" }));
  await assert.rejects(lease.write(insert), (e) => e instanceof WriteError && e.operation === 0);
  assert.equal(lease.held, true);
  service.write.next.push(new Error("reset"), refusal("STALE_GENERATION"));
  await assert.rejects(lease.write(insert), LeaseLostError);
  assert.equal(lease.held, false);
});

test("a write under way when the tenure ends still learns that it was applied", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(refusal("STORE_UNAVAILABLE"), refusal("STORE_UNAVAILABLE"));
  const writing = lease.write(insert);
  await lease.release();
  assert.equal((await writing).length, 1);
  await assert.rejects(lease.write(insert), { name: "LeaseLostError", endReason: "RELEASED" });
});

test("a write that runs out of time is unknown, even if its last copy was shed", async (t) => {
  const service = new Service();
  using client = new Client([await service.listen(t)], { retryForMs: 2000 });
  const lease = await client.acquire("job");
  service.write.next.push(new Error("reset"), refusal("OVERLOADED", { retry_after_ms: "2100" }));
  await assert.rejects(lease.write(insert), UnavailableError);
});

test("a write cut short by closing the client is unknown, not refused", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(silence);
  const writing = lease.write(insert);
  await eventually(() => service.write.requests.length === 1);
  client.close();
  await assert.rejects(writing, UnavailableError);
});

test("an unfamiliar failure leaves the outcome unknown", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(refusal("FROM_THE_FUTURE"));
  await assert.rejects(lease.write(insert), UnavailableError);
});

test("a write is not sent again after the machine slept", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(refusal("STORE_UNAVAILABLE"));
  const writing = lease.write(insert);
  const anHourOn = Date.now() + 3_600_000;
  t.mock.method(Date, "now", () => anHourOn);
  await assert.rejects(writing, UnavailableError);
  assert.equal(service.write.requests.length, 1);
});

test("a refusal that comes after the receipt may have expired is distrusted", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  service.write.next.push(refusal("STORE_UNAVAILABLE"), refusal("DUPLICATE_KEY"));
  const start = Date.now();
  t.mock.method(Date, "now", () => start + (service.write.requests.length < 2 ? 0 : 600_000));
  await assert.rejects(lease.write(insert), UnavailableError);
  assert.equal(service.write.requests.length, 2);
});

test("a denied retry leaves a job's completion unknown", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { jobKey: "today" });
  service.release.next.push(refusal("STORE_UNAVAILABLE"), refusal("NOT_ALLOWED"));
  await assert.rejects(lease.release({ completeJob: true }), UnavailableError);
});
