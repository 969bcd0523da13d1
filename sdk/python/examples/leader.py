"""Settles today's payments once, however many copies run. Start `leased dev` first."""

from datetime import datetime, timezone

import leased

today = datetime.now(timezone.utc).date().isoformat()


def settle(lease: leased.Lease) -> None:
    print(f"leading with generation {lease.generation}")
    for batch in range(1, 4):
        progress = {"$max": {"batch": batch}}
        lease.write(leased.Update("bank", "settlements", {"_id": today}, progress, upsert=True))
        print(f"settled batch {batch}")
        lease.sleep(0.2)


with leased.Client() as client:
    try:
        client.lead("settlement/python", settle, job_key=today)
    except leased.JobCompletedError:
        print(f"{today} is already settled")
