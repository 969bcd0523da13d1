// Refuses what the types would, for callers in plain JavaScript. An argument or an option that was
// dropped could turn a guarded write into an unguarded one.

import { invalidField } from "./errors.js";

/** Names every option of a type, so that the compiler notices one that is missing. */
export type OptionNames<Options> = Record<keyof Options, true>;

/** count is the call's arguments.length. */
export function checkArguments(method: string, count: number, parameters: string[]): void {
  if (count > parameters.length) {
    const rule = `is one too many: ${method} takes (${parameters.join(", ")})`;
    throw invalidField(`arguments[${parameters.length}]`, rule);
  }
}

export function checkOptions(method: string, options: unknown, names: Record<string, true>): void {
  const known = Object.keys(names).join(", ");
  // An array, a signal or a promise is an object too, but has a tag of its own.
  const kind = Object.prototype.toString.call(options).slice("[object ".length, -1);
  if (kind !== "Object") {
    throw invalidField("options", `of ${method} must be an object of ${known}, not ${kind}`);
  }
  for (const name of Object.keys(options as object)) {
    if (!Object.hasOwn(names, name)) {
      throw invalidField(name, `is not an option of ${method}, which has ${known}`);
    }
  }
}

/** A signal of another realm or library passes, but not the controller in place of its signal. */
export function checkSignal(signal: AbortSignal | undefined): void {
  const given: unknown = signal;
  if (given === undefined || given === null) return;
  if (typeof signal?.addEventListener !== "function") {
    throw invalidField("signal", "must be an AbortSignal");
  }
}

export function checkFlag(field: string, flag: unknown): boolean {
  if (flag !== undefined && typeof flag !== "boolean") {
    throw invalidField(field, `must be a boolean, not ${typeof flag}`);
  }
  return flag ?? false;
}
