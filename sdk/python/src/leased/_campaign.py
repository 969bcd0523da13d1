"""Asking for a lease: waiting, retrying, and handing back a grant that nobody wants any more."""

import asyncio
import contextlib
import random
import time
import uuid
from typing import NoReturn

from leased._errors import ClosedError, LeasedError, LeaseHeldError, LeaseLostError, UnavailableError
from leased._fields import FOREVER, Terms
from leased._holding import Holding
from leased._instance import Instance
from leased._loop import Loop, abandon
from leased._route import ATTEMPT_LIMIT, Route
from leased._state import Status
from leased.v1 import lease_service_pb2 as api

# The API has no "forever"; ten years fit every language's durations.
_LONGEST_WAIT = 10 * 365 * 24 * 3600
# Lets rivals go first after a loss, and keeps a sick worker from spinning.
_PAUSE_AFTER_LOSS = (0.1, 0.5)
# Most grants come sooner than this, and so cost no probe.
_FIRST_PROBE = 0.1


class Campaign:
    """One call of acquire or lead. Apart from `status`, it belongs to the client's loop."""

    def __init__(self, terms: Terms, route: Route, loop: Loop, retry_for: float) -> None:
        self.terms = terms
        self.holding: Holding | None = None
        self._route = route
        self._loop = loop
        self._retry_for = retry_for
        self._attempt_limit = min(max(terms.ttl / 2, 2), ATTEMPT_LIMIT)
        self._asking: asyncio.Task[Holding] | None = None
        self._closed = False

    @property
    def status(self) -> Status:
        if self.holding and not self.holding.loss:
            return Status.LEADING
        return Status.UNREACHABLE if self._route.unreachable else Status.STANDBY

    async def acquire(self, wait: float) -> Holding:
        deadline = time.monotonic() + wait
        while True:
            if self._closed:
                raise ClosedError("the client was closed during the call")
            self._asking = asyncio.create_task(self._ask(max(deadline - time.monotonic(), 0)))
            try:
                return await self._asking
            except LeaseHeldError:
                # The service ends a wait at the call's deadline, which a proxy may have set.
                if wait != FOREVER:
                    raise
                await asyncio.sleep(random.uniform(*_PAUSE_AFTER_LOSS))
            except LeaseLostError:
                # The grant lapsed on its way here.
                if time.monotonic() >= deadline:
                    raise

    async def stand(self) -> Holding:
        """Waits for the next tenure, for as long as it takes."""
        if self.holding:
            await asyncio.sleep(random.uniform(*_PAUSE_AFTER_LOSS))
        while True:
            with contextlib.suppress(UnavailableError):
                return await self.acquire(FOREVER)
            await asyncio.sleep(random.uniform(*_PAUSE_AFTER_LOSS))

    def close(self) -> None:
        """Gets no further tenure. The present one is lost, not released: its work may still be running."""
        self._closed = True
        if self._asking:
            self._asking.cancel()
            self._loop.clean_up(self._wait_for_asking())
        if self.holding:
            self.holding.lose(LeaseLostError(f"{self.holding} is not renewed: its client was closed"))

    async def withdraw(self) -> None:
        """Gives up whatever the campaign has or may yet get. No work may be running under it."""
        if self._asking:
            self._asking.cancel()
        await self._wait_for_asking()
        if self.holding and not self.holding.let_go:
            await self.holding.give_back()

    async def _wait_for_asking(self) -> None:
        if self._asking:
            await asyncio.wait([self._asking])

    async def _ask(self, wait: float) -> Holding:
        request_id = uuid.uuid4().hex
        first_sent = time.monotonic()
        try:
            response = await self._route.retry(
                lambda instance: self._send(instance, request_id, first_sent + wait - time.monotonic()),
                wait + self._retry_for,
            )
        except (asyncio.CancelledError, UnavailableError):
            self._loop.clean_up(self._hand_back(request_id))
            raise
        holding = Holding(self.terms, response.lease.generation, self._route, self._retry_for)
        try:
            await holding.start(response.lease, first_sent)
        except BaseException:
            self._loop.clean_up(holding.give_back())
            raise
        self.holding = holding
        return holding

    async def _send(self, instance: Instance, request_id: str, wait: float) -> api.AcquireResponse:
        request = api.AcquireRequest(
            name=self.terms.name,
            holder=self.terms.holder,
            request_id=request_id,
            value=self.terms.value,
            job_key=self.terms.job_key,
        )
        wait = min(max(wait, 0), _LONGEST_WAIT)
        request.ttl.FromNanoseconds(round(self.terms.ttl * 1e9))
        request.wait.FromNanoseconds(round(wait * 1e9))
        request.lock_delay.FromNanoseconds(round(self.terms.lock_delay * 1e9))
        if not wait:
            return await instance.call(instance.leases.Acquire, request, self._attempt_limit)

        limit = None if wait == _LONGEST_WAIT else wait + self._attempt_limit
        call = asyncio.create_task(instance.call(instance.leases.Acquire, request, limit))
        probes = asyncio.create_task(self._keep_probing(instance))
        try:
            await asyncio.wait([call, probes], return_when=asyncio.FIRST_COMPLETED)
            return call.result() if call.done() else probes.result()
        finally:
            abandon([call, probes])

    async def _keep_probing(self, instance: Instance) -> NoReturn:
        """A queue is as silent as a frozen instance. This tells them apart, by raising for the second."""
        await asyncio.sleep(_FIRST_PROBE)
        while True:
            await instance.probe(self._attempt_limit)
            self._route.answered()
            await asyncio.sleep(self._attempt_limit / 2)

    async def _hand_back(self, request_id: str) -> None:
        """Replays an abandoned request without its wait, to learn whether it was granted.

        One try for each instance is enough: a grant that is missed here lapses in one TTL.
        """
        for instance in self._route.instances:
            try:
                response = await self._send(instance, request_id, 0)
                release = api.ReleaseRequest(name=self.terms.name, generation=response.lease.generation)
                await instance.call(instance.leases.Release, release, self._attempt_limit)
            except UnavailableError:
                continue
            except LeasedError:
                pass
            return
