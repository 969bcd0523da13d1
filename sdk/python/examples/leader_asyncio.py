"""Settles today's payments once, however many copies run. Start `leased dev` first."""

import asyncio
from datetime import datetime, timezone

import leased

today = datetime.now(timezone.utc).date().isoformat()


async def settle(lease: leased.aio.Lease) -> None:
    print(f"leading with generation {lease.generation}")
    for batch in range(1, 4):
        progress = {"$max": {"batch": batch}}
        await lease.write(leased.Update("bank", "settlements", {"_id": today}, progress, upsert=True))
        print(f"settled batch {batch}")
        await asyncio.sleep(0.2)


async def main() -> None:
    async with leased.aio.Client() as client:
        try:
            await client.lead("settlement/python-asyncio", settle, job_key=today)
        except leased.JobCompletedError:
            print(f"{today} is already settled")


asyncio.run(main())
