import type { ErrorReason } from "./gen/leased/v1/errors.js";
import type { Handover } from "./gen/leased/v1/lease.js";

/** The API's reasons, as errors.proto describes them, and two of the client's own. */
export type Reason =
  Exclude<keyof typeof ErrorReason, "UNRECOGNIZED"> | "CLIENT_CLOSED" | "HANDOVER";

/** The service's details of an error. errors.proto lists the keys for each reason. */
export type Details = Readonly<Record<string, string | undefined>>;

/** The base of every error of this package. */
export class LeasedError extends Error {
  constructor(
    readonly reason: Reason,
    message: string,
    readonly details: Details = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The lease is held, promised to a waiter or in a delay. */
export class LeaseHeldError extends LeasedError {
  /** Who holds it, if anyone does. */
  readonly holder = this.details.holder;
}

/** The tenure is over. A write that throws this was not applied. */
export class LeaseLostError extends LeasedError {
  /** Why, where that is known. It is not when the client's own deadline passed. */
  readonly endReason = (["RELEASED", "EXPIRED", "REVOKED"] as const).find(
    (reason) => reason === this.details.end_reason,
  );
}

/** The job key is complete, or a later period has taken its place, so there is nothing to do. */
export class JobCompletedError extends LeasedError {
  declare readonly reason: "JOB_COMPLETED" | "SLOT_SUPERSEDED";
}

/** An argument breaks a rule of the API. */
export class InvalidFieldError extends LeasedError {
  /** The field, as the proto names it. */
  readonly field = this.details.field;
}

/** A write was refused for what it asked. Nothing was applied, and the tenure goes on. */
export class WriteError extends LeasedError {
  /** The index of the operation to blame, where there is one. */
  readonly operation = this.details.operation ? Number(this.details.operation) : undefined;
}

/** No instance gave a definite answer in time. The request may or may not have taken effect. */
export class UnavailableError extends LeasedError {
  declare readonly reason: "STORE_UNAVAILABLE";
}

/** The client has been closed. */
export class ClosedError extends LeasedError {
  declare readonly reason: "CLIENT_CLOSED";
}

/** An operator asks the holder to stop and release. Until it has, the lease is valid. */
export class HandoverError extends LeasedError {
  declare readonly reason: "HANDOVER";
  /** The label of the holder that is to be next. */
  readonly to = this.details.to;
}

export function askedToHandOver({ to, reason }: Handover): HandoverError {
  const message = `asked to hand over to ${JSON.stringify(to)}${reason && `: ${reason}`}`;
  return new HandoverError("HANDOVER", message, { to, reason });
}

export function invalidField(field: string, rule: string, cause?: unknown): InvalidFieldError {
  return new InvalidFieldError("INVALID_FIELD", `${field} ${rule}`, { field, rule }, { cause });
}

export function unavailable(message: string, cause?: unknown): UnavailableError {
  return new UnavailableError("STORE_UNAVAILABLE", message, {}, { cause });
}

/** Whether the same request may succeed if it is sent again. */
export function isTransient(error: unknown): error is LeasedError {
  return (
    error instanceof UnavailableError ||
    (error instanceof LeasedError && error.reason === "OVERLOADED")
  );
}
