import assert from "node:assert/strict";
import { test } from "node:test";

import { deserialize } from "bson";

import { Client, FencedCollection } from "../src/index.js";
import { Service, setUp } from "./service.js";

const payments = new FencedCollection("bank", "payments");

test("bad input is refused by field before anything is sent", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job");
  const cycle: Record<string, unknown> = {};
  cycle.self = cycle;
  const cases: [string, () => unknown][] = [
    ["endpoints", () => new Client([])],
    ["endpoints", () => new Client(["http://localhost:7420"])],
    ["credential", () => new Client(["localhost:7420"], { credential: "secret\n" })],
    ["credential", () => new Client(["leased.invalid:7420"], { credential: "secret" })],
    ["credential", () => new Client(["127.0.0.256:7420"], { credential: "secret" })],
    ["tls", () => new Client(["localhost:7420"], { tls: { ca: "ca.pem" } })],
    ["name", () => client.acquire("")],
    ["name", () => client.acquire("a\nb")],
    ["name", () => client.acquire("\ud800")],
    ["name", () => client.lead("é".repeat(129), () => undefined)],
    ["ttl", () => client.acquire("job", { ttlMs: 499 })],
    ["ttl", () => client.acquire("job", { ttlMs: NaN })],
    ["guard", () => client.acquire("job", { ttlMs: 1000, guardMs: 501 })],
    ["wait", () => client.acquire("job", { waitMs: -1 })],
    ["seats", () => client.acquire("job", { seats: 0 })],
    ["seats", () => client.acquire("job", { seats: 1001 })],
    ["seats", () => client.acquire("job", { seats: 2.5 })],
    ["seats", () => client.acquire("job", { seats: NaN })],
    ["seats", () => client.acquire("job", { seats: 2, jobKey: "today" })],
    ["seats", () => client.lead("job", () => undefined, { seats: 2, oncePer: "day" })],
    ["seats", () => client.acquire("job", { seats: 2, also: ["other"] })],
    ["name", () => client.acquire("x".repeat(247), { seats: 2 })],
    ["also", () => client.acquire("job", { also: ["job"] })],
    ["also", () => client.acquire("job", { also: ["other", "other"] })],
    ["also", () => client.acquire("job", { also: [""] })],
    ["also", () => client.acquire("job", { also: ["z\ud800"] })],
    ["also", () => client.acquire("job", { also: Array.from("abcdefghijklmnop") })],
    ["generation", () => client.check("job", 7 as unknown as bigint)],
    ["prefix", () => client.watch({ name: "a", prefix: "b" }).next()],
    ["value", () => lease.setValue("x".repeat(4097))],
    ["complete_job", () => lease.release({ completeJob: true })],
    ["operations", () => lease.write([])],
    ["operations", () => lease.write(payments.insert({ text: "x".repeat(4 << 20) }))],
    ["document", () => payments.insert(cycle)],
    ["document", () => payments.insert({ amounts: [2n ** 63n] })],
    ["document", () => payments.insert({ at: new Date(NaN) })],
    ["filter", () => payments.deleteMany({ _id: () => 1 })],
    ["filter", () => payments.deleteMany(Promise.resolve({ _id: 1 }))],
    ["document", () => payments.insert({ tags: new Set(["a"]) })],
    ["work", () => client.lead("job", undefined as never)],
    ["expect_matched", () => payments.delete({}, { expectMatched: 0.5 })],
  ];
  for (const [field, call] of cases) {
    const expected = { name: "InvalidFieldError", field };
    await assert.rejects(Promise.resolve().then(call), expected, call.toString());
  }
  assert.equal(lease.held, true);
  assert.equal(service.acquire.requests.length, 1);
  assert.equal(service.write.requests.length, 0);
});

