// The worker that the conformance suite drives. Its protocol is in sdk/conformance/README.md.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { Binary, Decimal128, Long, ObjectId } from "bson";

import * as leased from "../src/index.js";

interface Command {
  id: string;
  op: string;
  target: string;
  endpoints: string[];
  tls_ca?: string;
  tls_cert?: string;
  tls_key?: string;
  credential?: string;
  name?: string;
  prefix?: string;
  holder?: string;
  ttl_ms?: number;
  wait_ms?: number;
  value?: string;
  job_key?: string;
  once_per?: leased.LeaseOptions["oncePer"];
  once_per_ms?: number;
  zone?: string;
  seats?: number;
  also?: string[];
  fail?: boolean;
  ignore_stop?: boolean;
  complete_job?: boolean;
  database: string;
  collection: string;
  key: string;
  expect_matched?: number;
}

/** What later commands can reach of an earlier one. */
interface Task {
  cancel: AbortController;
  lease?: leased.Lease;
  finish?: (command: Command) => void;
  status?: leased.Status;
}

class WorkFailed extends Error {}

const tasks = new Map<string, Task>();
let connected: leased.Client | undefined;

function present<Value>(value: Value | undefined, what: string): Value {
  if (value === undefined) throw new Error(`there is no ${what}`);
  return value;
}

function emit(command: Command, event: string, fields: object = {}): void {
  console.log(JSON.stringify({ id: command.id, event, ...fields }));
}

function describe(error: unknown): object {
  const message = String(error);
  if (error instanceof leased.LeaseLostError) {
    return { reason: "LEASE_LOST", end_reason: error.endReason, message };
  }
  if (error instanceof leased.JobCompletedError) return { reason: "JOB_COMPLETED", message };
  if (error instanceof leased.LeasedError) {
    const { field, seats } = error.details;
    return { reason: error.reason, field, seats: Number(seats ?? 0), message };
  }
  if (error instanceof WorkFailed) return { reason: "WORK_FAILED", message };
  const cancelled = error instanceof Error && error.name === "AbortError";
  return { reason: cancelled ? "CANCELLED" : "UNTYPED", message };
}

function connect(command: Command): leased.Client {
  const [ca, cert, key] = [command.tls_ca, command.tls_cert, command.tls_key].map((path) =>
    path ? readFileSync(path) : undefined,
  );
  const tls = (ca ?? cert) ? { ca, cert, key } : undefined;
  return new leased.Client(command.endpoints, { tls, credential: command.credential });
}

async function work(
  command: Command,
  task: Task,
  lease: leased.Lease,
  signal: AbortSignal,
): Promise<Command> {
  const stopping = (): void => {
    emit(command, "stopping", describe(signal.reason));
  };
  task.lease = lease;
  emit(command, "leading", {
    name: lease.name,
    generation: String(lease.generation),
    job_key: lease.jobKey,
    seat: lease.seat,
    also: lease.also.map(({ name, generation }) => ({ name, generation: String(generation) })),
  });
  signal.addEventListener("abort", stopping);
  const finish = await new Promise<Command>((resolve) => (task.finish = resolve));
  signal.removeEventListener("abort", stopping);
  if (finish.fail) throw new WorkFailed("the work failed");
  if (!finish.ignore_stop) signal.throwIfAborted();
  return finish;
}

async function hold(client: leased.Client, command: Command, task: Task): Promise<void> {
  const { name = "", holder, value, ttl_ms: ttlMs, job_key: jobKey, seats, also } = command;
  const { wait_ms: waitMs, once_per: oncePer, once_per_ms: oncePerMs, zone: timeZone } = command;
  const period = { oncePer, oncePerMs, timeZone };
  const options = {
    holder,
    value,
    ttlMs,
    waitMs,
    jobKey,
    seats,
    also,
    ...period,
    signal: task.cancel.signal,
  };
  if (command.op === "lead") {
    const onStatus = (status: leased.Status): void => {
      task.status = status;
    };
    await client.lead(name, work.bind(null, command, task), { ...options, onStatus });
    return;
  }
  await using lease = await client.acquire(name, options);
  const finish = await work(command, task, lease, AbortSignal.any([lease.signal, lease.handover]));
  await lease.release({ completeJob: finish.complete_job });
}

