import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, FencedCollection, LeaseHeldError, LeaseLostError } from "../src/index.js";
import { renewalAttemptMs } from "../src/renewal.js";
import { bigGeneration, eventually, refusal, Service, setUp, silence } from "./service.js";

const insert = new FencedCollection("bank", "payments").insert({});

function block(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

test("a blocked event loop cannot hide the deadline, however the lease is consulted", async (t) => {
  const { service, client } = await setUp(t);
  const take = (name: string) => client.acquire(name, { ttlMs: 1500 });
  const [a, b, c, d] = await Promise.all([take("a"), take("b"), take("c"), take("d")]);
  const [signal, other] = [b.signal, c.signal];
  block(1400);
  assert.equal(a.held, false);
  assert.equal(signal.aborted, true);
  assert.throws(other.throwIfAborted.bind(other), LeaseLostError);
  await assert.rejects(d.write(insert), LeaseLostError);
  assert.equal(service.write.requests.length, 0);
});

test("work that blocks past its deadline sees it, completes nothing and runs again", async (t) => {
  const { service, client } = await setUp(t);
  const stopped: boolean[] = [];
  await client.lead(
    "job",
    (_, signal) => {
      if (stopped.length === 0) block(1400);
      stopped.push(signal.aborted);
    },
    { ttlMs: 1500, jobKey: "today" },
  );
  assert.deepEqual(stopped, [true, false]);
  assert.deepEqual(
    service.release.requests.map(({ generation, completeJob }) => [generation, completeJob]),
    [
      [bigGeneration, false],
      [bigGeneration + 1n, true],
    ],
  );
});

test("the loss is signalled while renewals hang", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 1000 });
  service.renew.always = silence;
  await once(lease.signal, "abort");
  assert.ok(lease.signal.reason instanceof LeaseLostError);
  assert.equal(lease.signal.reason.endReason, undefined);
  assert.equal(lease.timeLeftMs, 0);
});

test("a retried Acquire keeps its id, and its time counts from the first sending", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(refusal("OVERLOADED", { retry_after_ms: "500" }));
  const lease = await client.acquire("job", { ttlMs: 60_000, guardMs: 10_000 });
  assert.ok(lease.timeLeftMs < 49_510);
  assert.equal(new Set(service.acquire.requests.map(({ requestId }) => requestId)).size, 1);
  assert.equal(service.acquire.requests.length, 2);
});

test("a renewal counts from its sending, not from its reply", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 60_000 });
  service.renew.next.push(() => sleep(500));
  await lease.setValue("here");
  assert.ok(lease.timeLeftMs < 53_510);
});

test("a renewal attempt gets a third of the TTL, and at most 5 s", () => {
  assert.deepEqual([510, 12_000, 30_000].map(renewalAttemptMs), [170, 4000, 5000]);
});

test("a renewal counts from the attempt that succeeded", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 600_000 });
  service.renew.next.push(silence);
  const startedAt = performance.now();
  await lease.setValue("here");
  const countedFrom = lease.timeLeftMs + performance.now() - 540_000;
  assert.ok(countedFrom > startedAt + 4500);
});

test("a reply after the deadline revives nothing", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 3000 });
  // Sent this long after the grant, the renewal would still be good when its reply is read.
  await eventually(() => lease.timeLeftMs < 2400);
  service.renew.always = () => {
    block(lease.timeLeftMs + 1);
    return Promise.resolve();
  };
  await assert.rejects(lease.setValue("here"), LeaseLostError);
  assert.equal(lease.held, false);
});

test("a slow renewal still counts after the next attempt has been sent", async (t) => {
  // With one instance, the slow call also has to outlive the replacement of its connection.
  const service = new Service();
  using client = new Client([await service.listen(t)]);
  const lease = await client.acquire("job", { ttlMs: 60_000 });
  service.renew.next.push(() => eventually(() => service.renew.requests.length > 1));
  service.renew.always = silence;
  await lease.setValue("here");
  assert.ok(lease.timeLeftMs < 49_100);
});

