import asyncio

import pytest
from service import Service, eventually, refuse

import leased


def completions(service: Service) -> list[bool]:
    return [request.complete_job for request in service.requests("Release")]


def test_a_handover_wakes_work_that_sleeps(service: Service, client: leased.Client) -> None:
    def work(lease: leased.Lease) -> int:
        if lease.generation == 1:
            service.handover_of = ("a", 1)
            lease.sleep(leased.FOREVER)
        return lease.generation

    assert client.lead("a", work, job_key="today") == 2
    assert completions(service) == [False, True]


def test_work_that_completes_its_job_while_it_makes_way_is_done(
    service: Service, client: leased.Client
) -> None:
    def work(lease: leased.Lease) -> int:
        service.handover_of = ("a", 1)
        eventually(lambda: lease.asked_to_stop)
        lease.write(leased.Insert("bank", "payments", {}), complete_job=True)
        return lease.generation

    assert client.lead("a", work, job_key="today") == 1


def test_a_block_that_ends_after_the_request_leaves_the_job_open(
    service: Service, client: leased.Client
) -> None:
    service.handover_of = ("a", 1)
    with (
        pytest.raises(leased.HandoverError, match="successor"),
        client.acquire("a", job_key="today") as lease,
    ):
        eventually(lambda: lease.asked_to_stop)
    assert completions(service) == [False]


def test_an_async_block_is_not_cancelled_and_leaves_the_job_open(service: Service) -> None:
    async def hold(client: leased.aio.Client) -> None:
        async with await client.acquire("a", job_key="today") as lease:
            service.handover_of = ("a", 1)
            await lease.wait_asked_to_stop()
            await lease.set_value("still mine")

    async def main() -> None:
        async with leased.aio.Client(service.endpoint) as client:
            with pytest.raises(leased.HandoverError):
                await hold(client)

    asyncio.run(main())
    assert "still mine" in [request.value for request in service.requests("Renew")]
    assert completions(service) == [False]


def test_a_loss_cancels_work_that_is_slow_to_make_way(service: Service) -> None:
    async def work(lease: leased.aio.Lease) -> int:
        if lease.generation == 1:
            service.handover_of = ("a", 1)
            try:
                await asyncio.Event().wait()
            finally:
                service.script["Renew"] = [refuse("LEASE_LOST", end_reason="REVOKED")]
                await asyncio.Event().wait()
        return lease.generation

    async def main() -> int:
        async with leased.aio.Client(service.endpoint) as client:
            return await asyncio.wait_for(client.lead("a", work), 30)

    assert asyncio.run(main()) == 2
