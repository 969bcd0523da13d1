import assert from "node:assert/strict";
import { test } from "node:test";

import { HandoverError, type Lease, OutcomeKind } from "../src/index.js";
import { bigGeneration, refusal, type Service, setUp, silence } from "./service.js";

const job = { ttlMs: 3_600_000, jobKey: "today" };

/** Returns once the client has heard of it. */
async function handOver(service: Service, lease: Lease): Promise<void> {
  service.handoverOf = lease.name;
  await lease.setValue("renew now");
  service.handoverOf = undefined;
}

test("work that fails after a handover is stopped, and runs again", async (t) => {
  const { service, client } = await setUp(t);
  const reasons: unknown[] = [];
  const work = async (lease: Lease, signal: AbortSignal): Promise<bigint> => {
    if (lease.generation > bigGeneration) return lease.generation;
    await handOver(service, lease);
    reasons.push(signal.reason);
    throw new Error("cut short");
  };
  assert.equal(await client.lead("job", work, job), bigGeneration + 1n);
  assert.ok(reasons[0] instanceof HandoverError);
  assert.equal(reasons[0].to, "next");
  assert.deepEqual(
    service.release.requests.map(({ completeJob, outcome }) => [completeJob, outcome?.kind]),
    [
      [false, OutcomeKind.STOPPED],
      [true, OutcomeKind.COMPLETED],
    ],
  );
});

test("work that completes its job after a handover is done", async (t) => {
  const { service, client } = await setUp(t);
  const work = async (lease: Lease): Promise<bigint> => {
    await handOver(service, lease);
    await lease.release({ completeJob: true });
    return lease.generation;
  };
  assert.equal(await client.lead("job", work, job), bigGeneration);
});

test("a shutdown during a handover does not stand again", async (t) => {
  const { service, client } = await setUp(t);
  const cancel = new AbortController();
  const work = async (lease: Lease, signal: AbortSignal): Promise<void> => {
    await handOver(service, lease);
    cancel.abort();
    signal.throwIfAborted();
  };
  const leading = client.lead("job", work, { ...job, signal: cancel.signal });
  await assert.rejects(leading, { name: "AbortError" });
  assert.equal(service.acquire.requests.length, 1);
});

test("finished work goes on releasing until a shutdown", async (t) => {
  const { service, client } = await setUp(t);
  const cancel = new AbortController();
  // The first failure outlasts what a plain release would try for.
  service.release.next.push(refusal("STORE_UNAVAILABLE", { retry_after_ms: "5100" }), () => {
    cancel.abort();
    return silence();
  });
  assert.equal(await client.lead("job", () => "done", { signal: cancel.signal }), "done");
  assert.equal(service.release.requests.length, 3);
});