test("an argument that would be dropped is refused by name before anything is sent", async (t) => {
  const { service, client } = await setUp(t);
  const lease = await client.acquire("job", { jobKey: "today" });
  const insert = payments.insert({});
  const { signal } = new AbortController();
  const work = (): void => undefined;
  // The calls are made as from plain JavaScript.
  const cases: [string, object, string, ...unknown[]][] = [
    ["options", lease, "write", insert, insert],
    ["options", lease, "write", [insert], [insert]],
    ["arguments[2]", lease, "write", insert, {}, insert],
    ["complete_job", lease, "write", insert, { complete_job: true }],
    ["complete_job", lease, "write", insert, { completeJob: "false" }],
    ["expectMatched", lease, "write", insert, { expectMatched: 1 }],
    ["options", lease, "release", true],
    ["arguments[1]", lease, "setValue", "a", "b"],
    ["expect_matched", payments, "update", {}, { $set: {} }, { expect_matched: 1 }],
    ["sort", payments, "update", {}, { $set: {} }, { sort: { at: 1 } }],
    ["arrayFilters", payments, "updateMany", {}, { $set: {} }, { arrayFilters: [] }],
    ["upsert", payments, "replace", {}, {}, { upsert: "false" }],
    ["upsert", payments, "delete", {}, { upsert: true }],
    ["limit", payments, "deleteMany", {}, { limit: 1 }],
    ["arguments[1]", payments, "insert", {}, {}],
    ["job_key", client, "lead", "job", work, { job_key: "x" }],
    ["wait", client, "lead", "job", work, { wait: 0 }],
    ["options", client, "lead", "job", work, signal],
    ["onStatus", client, "lead", "job", work, { onStatus: "log" }],
    [
      "work",
      client,
      "lead",
      "job",
      function* () {
        yield;
      },
    ],
    ["ttl", client, "acquire", "job", { ttl: 5000 }],
    ["options", client, "acquire", "job", 5000],
    ["seat", client, "acquire", "job", { seat: 2 }],
    ["seats", client, "acquire", "job", { seats: "2" }],
    ["seats", client, "acquire", "job", { seats: 2n }],
    ["seats", client, "lead", "job", work, { seats: null }],
    ["also", client, "acquire", "job", { also: "ledger" }],
    ["also", client, "acquire", "job", { also: new Set(["ledger"]) }],
    ["also", client, "acquire", "job", { also: null }],
    ["also", client, "lead", "job", work, { also: ["ledger", undefined] }],
    ["also", client, "lead", "job", work, { also: [["ledger"]] }],
    ["name", client, "acquire", ["job", "ledger"]],
    ["signal", client, "lead", "job", work, { signal: new AbortController() }],
    ["signal", client, "acquire", "job", { signal: true }],
    ["options", client, "watch", "job"],
    ["arguments[1]", client, "get", "job", { signal }],
    ["arguments[2]", client, "check", "job", 1n, { signal }],
    ["token", Reflect, "construct", Client, [["localhost:7420"], { token: "secret" }]],
    ["caFile", Reflect, "construct", Client, [["localhost:7420"], { tls: { caFile: "ca.pem" } }]],
  ];
  for (const [field, target, method, ...given] of cases) {
    const call = (): unknown =>
      Reflect.apply(Reflect.get(target, method) as () => unknown, target, given);
    const expected = { name: "InvalidFieldError", field };
    await assert.rejects(Promise.resolve().then(call), expected, `${field} in ${method}`);
  }
  assert.equal(lease.held, true);
  assert.equal(service.acquire.requests.length, 1);
  assert.equal(service.write.requests.length, 0);
});

test("an undefined value does not widen a filter to every document", () => {
  const filter = payments.deleteMany({ _id: undefined }).delete?.filter?.bson;
  assert.ok(filter);
  assert.deepEqual(deserialize(filter), { _id: null });
});

test("a plain-text credential bypasses the proxy", async (t) => {
  const service = new Service();
  const endpoint = await service.listen(t);
  const environment = process.env;
  t.after(() => (process.env = environment));
  // This is no proxy, so a call that went through it would fail.
  process.env = { grpc_proxy: `http://${await new Service().listen(t)}` };
  using client = new Client([endpoint], { credential: "secret", retryForMs: 5000 });
  await client.acquire("job");
});
