import { inspect } from "node:util";

import { LeasedError } from "./errors.js";

/** Reports what no caller will be told. Node prints it, and gives it to process.on("warning"). */
export function warn(name: string, what: string, error: unknown): void {
  // The work's own error needs its stack, whereas the client's say all in their message.
  const cause = error instanceof LeasedError ? error.message : inspect(error);
  process.emitWarning(`lease ${JSON.stringify(name)}: ${what}: ${cause}`, "LeasedWarning");
}
