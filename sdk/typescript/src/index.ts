/// <reference lib="esnext.disposable" preserve="true" />

export { Client } from "./client.js";
export {
  ClosedError,
  type Details,
  HandoverError,
  InvalidFieldError,
  JobCompletedError,
  LeasedError,
  LeaseHeldError,
  LeaseLostError,
  type Reason,
  UnavailableError,
  WriteError,
} from "./errors.js";
export { type Outcome, OutcomeKind } from "./gen/leased/v1/job.js";
export { type Ban, EndReason, type LeaseState } from "./gen/leased/v1/lease.js";
export { EventType, type TenureID, type WatchResponse } from "./gen/leased/v1/lease_service.js";
export type { LeadOptions, Status, Work } from "./lead.js";
export type { CompleteOptions, Lease } from "./lease.js";
export {
  FencedCollection,
  type MatchOptions,
  type Operation,
  type OperationResult,
  type ReplaceOptions,
} from "./operations.js";
export type { AcquireOptions, ClientOptions, LeaseOptions, TlsOptions } from "./options.js";
export type { WatchOptions } from "./watch.js";
