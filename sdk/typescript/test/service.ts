// A scripted stand-in for one leased instance, for replies that a real one cannot be made to give
// on demand. The conformance suite runs the client against the real service.

import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import * as grpc from "@grpc/grpc-js";

import { Lease as Grant } from "../src/gen/leased/v1/lease.js";
import * as api from "../src/gen/leased/v1/lease_service.js";
import { Client } from "../src/index.js";
import { toDuration, toMs } from "../src/time.js";

export const bigGeneration = 2n ** 53n + 1n;

/** A reply that never comes. */
export const silence = (): Promise<never> => new Promise(() => undefined);

export function refusal(reason: string, details: Record<string, string> = {}): Error {
  const field = (number: number, value: string | Uint8Array): Uint8Array =>
    new BinaryWriter().tag(number, WireType.LengthDelimited).bytes(Buffer.from(value)).finish();
  const info = Buffer.concat([
    field(1, reason),
    field(2, "leased"),
    ...Object.entries(details).map(([key, value]) =>
      field(3, Buffer.concat([field(1, key), field(2, value)])),
    ),
  ]);
  const any = Buffer.concat([field(1, "type.googleapis.com/google.rpc.ErrorInfo"), field(2, info)]);
  const metadata = new grpc.Metadata();
  metadata.set("grpc-status-details-bin", Buffer.from(field(3, any)));
  return Object.assign(new Error(reason), { code: grpc.status.FAILED_PRECONDITION, metadata });
}

export async function eventually(condition: () => boolean): Promise<void> {
  const end = performance.now() + 20_000;
  while (!condition()) {
    if (performance.now() > end) throw new Error(`never true: ${condition.toString()}`);
    await sleep(5);
  }
}

/** One method: the requests it got, and what it does first with each of the next ones. */
class Script<Request> {
  readonly requests: Request[] = [];
  /** An error is thrown; a function is awaited before the usual reply. */
  readonly next: (Error | (() => Promise<unknown>))[] = [];
  always: (() => Promise<unknown>) | undefined;

  handler<Response>(
    reply: (request: Request) => Response,
  ): grpc.handleUnaryCall<Request, Response> {
    return ({ request }, callback) => {
      this.requests.push(request);
      const step = this.next.shift() ?? this.always;
      if (step instanceof Error) callback(step);
      else {
        void Promise.resolve(step?.()).then(() => {
          callback(null, reply(request));
        });
      }
    };
  }
}

export class Service {
  readonly acquire = new Script<api.AcquireRequest>();
  readonly renew = new Script<api.RenewRequest>();
  readonly release = new Script<api.ReleaseRequest>();
  readonly write = new Script<api.FencedWriteRequest>();
  readonly health = new Script<Buffer>();
  readonly watches: grpc.ServerWritableStream<api.WatchRequest, api.WatchResponse>[] = [];
  /** The name whose renewals ask for a handover. */
  handoverOf: string | undefined;
  readonly #grants = new Map<string, Grant>();
  #grant = Grant.fromPartial({ generation: bigGeneration - 1n });

  /** Each call adds an instance; all of them share this object's scripts. */
  async listen(t: TestContext): Promise<string> {
    const server = new grpc.Server();
    server.addService(api.LeaseServiceService, {
      acquire: this.acquire.handler((request) => {
        this.#grant = Grant.fromPartial({
          name: request.name,
          jobKey: request.jobKey,
          ttl: request.ttl,
          generation: this.#grant.generation + 1n,
          renewAfter: toDuration(toMs(request.ttl) / 6),
          validFor: toDuration(toMs(request.ttl) * 0.9),
        });
        this.#grants.set(request.name, this.#grant);
        return { lease: this.#grant };
      }),
      renew: this.renew.handler(({ name }) => {
        const handover = name === this.handoverOf ? { to: "next" } : undefined;
        return { lease: Grant.fromPartial({ ...this.#grants.get(name), handover }) };
      }),
      release: this.release.handler(() => ({})),
      fencedWrite: this.write.handler(() =>
        api.FencedWriteResponse.fromPartial({ results: [{ inserted: 1n }] }),
      ),
      watch: (call: (typeof this.watches)[number]) => this.watches.push(call),
    });
    const same = (bytes: Buffer): Buffer => bytes;
    const serving = this.health.handler(() => Buffer.of(8, 1));
    server.register("/grpc.health.v1.Health/Check", serving, same, same, "unary");
    t.after(() => {
      server.forceShutdown();
    });
    const bind = promisify(server.bindAsync.bind(server));
    return `127.0.0.1:${await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure())}`;
  }
}

export async function setUp(t: TestContext): Promise<{ service: Service; client: Client }> {
  const service = new Service();
  const client = new Client([await service.listen(t), await service.listen(t)]);
  t.after(() => {
    client.close();
  });
  return { service, client };
}
