"""Which instance gets a lease's calls, and when to try the next."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from leased._errors import LeasedError, OverloadedError, UnavailableError
from leased._instance import Instance

T = TypeVar("T")

log = logging.getLogger("leased")

# An instance may be held up for 3 s by a frozen one, and still be worth waiting for.
ATTEMPT_LIMIT = 4.0

# How long an instance that failed stays last in line.
_PENALTY = 30.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class Route:
    """Stays with one instance until it fails. Use it on the client's loop."""

    def __init__(self, instances: Sequence[Instance], name: str) -> None:
        self._name = name
        forgiven = time.monotonic() - _PENALTY
        self._instances = sorted(
            instances,
            key=lambda instance: (max(instance.failed_at, forgiven), -_rank(name, instance.endpoint)),
        )
        self._position = 0
        self._failures = 0

    @property
    def instance(self) -> Instance:
        return self._instances[self._position]

    @property
    def instances(self) -> list[Instance]:
        """All of them, the current one first."""
        return self._instances[self._position :] + self._instances[: self._position]

    @property
    def unreachable(self) -> bool:
        """Whether every instance has failed since the last answer."""
        return self._failures >= len(self._instances)

    def answered(self) -> None:
        if self.unreachable:
            log.info("lease %r: the service is available again", self._name)
        self._failures = 0

    def failed(
        self, instance: Instance, error: UnavailableError, longest_pause: float = _LONGEST_PAUSE
    ) -> float:
        """Moves on from instance, and returns how long to pause before the next attempt."""
        instance.failed_at = time.monotonic()
        # Calls that fail together must move the route once, or they could come full circle.
        if instance is self.instance:
            self._position = (self._position + 1) % len(self._instances)
            self._failures += 1
            if self._failures == len(self._instances):
                log.warning("lease %r: the service is unavailable, still trying: %s", self._name, error)
        rounds = min(self._failures // len(self._instances), 10)
        pause = min(_FIRST_PAUSE * 2 ** (rounds - 1), longest_pause, _LONGEST_PAUSE) if rounds else 0
        if isinstance(error, OverloadedError):
            pause = max(pause, int(error.details.get("retry_after_ms", 0)) / 1000)
        return pause * random.uniform(1, 1.5)

    async def retry(
        self,
        attempt: Callable[[Instance], Awaitable[T]],
        patience: float,
        longest_pause: float = _LONGEST_PAUSE,
    ) -> T:
        """Repeats attempt until its outcome is known, starting none after patience seconds."""
        deadline = time.monotonic() + patience
        while True:
            instance = self.instance
            try:
                result = await attempt(instance)
            except UnavailableError as error:
                pause = self.failed(instance, error, longest_pause)
                if time.monotonic() + pause >= deadline:
                    raise
                await asyncio.sleep(pause)
            except LeasedError:
                self.answered()
                raise
            else:
                self.answered()
                return result


def _rank(name: str, endpoint: str) -> int:
    """Matches the Go client's order, so that a lease's traffic meets on one instance: FNV-1a, then a mix."""
    rank = 0xCBF29CE484222325
    for byte in (endpoint + name).encode():
        rank = (rank ^ byte) * 0x100000001B3 % 2**64
    for _ in range(2):
        rank = (rank ^ rank >> 32) * 0x9E3779B97F4A7C15 % 2**64
    return rank
