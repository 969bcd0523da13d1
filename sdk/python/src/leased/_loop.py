"""The thread on which a client renews, times and retries.

The rules are written once, as coroutines on this private event loop. No code of the caller's ever runs
there, so neither a busy thread nor a blocked event loop of theirs can hold up a renewal.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from leased._errors import ClosedError

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        self._pid = os.getpid()
        # Reentrant, because a signal handler or a finalizer can interrupt its holder.
        self._lock = threading.RLock()
        self._closed = False
        self._cleanups: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="leased", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[[], Awaitable[T]], *, cleanup: bool = False) -> Future[T]:
        """Runs function on the loop, until the future is cancelled or, unless it is a cleanup, close."""
        if os.getpid() != self._pid:
            raise ClosedError("a client does not survive fork; make a new one in the child process")
        with self._lock:
            if self._closed:
                raise ClosedError("the client is closed")
            return asyncio.run_coroutine_threadsafe(self._run(function, cleanup), self._loop)

    def call(self, function: Callable[[], object]) -> None:
        """Calls function on the loop, from any thread, unless the client is closed."""
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(function)

    def clean_up(self, cleanup: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a short task that close lets finish. Call it on the loop."""
        task = self._loop.create_task(cleanup)
        self._spare(task)
        return task

    def close(self, first: Callable[[], None]) -> bool:
        """Calls first on the loop, waits for the clean-ups, cancels the rest and ends the thread.

        Returns False if that is not for this call to do.
        """
        with self._lock:
            if self._closed or os.getpid() != self._pid:
                return False
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._drain(first), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        return True

    def _spare(self, task: asyncio.Task[Any]) -> None:
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)

    async def _run(self, function: Callable[[], Awaitable[T]], cleanup: bool) -> T:
        if task := asyncio.current_task():
            # A caller that has cancelled its future never looks at the outcome.
            task.add_done_callback(lambda done: abandon([done]))
            if cleanup:
                self._spare(task)
        try:
            return await function()
        except asyncio.CancelledError:
            if self._closed:
                raise ClosedError("the client was closed during the call") from None
            raise

    async def _drain(self, first: Callable[[], None]) -> None:
        first()
        while self._cleanups:
            await asyncio.wait(self._cleanups)
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def abandon(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels tasks whose outcome no longer matters."""
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()  # Or asyncio would log a failure as unseen.