test("a late grant is renewed before use, and replaced if it has lapsed", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(() => sleep(600));
  service.renew.next.push(refusal("LEASE_LOST"));
  const lease = await client.acquire("job", { ttlMs: 3000, waitMs: Infinity });
  assert.equal(lease.generation, bigGeneration + 1n);
  assert.notEqual(service.acquire.requests[0]?.requestId, service.acquire.requests[1]?.requestId);
});

test("renewal goes on after a refusal that is not a loss", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 2000 });
  service.renew.next.push(
    refusal("UNAUTHENTICATED"),
    refusal("LEASE_LOST", { end_reason: "REVOKED" }),
  );
  await once(lease.signal, "abort");
  assert.equal((lease.signal.reason as LeaseLostError).endReason, "REVOKED");
});

test("a cancelled Acquire is replayed without a wait and handed back", async (t) => {
  const { service, client } = await setUp(t);
  const cancel = new AbortController();
  service.acquire.next.push(silence);
  const acquiring = client.acquire("job", { waitMs: 60_000, signal: cancel.signal });
  await eventually(() => service.acquire.requests.length === 1);
  cancel.abort();
  await assert.rejects(acquiring, { name: "AbortError" });
  const [first, replay] = service.acquire.requests;
  assert.deepEqual(replay, { ...first, wait: undefined });
  assert.equal(service.release.requests[0]?.generation, bigGeneration);
});

test("a waiter leaves an instance that fails its health check", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(silence, refusal("LEASE_HELD", { holder: "other" }));
  service.health.next.push(silence);
  const error: unknown = await client.acquire("job", { waitMs: 60_000 }).catch((e: unknown) => e);
  assert.ok(error instanceof LeaseHeldError);
  assert.equal(error.holder, "other");
});

test("cancelled work keeps the lease until it returns, and does not complete its job", async (t) => {
  const { service, client } = await setUp(t);
  const cancel = new AbortController();
  const work = async (): Promise<void> => {
    cancel.abort();
    await eventually(() => service.renew.requests.length >= 2);
    assert.equal(service.release.requests.length, 0);
  };
  const options = { ttlMs: 2000, jobKey: "today", signal: cancel.signal };
  await assert.rejects(client.lead("job", work, options), { name: "AbortError" });
  assert.deepEqual(
    service.release.requests.map(({ completeJob }) => completeJob),
    [false],
  );
});

test("closing the client stops the work and ends lead", async (t) => {
  const { client } = await setUp(t);
  const work = (_: unknown, signal: AbortSignal): void => {
    client.close();
    signal.throwIfAborted();
  };
  await assert.rejects(client.lead("job", work), { name: "ClosedError", reason: "CLIENT_CLOSED" });
});

test("a release by another process is a loss, and the work runs again", async (t) => {
  const { service, client } = await setUp(t);
  service.renew.next.push(refusal("LEASE_LOST", { end_reason: "RELEASED" }));
  const generation = await client.lead("job", async (lease) => {
    if (lease.generation === bigGeneration) await assert.rejects(lease.setValue("here"));
    return lease.generation;
  });
  assert.equal(generation, bigGeneration + 1n);
});

test("work that releases the lease itself runs once and completes nothing", async (t) => {
  const { service, client } = await setUp(t);
  await client.lead("job", (lease) => lease.release(), { jobKey: "today" });
  assert.deepEqual(
    service.release.requests.map(({ completeJob }) => completeJob),
    [false],
  );
});

test("every renewal repeats the latest value", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { ttlMs: 6000 });
  await Promise.all([lease.setValue("old"), lease.setValue("new")]);
  const seen = service.renew.requests.length;
  await eventually(() => service.renew.requests.length > seen);
  assert.equal(service.renew.requests.at(-1)?.value, "new");
});

test("an endless wait that the service cuts short begins again", async (t) => {
  const { service, client } = await setUp(t);
  service.acquire.next.push(refusal("LEASE_HELD"));
  assert.equal(await client.lead("job", (lease) => lease.generation), bigGeneration);
});

test("an instance that does not know URIs has no gateway", async (t) => {
  const { client } = await setUp(t);
  const lease = await client.acquire("job");
  await assert.rejects(lease.fencedUri(), {
    reason: "NO_GATEWAY",
    message: /upgrade every instance/,
  });
});
