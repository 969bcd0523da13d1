"""The client for asyncio. Operations, events and errors are those of the `leased` package.

Renewals run on the client's own thread, so they go on while your event loop is blocked.
"""

import asyncio
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from leased._fields import DEFAULT_TTL, FOREVER, Seconds, check_terms, invalid
from leased._holding import Holding
from leased._instance import notify
from leased._operations import Operation, OperationResult
from leased._session import BaseClient, BaseLease, Session
from leased._state import Event, LeaseState

__all__ = ["Client", "Lease"]

T = TypeVar("T")


class Lease(BaseLease):
    """One tenure, renewed in the background until it is released or lost.

    A loss cancels the body of an `async with` block, which then raises LeaseLostError, in the manner of
    asyncio.timeout. Leaving the block releases the lease; without an error, it also completes the job key.
    After a request for a handover the job stays open, and the block raises HandoverError.
    """

    def __init__(self, session: Session, holding: Holding, led: bool) -> None:
        super().__init__(session, holding, led)
        self._guarded: asyncio.Task[Any] | None = None
        self._interruptions = 0
        self._lead_cancelled: asyncio.CancelledError | None = None
        self._earlier_cancellations = 0
        self._ended = asyncio.Event()
        self._asked = asyncio.Event()
        loop = asyncio.get_running_loop()
        holding.signals.ended.add_done_callback(lambda _: notify(loop, self._on_end))
        holding.signals.asked.add_done_callback(lambda _: notify(loop, self._on_asked))

    async def __aenter__(self) -> "Lease":
        if self._guarded:
            raise invalid("lease", "is already guarding a block, or the work of lead")
        if not self.held:
            await self._finish(self._holding.loss)
            self.check()
        self._guarded = asyncio.current_task()
        if sys.version_info >= (3, 11) and self._guarded:
            self._earlier_cancellations = self._guarded.cancelling()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, *_: object
    ) -> None:
        task, self._guarded = self._guarded, None
        only_by_lease = self._interruptions > 0
        if sys.version_info >= (3, 11) and task:
            for _interruption in range(self._interruptions):
                only_by_lease = task.uncancel() <= self._earlier_cancellations
        self._interruptions = 0
        unfinished = self._unfinished_by_handover() if error is None else None
        await self._finish(error or unfinished)
        if unfinished:
            raise unfinished
        if kind is asyncio.CancelledError and only_by_lease:
            handover = self._holding.signals.handover
            if handover and not self._holding.was_lost:
                raise handover
            self.check()

    async def wait_asked_to_stop(self) -> None:
        """Returns once an operator has asked for a handover."""
        await self._asked.wait()

    async def wait_lost(self) -> None:
        """Returns once the tenure is over or past its deadline."""
        await self._ended.wait()

    async def write(self, *operations: Operation, complete_job: bool = False) -> list[OperationResult]:
        """Applies the operations whole or not at all, and only during this tenure.

        With `complete_job`, the job key is completed in the same transaction. A write that is cancelled may
        have been applied.

        Raises:
            LeaseLostError: The tenure is over; nothing was applied.
            WriteError: An operation was refused; nothing was applied.
            UnavailableError: The outcome is unknown.
        """
        return self._results(await asyncio.wrap_future(self._write(operations, complete_job)))

    async def fenced_uri(self, database: str = "") -> str:
        """Returns a MongoDB connection string whose writes commit within this tenure or not at all.

        `database` is its default database. Connect anew in each tenure, and keep the URI out of logs.

        Raises:
            LeaseLostError: The tenure is over.
            NoGatewayError: The service has no gateway.
        """
        return await asyncio.wrap_future(self._fenced_uri(database))

    async def set_value(self, value: str) -> None:
        """Changes what the tenure advertises."""
        await asyncio.wrap_future(self._set_value(value))

    async def release(self, *, complete_job: bool = False) -> None:
        """Ends the tenure. Call it once the work has stopped, also after a loss. It is safe to repeat."""
        await asyncio.shield(asyncio.wrap_future(self._release(complete_job)))

    async def _finish(self, error: BaseException | None) -> None:
        stop = self._lead_cancelled
        # Lead raises its own cancellation in place of a result, so the work itself raised nothing.
        raised = None if error is stop else error
        await asyncio.shield(asyncio.wrap_future(self._conclude(error is None, raised, stop)))

    def _on_end(self) -> None:
        self._ended.set()
        if self._holding.was_lost:
            self._interrupt()

    def _on_asked(self) -> None:
        self._asked.set()
        if self._led:
            self._interrupt()

    def _interrupt(self) -> None:
        if self._guarded and self._guarded.cancel():
            self._interruptions += 1


