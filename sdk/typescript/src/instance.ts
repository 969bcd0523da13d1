// The connections to one leased process.

import { isIP, isIPv4 } from "node:net";
import { checkServerIdentity } from "node:tls";

import * as grpc from "@grpc/grpc-js";

import { invalidField, unavailable } from "./errors.js";
import {
  LeaseServiceService,
  type WatchRequest,
  type WatchResponse,
} from "./gen/leased/v1/lease_service.js";
import { Monitor, probeMs } from "./monitor.js";
import { olderRelease } from "./older.js";
import type { ClientOptions } from "./options.js";
import { fromStatus } from "./status.js";
import { now } from "./time.js";

export interface Method<Request, Response> {
  path: string;
  requestSerialize: (request: Request) => Buffer;
  responseDeserialize: (bytes: Buffer) => Response;
}

/**
 * A failure replaces a connection that is older than this. gRPC takes 13 s to give up on one that
 * has gone silent, and never gives up on a handshake.
 */
const redialMs = 2000;

/**
 * gRPC always sends a TLS server name, and Node 25 refuses an IP address as one. This stands in for
 * it, and the certificate is still checked against the address.
 */
const noServerName = "leased.invalid";

const writePaths: readonly string[] = [
  LeaseServiceService.fencedWrite.path,
  LeaseServiceService.jointWrite.path,
];

const channelOptions: grpc.ChannelOptions = {
  // gRPC's own reconnect backoff grows to two minutes, far past a TTL.
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 3000,
  "grpc.keepalive_permit_without_calls": 1,
  "grpc.max_receive_message_length": 64 << 20,
  "grpc.use_local_subchannel_pool": 1,
};

/** The standard health check. Its request is empty, and 08 01 is the encoding of SERVING. */
export const healthCheck: Method<undefined, boolean> = {
  path: "/grpc.health.v1.Health/Check",
  requestSerialize: () => Buffer.alloc(0),
  responseDeserialize: (bytes) => bytes[0] === 8 && bytes[1] === 1,
};

export class Instance {
  /** When a call to it last went unanswered. */
  failedAt = -Infinity;
  /** When it last said OVERLOADED, which is no reason to reconnect but one to try another. */
  shedAt = -Infinity;
  readonly #metadata = new grpc.Metadata();
  // Writes and watches have a connection of their own, so that no renewal queues behind them.
  readonly #connections = new Map<"control" | "data", { client: grpc.Client; madeAt: number }>();
  readonly #credentials: grpc.ChannelCredentials;
  readonly #options: grpc.ChannelOptions;
  readonly #monitor = new Monitor(() => this.#isSilent());

  constructor(
    readonly address: string,
    { tls, credential }: ClientOptions,
  ) {
    const [, host, port] = /^([\w.-]+|\[[\da-f:.]+\]):(\d+)$/i.exec(address) ?? [];
    if (!host || Number(port) < 1 || Number(port) > 65_535) {
      throw invalidField("endpoints", `must each be HOST:PORT, not ${JSON.stringify(address)}`);
    }
    const loopback = isIPv4(host) ? host.startsWith("127.") : ["localhost", "[::1]"].includes(host);
    // gRPC would send even loopback calls, and so a plain-text credential, to http_proxy.
    this.#options = { ...channelOptions, "grpc.enable_http_proxy": loopback ? 0 : 1 };
    if (credential !== undefined) {
      if (!/^[!-~]+$/.test(credential)) {
        throw invalidField("credential", "must be printable ASCII with no spaces or line breaks");
      }
      if (!tls && !loopback) {
        throw invalidField("credential", `needs TLS to be sent to ${address}`);
      }
      this.#metadata.set("authorization", `Bearer ${credential}`);
    }
    const bareHost = host.replace(/^\[|\]$/g, "");
    if (tls && isIP(bareHost)) this.#options["grpc.ssl_target_name_override"] = noServerName;
    this.#credentials = channelCredentials(tls, bareHost);
  }

  /** Makes one attempt. It throws the signal's reason, or a LeasedError. */
  async call<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    timeoutMs: number,
    signal: AbortSignal,
  ): Promise<Response> {
    signal.throwIfAborted();
    const client = this.#connect(writePaths.includes(method.path) ? "data" : "control");
    return new Promise((resolve, reject) => {
      const cancel = (): void => {
        reject(signal.reason as Error);
        call.cancel();
      };
      // A gRPC deadline is a wall-clock time here, whereas a timer is monotonic.
      const expire = (): void => {
        const details = `timed out after ${Math.round(timeoutMs)} ms`;
        const metadata = new grpc.Metadata();
        reject(
          fromStatus({ code: grpc.status.DEADLINE_EXCEEDED, details, metadata }, this.address),
        );
        call.cancel();
      };
      const abandon = (): void => {
        reject(unavailable(`no answer from ${this.address}, not even to a health check`));
        call.cancel();
      };
      const call = client.makeUnaryRequest(
        method.path,
        method.requestSerialize,
        method.responseDeserialize,
        request,
        this.#metadata.clone(),
        (error, response) => {
          clearTimeout(timer);
          signal.removeEventListener("abort", cancel);
          this.#monitor.remove(abandon);
          if (!error) this.#monitor.answered();
          if (!error) resolve(response as Response);
          else reject(olderRelease(method.path, error) ?? fromStatus(error, this.address));
        },
      );
      const timer = timeoutMs < 2 ** 31 ? setTimeout(expire, timeoutMs) : undefined;
      signal.addEventListener("abort", cancel);
      this.#monitor.add(abandon);
    });
  }

  watch(request: WatchRequest): grpc.ClientReadableStream<WatchResponse> {
    const { path, requestSerialize, responseDeserialize } = LeaseServiceService.watch;
    return this.#connect("data").makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      this.#metadata.clone(),
    );
  }

  close(): void {
    for (const { client } of this.#connections.values()) client.close();
  }

  /** Whether a health check goes unanswered. A connection that is being made may just be slow. */
  async #isSilent(): Promise<boolean> {
    const client = [...this.#connections.values()]
      .map((connection) => connection.client)
      .find(
        (made) => made.getChannel().getConnectivityState(false) === grpc.connectivityState.READY,
      );
    if (!client) return false;
    const { path, requestSerialize, responseDeserialize } = healthCheck;
    return new Promise((resolve) => {
      const call = client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        undefined,
        (error) => {
          clearTimeout(timer);
          if (!error) this.#monitor.answered();
          resolve(false);
        },
      );
      const timer = setTimeout(() => {
        resolve(true);
        call.cancel();
      }, probeMs);
    });
  }

  #connect(lane: "control" | "data"): grpc.Client {
    const current = this.#connections.get(lane);
    if (current && this.failedAt < current.madeAt + redialMs) return current.client;
    // Calls that are under way on the old connection go on.
    current?.client.close();
    const client = new grpc.Client(`dns:${this.address}`, this.#credentials, this.#options);
    this.#connections.set(lane, { client, madeAt: now() });
    return client;
  }
}

function channelCredentials(tls: ClientOptions["tls"], host: string): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const [ca, key, cert] = [tls.ca, tls.key, tls.cert].map((pem) => {
    if (pem === undefined) return null;
    const bytes = Buffer.from(pem);
    if (!bytes.includes("-----BEGIN"))
      throw invalidField("tls", "takes PEM text, not paths or DER");
    return bytes;
  });
  try {
    return grpc.credentials.createSsl(ca, key, cert, {
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
    });
  } catch (error) {
    throw invalidField("tls", `cannot be used: ${String(error)}`, error);
  }
}
