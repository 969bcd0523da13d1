// Settles today's payments once, however many copies run. Start `leased dev` first.

import { setTimeout as sleep } from "node:timers/promises";

import { Client, FencedCollection, JobCompletedError, type Lease } from "@leasedhq/leased";

const today = new Date().toISOString().slice(0, 10);
const settlements = new FencedCollection("bank", "settlements");

async function settle(lease: Lease, signal: AbortSignal): Promise<void> {
  console.log(`leading with generation ${lease.generation}`);
  for (let batch = 1; batch <= 3; batch++) {
    await lease.write(settlements.update({ _id: today }, { $max: { batch } }, { upsert: true }));
    console.log(`settled batch ${batch}`);
    await sleep(200, undefined, { signal });
  }
}

const client = new Client((process.env.LEASED_ENDPOINTS ?? "127.0.0.1:7420").split(","));
try {
  await client.lead("settlement/typescript", settle, { jobKey: today });
} catch (error) {
  if (!(error instanceof JobCompletedError)) throw error;
  console.log(`${today} is already settled`);
} finally {
  client.close();
}