class Client(BaseClient):
    """A connection to the service, which tasks can share. Close it, or use it in an `async with` block."""

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def lead(
        self,
        name: str,
        work: Callable[[Lease], Awaitable[T]],
        *,
        wait: Seconds = FOREVER,
        holder: str | None = None,
        ttl: Seconds = DEFAULT_TTL,
        guard: Seconds | None = None,
        value: str = "",
        lock_delay: Seconds = 0,
        job_key: str = "",
        once_per: str | Seconds | None = None,
        zone: str | ZoneInfo | None = None,
        seats: int = 1,
        also: Collection[str] = (),
    ) -> T:
        """Waits for the lease, awaits work, releases, and returns what work returned.

        A loss or a handover cancels work; once that has ended, lead stands again and calls it again.
        Cancelling lead cancels work too. Unless it is lost, the lease is renewed until work has ended. Work
        that returns uncancelled completes the job key. The keywords are those of `acquire`.

        Raises:
            LeaseHeldError: `wait` is over. With 0, a host skips a run that another has.
            JobCompletedError: The job key is already complete.
        """
        if not callable(work):
            raise invalid("work", "must be an async function")
        terms = check_terms(name, holder, ttl, guard, value, lock_delay, job_key, once_per, zone, seats, also)
        campaign = self._session.campaign(terms)
        try:
            while True:
                holding = await asyncio.wrap_future(self._session.stand(campaign, wait))
                lease = Lease(self._session, holding, led=True)
                try:
                    return await _run(lease, work)
                except Exception as error:
                    if not lease._stands_again(error):
                        raise
        finally:
            self._session.withdraw(campaign)

    async def acquire(
        self,
        name: str,
        *,
        wait: Seconds = 0,
        holder: str | None = None,
        ttl: Seconds = DEFAULT_TTL,
        guard: Seconds | None = None,
        value: str = "",
        lock_delay: Seconds = 0,
        job_key: str = "",
        once_per: str | Seconds | None = None,
        zone: str | ZoneInfo | None = None,
        seats: int = 1,
        also: Collection[str] = (),
    ) -> Lease:
        """Starts a tenure, which the caller must release. The arguments are those of leased.Client.acquire.

        Raises:
            LeaseHeldError: The lease was not granted in time.
            JobCompletedError: The job key is already complete.
            SeatsDifferError: The name is in use with another number of seats.
            UnavailableError: No instance answered.
        """
        terms = check_terms(name, holder, ttl, guard, value, lock_delay, job_key, once_per, zone, seats, also)
        campaign = self._session.campaign(terms)
        try:
            holding = await asyncio.wrap_future(self._session.acquire(campaign, wait))
            return Lease(self._session, holding, led=False)
        except BaseException:
            self._session.withdraw(campaign)
            raise

    async def watch(
        self, name: str | None = None, *, prefix: str | None = None, cursor: str = ""
    ) -> AsyncGenerator[Event, None]:
        """Yields a snapshot of a name or a prefix, then every change, across failures of instances.

        It starts after `cursor` if one is given.
        """
        watch = self._session.watch(name, prefix, cursor)
        try:
            while True:
                yield await asyncio.wrap_future(self._session.loop.submit(watch.next))
        finally:
            self._session.unwatch(watch)

    async def get(self, name: str) -> LeaseState:
        """Returns who holds a lease, who waits for it and who is banned from it."""
        return await asyncio.wrap_future(self._session.get(name))

    async def check(self, name: str, generation: int) -> bool:
        """Asks the service whether a tenure is current: for guarding resources other than MongoDB."""
        return await asyncio.wrap_future(self._session.check(name, generation))

    async def close(self) -> None:
        """Ends the client's calls. A lease that is still held is signalled as lost, and lapses."""
        await asyncio.to_thread(self._session.close)


async def _run(lease: Lease, work: Callable[[Lease], Awaitable[T]]) -> T:
    """Gives work a task of its own, so that the caller's cancellation is never mistaken for a loss."""

    async def guarded() -> T:
        async with lease:
            # A request that came before the block began has cancelled nothing.
            if handover := lease._unfinished_by_handover():
                raise handover
            running = work(lease)
            if not inspect.isawaitable(running):
                raise invalid("work", "must be an async function; leased.Client takes a plain one")
            result = await running
            # Work that swallowed the cancellation has not finished its job.
            if lease._lead_cancelled:
                raise lease._lead_cancelled
            return result

    task = asyncio.create_task(guarded())
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            lease._lead_cancelled = error
            task.cancel()
    if lease._lead_cancelled:
        failure = None if task.cancelled() else task.exception()
        if failure:
            lease._drop(failure)
        raise lease._lead_cancelled from failure
    return task.result()
