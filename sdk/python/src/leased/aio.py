"""The client for asyncio. Operations, events and errors are those of the `leased` package.

Renewals run on the client's own thread, so they go on while your event loop is blocked.
"""

import asyncio
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

from leased._fields import DEFAULT_TTL, Seconds, check_terms, invalid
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
    """

    def __init__(self, session: Session, holding: Holding) -> None:
        super().__init__(session, holding)
        self._guarded: asyncio.Task[Any] | None = None
        self._interrupted = False
        self._earlier_cancellations = 0
        self._ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        holding.ended.add_done_callback(lambda _: notify(loop, self._on_end))

    async def __aenter__(self) -> "Lease":
        if self._guarded:
            raise invalid("lease", "is already guarding a block, or the work of lead")
        if not self.held:
            await self._finish(finished=False)
            self.check()
        self._guarded = asyncio.current_task()
        if sys.version_info >= (3, 11) and self._guarded:
            self._earlier_cancellations = self._guarded.cancelling()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._guarded = self._guarded, None
        only_by_loss = self._interrupted
        if sys.version_info >= (3, 11) and task and self._interrupted:
            only_by_loss = task.uncancel() <= self._earlier_cancellations
        await self._finish(finished=kind is None)
        if kind is asyncio.CancelledError and only_by_loss:
            self.check()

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

    async def _finish(self, finished: bool) -> None:
        await asyncio.shield(asyncio.wrap_future(self._conclude(finished)))

    def _on_end(self) -> None:
        self._ended.set()
        if self._guarded and self._holding.was_lost:
            self._interrupted = self._guarded.cancel()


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
        holder: str | None = None,
        ttl: Seconds = DEFAULT_TTL,
        guard: Seconds | None = None,
        value: str = "",
        lock_delay: Seconds = 0,
        job_key: str = "",
    ) -> T:
        """Waits for the lease, awaits work, releases, and returns what work returned.

        A loss cancels work; once that has ended, lead stands again and calls it again. Cancelling lead
        cancels work too, and the lease is renewed until work has ended. Work that returns uncancelled
        completes the job key. The keywords are those of `acquire`.

        Raises:
            JobCompletedError: The job key is already complete.
        """
        if not callable(work):
            raise invalid("work", "must be an async function")
        campaign = self._session.campaign(check_terms(name, holder, ttl, guard, value, lock_delay, job_key))
        try:
            while True:
                lease = Lease(self._session, await asyncio.wrap_future(self._session.stand(campaign)))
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
    ) -> Lease:
        """Starts a tenure, which the caller must release. The arguments are those of leased.Client.acquire.

        Raises:
            LeaseHeldError: The lease was not granted in time.
            JobCompletedError: The job key is already complete.
            UnavailableError: No instance answered.
        """
        campaign = self._session.campaign(check_terms(name, holder, ttl, guard, value, lock_delay, job_key))
        try:
            return Lease(self._session, await asyncio.wrap_future(self._session.acquire(campaign, wait)))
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
    cancelled: asyncio.CancelledError | None = None

    async def guarded() -> T:
        async with lease:
            running = work(lease)
            if not inspect.isawaitable(running):
                raise invalid("work", "must be an async function; leased.Client takes a plain one")
            result = await running
            # Work that swallowed the cancellation has not finished its job.
            if cancelled:
                raise cancelled
            return result

    task = asyncio.create_task(guarded())
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
            task.cancel()
    if cancelled:
        failure = None if task.cancelled() else task.exception()
        if failure:
            lease._drop(failure)
        raise cancelled from failure
    return task.result()
