"""Notices that an instance has frozen."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

# Together under the 3 s for which a frozen instance may delay anyone. Keepalive would take 13 s.
_SILENCE = 1.0
PROBE_LIMIT = 1.5


class Monitor:
    """Belongs to the client's loop.

    A slow write cannot tell a frozen instance from a long wait by itself. One health check tells for every
    call, and costs a busy instance nothing.
    """

    def __init__(self, is_silent: Callable[[], Awaitable[bool]]) -> None:
        self._is_silent = is_silent
        self._calls: set[asyncio.Event] = set()
        self._silent_since = 0.0
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def watching(self, wake: asyncio.Event) -> Iterator[None]:
        """Sets wake if the instance freezes during the block."""
        if not self._calls:
            self._silent_since = time.monotonic()
        self._calls.add(wake)
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            self._calls.remove(wake)

    def answered(self) -> None:
        self._silent_since = time.monotonic()

    async def _run(self) -> None:
        while self._calls:
            since = self._silent_since
            left = since + _SILENCE - time.monotonic()
            if left > 0:
                await asyncio.sleep(left)
                continue
            if await self._is_silent() and self._silent_since == since:
                for wake in self._calls:
                    wake.set()
            self._silent_since = time.monotonic()