async function watch(client: leased.Client, command: Command, signal: AbortSignal): Promise<void> {
  const { name, prefix } = command;
  for await (const { type, state } of client.watch({ name, prefix, signal })) {
    if (type === leased.EventType.HEARTBEAT) continue;
    const ended = type === leased.EventType.ENDED || type === leased.EventType.REPORTED;
    const past = ended ? state?.previous : undefined;
    const tenure = past ? past.lease : state?.lease;
    emit(command, "change", {
      type: type.replace("EVENT_TYPE_", ""),
      name: state?.name,
      generation: tenure?.generation.toString(),
      holder: tenure?.holder,
      value: tenure?.value,
      end_reason: past?.endReason.replace("END_REASON_", ""),
      outcome: past?.outcome?.kind.replace("OUTCOME_KIND_", ""),
    });
  }
}

function sample(collection: leased.FencedCollection, generation: bigint): leased.Operation[] {
  return [
    collection.insert({
      _id: new ObjectId("65f1a2b3c4d5e6f708192a3b"),
      at: new Date("2026-05-29T12:34:56.789Z"),
      amount: Decimal128.fromString("1234567890.123456789012345678"),
      large: 9007199254740993n,
      small: Long.fromInt(7),
      count: 7,
      ratio: 0.5,
      bytes: new Binary(Uint8Array.of(0, 255)),
      text: "naïve ☃",
      nested: { z: null, a: [true] },
      generation,
    }),
    collection.replace({ _id: "other" }, { n: 1 }, { upsert: true }),
    collection.updateMany({ n: 1 }, [{ $set: { n: 2 } }], { expectMatched: 1 }),
    collection.delete({ n: 2 }, { expectMatched: 1 }),
  ];
}

async function write(command: Command, lease: leased.Lease): Promise<object> {
  const collection = new leased.FencedCollection(command.database, command.collection);
  const options = { upsert: true, expectMatched: command.expect_matched };
  const operations =
    command.op === "increment"
      ? collection.update({ _id: command.key }, { $inc: { count: 1 } }, options)
      : sample(collection, lease.generation);
  const results = await lease.write(operations, { completeJob: command.complete_job });
  return {
    results: results.map(({ id, ...counts }) => ({
      ...counts,
      object_id: id instanceof ObjectId ? id.toHexString() : undefined,
    })),
  };
}

async function run(command: Command): Promise<object> {
  const task: Task = { cancel: new AbortController() };
  tasks.set(command.id, task);
  const client = (): leased.Client => present(connected, "client");
  const target = (): Task => present(tasks.get(command.target), "such target");
  switch (command.op) {
    case "connect":
      connected = connect(command);
      break;
    case "lead":
    case "acquire":
      await hold(client(), command, task);
      break;
    case "watch":
      await watch(client(), command, task.cancel.signal);
      break;
    case "finish":
      present(target().finish, "work")(command);
      break;
    case "cancel":
      target().cancel.abort();
      break;
    case "status":
      return { status: target().status };
    case "fenced_uri":
      return { uri: await present(target().lease, "lease").fencedUri(command.database) };
    case "set_value":
      await present(target().lease, "lease").setValue(command.value ?? "");
      break;
    case "increment":
    case "write_sample":
      return write(command, present(target().lease, "lease"));
    default:
      throw new Error(`unknown op ${command.op}`);
  }
  return {};
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line) as Command;
  run(command).then(
    (fields) => {
      emit(command, "done", fields);
    },
    (error: unknown) => {
      emit(command, "error", describe(error));
    },
  );
}
process.exit(0);
