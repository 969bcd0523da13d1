import assert from "node:assert/strict";
import { test } from "node:test";

import { LeasedError } from "../src/errors.js";
import { Transport } from "../src/transport.js";

test("each name prefers the same instance as in the Go client", () => {
  const transport = new Transport(["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"], {});
  const names = ["a", "b", "shards/1", "shards/2", "shards/3", "naïve"];
  assert.equal(names.map((name) => transport.pick(name).address.at(-1)).join(""), "333332");
});

test("an overloaded instance is not asked twice in a row", async () => {
  const transport = new Transport(["127.0.0.1:1", "127.0.0.1:2"], {});
  const asked: string[] = [];
  await transport.retry("job", { until: () => Infinity }, ({ address }) =>
    asked.push(address) === 1
      ? Promise.reject(new LeasedError("OVERLOADED", "busy"))
      : Promise.resolve(),
  );
  assert.equal(new Set(asked).size, 2);
});
