// An ordinary Mongoose program, which knows nothing of leases. drivers_test.go runs it.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";

import mongoose, { Schema } from "mongoose";

const { MongoServerError } = mongoose.mongo;

const Account = mongoose.model(
  "Account",
  new Schema({
    _id: Number,
    balance: Number,
    items: [new Schema({ sku: String, count: Number }, { _id: false })],
  }),
);

const entrySchema = new Schema(
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- Mongoose types its options as a class.
  { balance: { type: Number, required: true, min: 0 }, memo: { type: String, index: true } },
  { collection: "ledger", timestamps: true, optimisticConcurrency: true },
);
entrySchema.pre("save", function () {
  this.memo ??= "from the hook";
});
const Entry = mongoose.model("Entry", entrySchema);

async function withdraw(): Promise<unknown> {
  const update = { $inc: { balance: -10 } };
  return (await Account.findByIdAndUpdate(1, update, { returnDocument: "after" }))?.balance;
}

async function restock(): Promise<unknown> {
  const update = { $inc: { "items.$[item].count": 5 } };
  const arrayFilters = [{ "item.sku": "b" }];
  return (await Account.updateOne({ _id: 1 }, update, { arrayFilters })).modifiedCount;
}

function record(): Promise<unknown> {
  return mongoose.connection.transaction(async (session) => {
    const { balance } = await Account.findById(1).session(session).orFail();
    await new Entry({ balance }).save({ session });
    return balance;
  });
}

async function reopen(): Promise<unknown> {
  try {
    return (await new Account({ _id: 1 }).save())._id;
  } catch (error) {
    if (error instanceof MongoServerError && error.code === 11000) return "duplicate";
    throw error;
  }
}

let entry: InstanceType<typeof Entry> | undefined;

/** Keeps its document between rounds, as a leader that was paused after its read would. */
async function amend(): Promise<unknown> {
  entry ??= await Entry.findOne().orFail();
  await assert.rejects(new Entry({ balance: -1 }).save(), mongoose.Error.ValidationError);
  entry.memo = `${entry.memo ?? ""}, amended`;
  await entry.save();
  const stored = await Entry.findById(entry._id).lean().orFail();
  assert.equal(stored.memo, "from the hook, amended");
  assert.deepEqual(stored.updatedAt, entry.updatedAt);
  assert.ok(stored.createdAt <= stored.updatedAt);
  return `version-${stored.__v}`;
}

function codeName(error: unknown): unknown {
  if (error instanceof MongoServerError) return error.codeName;
  throw error;
}

await mongoose.connect(process.env.MONGODB_URI ?? "");
// This is where Mongoose creates collections and indexes.
await Promise.all([Account.init(), Entry.init()]);
const rounds = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
while (!(await rounds.next()).done) {
  const outcomes: unknown[] = [];
  for (const step of [withdraw, restock, record, reopen, amend]) {
    outcomes.push(await step().catch(codeName));
  }
  console.log(outcomes.join(" "));
}
await mongoose.disconnect();
