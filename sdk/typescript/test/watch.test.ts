import assert from "node:assert/strict";
import { test } from "node:test";

import { EventType, InvalidFieldError } from "../src/index.js";
import { eventually, refusal, setUp } from "./service.js";

test("a watch resumes from its cursor, but never from the middle of a snapshot", async (t) => {
  const { service, client } = await setUp(t);
  const seen: EventType[] = [];
  const reading = assert.rejects(async () => {
    for await (const { type } of client.watch({ prefix: "jobs/" })) seen.push(type);
  }, InvalidFieldError);
  const streams = [
    { type: EventType.ACQUIRED, cursor: "one", end: "STORE_UNAVAILABLE" },
    { type: EventType.SNAPSHOT_BEGIN, cursor: "", end: "STORE_UNAVAILABLE" },
    { type: EventType.SNAPSHOT_END, cursor: "two", end: "INVALID_CURSOR" },
  ];
  for (const [index, { type, cursor, end }] of streams.entries()) {
    await eventually(() => service.watches.length > index);
    service.watches[index]?.write({ type, cursor, state: undefined });
    await eventually(() => seen.length > index);
    service.watches[index]?.emit("error", refusal(end));
  }
  await reading;
  assert.deepEqual(
    service.watches.map(({ request }) => request.cursor),
    ["", "one", ""],
  );
});

test("leaving the loop ends the call", async (t) => {
  const { service, client } = await setUp(t);
  const watch = client.watch({ name: "job" });
  const first = watch.next();
  await eventually(() => service.watches.length === 1);
  service.watches[0]?.write({ type: EventType.HEARTBEAT, cursor: "one", state: undefined });
  assert.equal((await first).value?.cursor, "one");
  await watch.return();
  await eventually(() => service.watches[0]?.cancelled === true);
});
