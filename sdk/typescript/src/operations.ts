// The operations of a fenced write, and their results.

import { deserialize, type Document, serialize } from "bson";

import { checkArguments, checkFlag, checkOptions, type OptionNames } from "./arguments.js";
import { invalidField } from "./errors.js";
import type * as proto from "./gen/leased/v1/operation.js";

/** One write to one collection. Its documents are encoded when it is made. */
export type Operation = proto.Operation;

export interface MatchOptions {
  /** Fails the whole write unless exactly this many documents match. */
  expectMatched?: number;
}

export interface ReplaceOptions extends MatchOptions {
  /** Inserts a document if none matches. */
  upsert?: boolean;
}

export interface OperationResult {
  matched: number;
  modified: number;
  inserted: number;
  deleted: number;
  /** The _id of the inserted or upserted document. An int64 is a bigint. */
  id?: unknown;
}

const matchOptions: OptionNames<MatchOptions> = { expectMatched: true };
const replaceOptions: OptionNames<ReplaceOptions> = { ...matchOptions, upsert: true };

/** Makes operations on one collection, for Lease.write. It does no I/O. */
export class FencedCollection {
  constructor(
    readonly database: string,
    readonly name: string,
  ) {
    checkArguments("FencedCollection", arguments.length, ["database", "name"]);
    if (!database) throw invalidField("database", "is required");
    if (!name) throw invalidField("collection", "is required");
  }

  /** A document without an _id gets an ObjectId. */
  insert(document: Document): Operation {
    checkArguments("insert", arguments.length, ["document"]);
    return this.#operation({ insert: { document: encode("document", document) } }, {});
  }

  /** update is a document of operators or an array of pipeline stages. */
  update(filter: Document, update: Document | Document[], options: ReplaceOptions = {}): Operation {
    checkArguments("update", arguments.length, ["filter", "update", "options"]);
    checkOptions("update", options, replaceOptions);
    return this.#update(filter, update, false, options);
  }

  updateMany(
    filter: Document,
    update: Document | Document[],
    options: ReplaceOptions = {},
  ): Operation {
    checkArguments("updateMany", arguments.length, ["filter", "update", "options"]);
    checkOptions("updateMany", options, replaceOptions);
    return this.#update(filter, update, true, options);
  }

  replace(filter: Document, replacement: Document, options: ReplaceOptions = {}): Operation {
    checkArguments("replace", arguments.length, ["filter", "replacement", "options"]);
    checkOptions("replace", options, replaceOptions);
    const replace = {
      filter: encode("filter", filter),
      replacement: encode("replacement", replacement),
      upsert: checkFlag("upsert", options.upsert),
    };
    return this.#operation({ replace }, options);
  }

  delete(filter: Document, options: MatchOptions = {}): Operation {
    checkArguments("delete", arguments.length, ["filter", "options"]);
    checkOptions("delete", options, matchOptions);
    return this.#operation({ delete: { filter: encode("filter", filter), many: false } }, options);
  }

  deleteMany(filter: Document, options: MatchOptions = {}): Operation {
    checkArguments("deleteMany", arguments.length, ["filter", "options"]);
    checkOptions("deleteMany", options, matchOptions);
    return this.#operation({ delete: { filter: encode("filter", filter), many: true } }, options);
  }

  #update(
    filter: Document,
    change: Document | Document[],
    many: boolean,
    options: ReplaceOptions,
  ): Operation {
    const stages = Array.isArray(change) ? (change as Document[]) : undefined;
    const update = {
      filter: encode("filter", filter),
      update: stages ? undefined : encode("update", change),
      pipeline: stages?.map((stage) => encode("pipeline", stage)) ?? [],
      many,
      upsert: checkFlag("upsert", options.upsert),
    };
    return this.#operation({ update }, options);
  }

  #operation(kind: Partial<Operation>, { expectMatched }: MatchOptions): Operation {
    const operation = { database: this.database, collection: this.name, ...kind };
    if (expectMatched === undefined) return operation;
    if (!Number.isSafeInteger(expectMatched) || expectMatched < 0) {
      throw invalidField("expect_matched", `must be a count, not ${expectMatched}`);
    }
    return { ...operation, expectMatched: BigInt(expectMatched) };
  }
}

export function isOperation(value: unknown): boolean {
  return typeof value === "object" && value !== null && "collection" in value;
}

export function decodeResult(result: proto.OperationResult): OperationResult {
  const counts = {
    matched: Number(result.matched),
    modified: Number(result.modified),
    inserted: Number(result.inserted),
    deleted: Number(result.deleted),
  };
  if (!result.id?.bson) return counts;
  return { ...counts, id: deserialize(result.id.bson, { useBigInt64: true })._id };
}

function encode(field: string, document: unknown): proto.Document {
  if (typeof document !== "object" || document === null) {
    throw invalidField(field, `must be a document, not ${String(document)}`);
  }
  try {
    // By default bson drops undefined, which turns the filter {_id: undefined} into "everything".
    const bson = Buffer.from(serialize(document, { ignoreUndefined: false }));
    refuseLossy(document);
    return { bson };
  } catch (error) {
    throw invalidField(field, `cannot be encoded as BSON: ${String(error)}`, error);
  }
}

/** Refuses what bson would drop or change without a word. */
function refuseLossy(value: unknown): void {
  if (typeof value === "function" || typeof value === "symbol") {
    throw new TypeError(`it holds a ${typeof value}`);
  }
  if (typeof value === "bigint" && BigInt.asIntN(64, value) !== value) {
    throw new RangeError(`${value} does not fit in 64 bits`);
  }
  if (value instanceof Date && Number.isNaN(value.getTime())) {
    throw new RangeError("it holds an invalid date");
  }
  if (value instanceof Promise || value instanceof Set) {
    // Either becomes {}, so a filter with a forgotten await would match everything.
    throw new TypeError(`it holds a ${value.constructor.name}`);
  }
  if (typeof value !== "object" || value === null) return;
  if (ArrayBuffer.isView(value) || "_bsontype" in value || "toBSON" in value) return;
  for (const child of value instanceof Map ? value.values() : Object.values(value)) {
    refuseLossy(child);
  }
}
