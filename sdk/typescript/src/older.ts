// Explains a call that an instance of an older release does not know.

import * as grpc from "@grpc/grpc-js";

import { LeasedError } from "./errors.js";
import { LeaseServiceService } from "./gen/leased/v1/lease_service.js";

/** Returns nothing for any other failure. */
export function olderRelease(path: string, status: grpc.StatusObject): LeasedError | undefined {
  if (status.code !== grpc.status.UNIMPLEMENTED) return undefined;
  const advice = (lack: string): string =>
    `the instance is of a release that ${lack}: upgrade every instance`;
  switch (path) {
    case LeaseServiceService.fencedUri.path:
      return new LeasedError(
        "NO_GATEWAY",
        `${advice("has no gateway")}, and start them with --gateway-listen`,
      );
    case LeaseServiceService.acquireSeat.path:
      return new LeasedError("UPGRADE_NEEDED", advice("has no seats"));
    case LeaseServiceService.jointWrite.path:
    case LeaseServiceService.jointUri.path:
      return new LeasedError("UPGRADE_NEEDED", advice("cannot fence by several leases"));
    default:
      return undefined;
  }
}
