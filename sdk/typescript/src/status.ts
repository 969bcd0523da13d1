// Turns a gRPC status into a typed error.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import type { StatusObject } from "@grpc/grpc-js";

import * as errors from "./errors.js";
import { ErrorReason } from "./gen/leased/v1/errors.js";

const classes: Partial<Record<errors.Reason, typeof errors.LeasedError>> = {
  LEASE_HELD: errors.LeaseHeldError,
  LEASE_LOST: errors.LeaseLostError,
  STALE_GENERATION: errors.LeaseLostError,
  JOB_COMPLETED: errors.JobCompletedError,
  SLOT_SUPERSEDED: errors.JobCompletedError,
  EXPECTATION_FAILED: errors.WriteError,
  DUPLICATE_KEY: errors.WriteError,
  WRITE_REJECTED: errors.WriteError,
  WRITE_TIMEOUT: errors.WriteError,
  INVALID_FIELD: errors.InvalidFieldError,
  INVALID_CURSOR: errors.InvalidFieldError,
  REQUEST_ID_REUSED: errors.InvalidFieldError,
  STORE_UNAVAILABLE: errors.UnavailableError,
};

/** Only an ErrorInfo from the service is a refusal. Any other failure leaves the outcome unknown. */
export function fromStatus(status: StatusObject, address: string): errors.LeasedError {
  const info = errorInfo(status);
  if (!info) {
    return errors.unavailable(`no answer from ${address}: ${status.details}`, status);
  }
  const reason = (info.reason in ErrorReason ? info.reason : "UNSPECIFIED") as errors.Reason;
  return new (classes[reason] ?? errors.LeasedError)(reason, status.details, info.details);
}

// grpc-js has no stubs for google.rpc, so these are the field numbers of Status (3: details),
// Any (1: type, 2: value) and ErrorInfo (1: reason, 2: domain, 3: metadata).
function errorInfo(status: StatusObject): { reason: string; details: errors.Details } | undefined {
  const [encoded] = status.metadata.get("grpc-status-details-bin");
  if (!(encoded instanceof Uint8Array)) return undefined;
  try {
    const info = fields(encoded, 3)
      .filter((detail) => text(detail, 1).endsWith("/google.rpc.ErrorInfo"))
      .flatMap((detail) => fields(detail, 2))
      .find((value) => text(value, 2) === "leased");
    if (!info) return undefined;
    const entries = fields(info, 3).map((entry) => [text(entry, 1), text(entry, 2)] as const);
    return { reason: text(info, 1), details: Object.fromEntries(entries) };
  } catch {
    return undefined;
  }
}

function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const reader = new BinaryReader(message);
  const found: Uint8Array[] = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) found.push(reader.bytes());
    else reader.skip(type);
  }
  return found;
}

function text(message: Uint8Array, field: number): string {
  return new TextDecoder().decode(fields(message, field)[0]);
}
