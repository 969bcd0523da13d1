import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable

import pytest
from service import Service, eventually, refuse

import leased
from leased.aio import Client, Lease


def run(service: Service, test: Callable[[Client], Awaitable[object]]) -> None:
    async def main() -> None:
        async with Client(service.endpoint) as client:
            await asyncio.wait_for(test(client), 30)

    asyncio.run(main())


def test_renewals_go_on_while_the_event_loop_is_blocked(service: Service) -> None:
    async def work(_: Lease) -> None:
        eventually(lambda: len(service.requests("Renew")) > 3)

    run(service, lambda client: client.lead("a", work))
    assert len(service.requests("Acquire")) == 1


def test_a_loss_interrupts_the_block(service: Service) -> None:
    async def test(client: Client) -> None:
        lease = await client.acquire("a")
        service.script["Renew"] = [refuse("LEASE_LOST")]
        with pytest.raises(leased.LeaseLostError):
            async with lease:
                await asyncio.Event().wait()
        await lease.wait_lost()
        if sys.version_info >= (3, 11) and (task := asyncio.current_task()):
            assert not task.cancelling()

    run(service, test)


def test_a_release_does_not_interrupt_the_block(service: Service) -> None:
    async def test(client: Client) -> None:
        async with await client.acquire("a", job_key="today") as lease:
            await lease.release()
            await lease.wait_lost()

    run(service, test)
    assert [request.complete_job for request in service.requests("Release")] == [False]


def test_work_cannot_swallow_the_cancellation_of_lead(service: Service) -> None:
    async def test(client: Client) -> None:
        async def work(_: Lease) -> None:
            leading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

        leading = asyncio.create_task(client.lead("a", work, job_key="today"))
        await asyncio.wait([leading])
        assert leading.cancelled()

    run(service, test)
    assert [request.complete_job for request in service.requests("Release")] == [False]


def test_a_cancellation_during_a_loss_still_ends_lead(service: Service) -> None:
    async def test(client: Client) -> None:
        async def work(_: Lease) -> None:
            service.script["Renew"] = [refuse("LEASE_LOST")]
            try:
                await asyncio.Event().wait()
            finally:
                leading.cancel()

        leading = asyncio.create_task(client.lead("a", work))
        await asyncio.wait([leading])
        assert leading.cancelled()

    run(service, test)
    assert len(service.requests("Acquire")) == 1


def test_plain_work_is_refused(service: Service) -> None:
    with pytest.raises(leased.InvalidFieldError, match="async function"):
        run(service, lambda client: client.lead("a", print))  # type: ignore[arg-type]


def test_lead_stands_again_whatever_lost_work_raises(service: Service) -> None:
    async def work(lease: Lease) -> None:
        try:
            if lease.generation == 1:
                service.script["Renew"] = [refuse("LEASE_LOST")]
                await asyncio.Event().wait()
        finally:
            raise LookupError(int(lease.generation))

    with pytest.raises(LookupError, match="2"):
        run(service, lambda client: client.lead("a", work))
