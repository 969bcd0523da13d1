"""Sends a write or a job's completion until its outcome is known, or says that it is not."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from leased import _errors as errors
from leased._fields import MAX_RETRY_FOR
from leased._instance import Instance
from leased._route import Route

T = TypeVar("T")

# How long the service is sure to remember a request id, less a margin.
_RECEIPT = 9 * 60

# These come after a look at the receipts, and so cover every copy of the request.
_FINAL = (
    errors.LeaseLostError,
    errors.ExpectationFailedError,
    errors.DuplicateKeyError,
    errors.WriteTimeoutError,
)
# These say that one copy did nothing, and nothing about an earlier copy whose reply was lost.
_TURNED_AWAY = (
    errors.OverloadedError,
    errors.UnauthenticatedError,
    errors.NotAllowedError,
    errors.WriteRejectedError,
    errors.InvalidFieldError,
    errors.UpgradeNeededError,
)


async def commit(what: str, send: Callable[[Instance], Awaitable[T]], route: Route, patience: float) -> T:
    started, started_by_wall = time.monotonic(), time.time()
    may_have_applied = False

    def age() -> float:
        # The wall clock, unlike the monotonic one, counts the time that a machine sleeps.
        return max(time.monotonic() - started, time.time() - started_by_wall)

    async def attempt(instance: Instance) -> T:
        nonlocal may_have_applied
        earlier = may_have_applied
        if earlier and age() > MAX_RETRY_FOR:
            # Once the service has forgotten the request id, a copy could apply a second time.
            raise errors.LeasedError("it is too late to send it again")
        may_have_applied = True
        try:
            return await send(instance)
        except _TURNED_AWAY:
            may_have_applied = earlier
            raise
        except _FINAL:
            may_have_applied = earlier and age() > _RECEIPT
            raise

    try:
        return await route.retry(attempt, patience)
    except (errors.LeasedError, asyncio.CancelledError) as error:
        if not may_have_applied:
            raise
        # A caller that cancelled has gone, so only closing the client shows as a cancellation.
        cause = error if isinstance(error, errors.LeasedError) else "the client was closed"
        raise errors.UnavailableError(f"{what} may have applied: {cause}") from error
