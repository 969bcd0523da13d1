"""Asking for a lease: waiting, retrying, and handing back a grant that nobody wants any more."""

import asyncio
import random
import time
import uuid
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from leased._errors import (
    ClosedError,
    HolderBannedError,
    LeasedError,
    LeaseDisabledError,
    LeaseHeldError,
    LeaseLostError,
    NotAllowedError,
    UnavailableError,
)
from leased._fields import FOREVER, Terms
from leased._holding import Holding
from leased._instance import Instance
from leased._loop import Loop, abandon
from leased._route import ATTEMPT_LIMIT, Route, log
from leased._state import Status
from leased.v1 import lease_pb2
from leased.v1 import lease_service_pb2 as api

# The API has no "forever"; ten years fit every language's durations.
_LONGEST_WAIT = 10 * 365 * 24 * 3600
_REQUEUE = 0.2
# The pause after a loss lets rivals go first. It doubles with each loss, so that work which always outlasts
# its lease does not spin, and starts afresh after a steady tenure.
_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_STEADY_TENURE = 60.0
# A banned holder asks again at this interval, because an operator can lift a ban early.
_BAN_RETRY = 5.0
# Short waits cost no read, and a standby makes fewer than a holder makes renewals.
_FIRST_STATE_READ = 1.0
_STATE_READ_INTERVAL = 10.0
# Most grants come sooner than this, and so cost no probe.
_FIRST_PROBE = 0.1

_OnDisabled = Callable[[str], None]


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
        self._backoff = _FIRST_BACKOFF
        self._granted_at = 0.0

    @property
    def status(self) -> Status:
        if self.holding and not self.holding.loss:
            return Status.LEADING
        return Status.UNREACHABLE if self._route.unreachable else Status.STANDBY

    async def acquire(self, wait: float, on_disabled: _OnDisabled | None = None) -> Holding:
        if self.terms.slot:
            await asyncio.sleep(self.terms.slot.time.ToMilliseconds() / 1000 - time.time())
        deadline = time.monotonic() + wait
        while True:
            if self._closed:
                raise ClosedError("the client was closed during the call")
            self._asking = asyncio.create_task(self._take_all(deadline, on_disabled))
            try:
                return await self._asking
            except LeaseHeldError:
                # The service ends a wait at the call's deadline, which a proxy may have set.
                if wait != FOREVER:
                    raise
                await _pause(_REQUEUE)
            except LeaseLostError:
                # A grant lapsed on its way here, or ended while the next was waited for.
                if time.monotonic() >= deadline:
                    raise

    async def stand(self, wait: float) -> Holding:
        """Waits for the next tenure, and logs each of an operator's reasons once.

        Only a wait without end goes on through outages and bans.
        """
        if self.holding:
            await _wait_for_release(self.holding, wait + self._retry_for)
        if self.holding and self.holding.was_lost:
            await self._back_off()
        said: set[str] = set()

        def on_disabled(reason: str) -> None:
            if reason not in said:
                log.warning("lease %r: still waiting: %s", self.terms.name, reason)
            said.add(reason)

        while True:
            try:
                holding = await self.acquire(wait, on_disabled)
            except UnavailableError:
                if wait != FOREVER:
                    raise
                await _pause(_REQUEUE)
            except (HolderBannedError, LeaseDisabledError) as refusal:
                if wait != FOREVER:
                    raise
                on_disabled(str(refusal))
                await _pause(_BAN_RETRY)
            else:
                self._granted_at = time.monotonic()
                return holding

    async def _back_off(self) -> None:
        if time.monotonic() - self._granted_at >= _STEADY_TENURE:
            self._backoff = _FIRST_BACKOFF
        await _pause(self._backoff)
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)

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

    async def _take_all(self, deadline: float, on_disabled: _OnDisabled | None) -> Holding:
        """Every client takes names in one order, so that none waits for another in a circle."""
        holding = Holding(self.terms, self._route, self._retry_for)
        # Code points sort as their UTF-8 bytes do.
        first, *rest = sorted([self.terms.name, *self.terms.also])
        try:
            await self._take(holding, first, deadline, on_disabled)
            for name in rest:
                await _while_held(holding, self._take(holding, name, deadline, on_disabled))
        except BaseException as error:
            giving_back = self._loop.clean_up(holding.give_back())
            # A caller that was refused may ask again at once, and must not find its own leases in the way.
            if isinstance(error, LeasedError) and not isinstance(error, UnavailableError):
                await asyncio.wait([giving_back])
            raise
        self.holding = holding
        return holding

    async def _take(
        self, holding: Holding, name: str, deadline: float, on_disabled: _OnDisabled | None
    ) -> None:
        request = self._request(name)
        first_sent = time.monotonic()
        try:
            lease = await self._route.retry(
                lambda instance: self._send(instance, request, deadline - time.monotonic(), on_disabled),
                max(deadline - first_sent, 0) + self._retry_for,
            )
        except (asyncio.CancelledError, UnavailableError):
            self._loop.clean_up(self._hand_back(request))
            raise
        await holding.add(name, lease, first_sent)

    def _request(self, name: str) -> api.AcquireRequest:
        terms = self.terms
        request = api.AcquireRequest(name=name, holder=terms.holder, request_id=uuid.uuid4().hex)
        request.ttl.FromNanoseconds(round(terms.ttl * 1e9))
        request.lock_delay.FromNanoseconds(round(terms.lock_delay * 1e9))
        if name == terms.name:
            request.MergeFrom(api.AcquireRequest(value=terms.value, job_key=terms.job_key, slot=terms.slot))
        return request

    async def _send(
        self, instance: Instance, request: api.AcquireRequest, wait: float, on_disabled: _OnDisabled | None
    ) -> lease_pb2.Lease:
        wait = min(max(wait, 0), _LONGEST_WAIT)
        request.wait.FromNanoseconds(round(wait * 1e9))
        if not wait:
            return await self._call(instance, request, self._attempt_limit)

        limit = None if wait == _LONGEST_WAIT else wait + self._attempt_limit
        call = asyncio.create_task(self._call(instance, request, limit))
        probes = asyncio.create_task(self._keep_probing(instance))
        reads = []
        if on_disabled:
            reads.append(asyncio.create_task(self._follow_disabled(instance, request.name, on_disabled)))
        try:
            await asyncio.wait([call, probes], return_when=asyncio.FIRST_COMPLETED)
            return call.result() if call.done() else probes.result()
        finally:
            abandon([call, probes, *reads])

    async def _call(
        self, instance: Instance, request: api.AcquireRequest, limit: float | None
    ) -> lease_pb2.Lease:
        if self.terms.seats == 1:
            return (await instance.call(instance.leases.Acquire, request, limit)).lease
        seat = api.AcquireSeatRequest(acquire=request, seats=self.terms.seats)
        return (await instance.call(instance.leases.AcquireSeat, seat, limit)).lease

    async def _keep_probing(self, instance: Instance) -> NoReturn:
        """A queue is as silent as a frozen instance. This tells them apart, by raising for the second."""
        await asyncio.sleep(_FIRST_PROBE)
        while True:
            await instance.probe(self._attempt_limit)
            self._route.answered()
            await asyncio.sleep(self._attempt_limit / 2)

    async def _follow_disabled(self, instance: Instance, name: str, on_disabled: _OnDisabled) -> None:
        """A waiter stays queued while the lease is disabled, so only the lease's state shows that."""
        request = api.GetRequest(name=name)
        await _pause(_FIRST_STATE_READ)
        while True:
            try:
                state = (await instance.call(instance.leases.Get, request, ATTEMPT_LIMIT)).state
                if state.disabled:
                    on_disabled(f"{name!r} is disabled: {state.disabled_reason or 'no reason was given'}")
            except NotAllowedError:
                return
            except LeasedError:
                pass  # An outage shows in the queued request itself.
            await _pause(_STATE_READ_INTERVAL)

    async def _hand_back(self, request: api.AcquireRequest) -> None:
        """Replays an abandoned request without its wait, to learn whether it was granted.

        One try for each instance is enough: a grant that is missed here lapses in one TTL.
        """
        for instance in self._route.instances:
            try:
                lease = await self._send(instance, request, 0, None)
                release = api.ReleaseRequest(name=lease.name, generation=lease.generation)
                await instance.call(instance.leases.Release, release, self._attempt_limit)
            except UnavailableError:
                continue
            except LeasedError:
                pass
            return


async def _while_held(holding: Holding, taking: Coroutine[Any, Any, None]) -> None:
    """Gives up taking a further lease, with LeaseLostError, if one that is held is lost or asked for."""
    task = asyncio.create_task(taking)
    signals = holding.signals
    awaited: list[asyncio.Future[Any]] = [
        task,
        asyncio.wrap_future(signals.ended),
        asyncio.wrap_future(signals.asked),
    ]
    try:
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
    finally:
        abandon([task])
        # It starts its hand-back as it ends, and closing the client must find that.
        await asyncio.wait([task])
    if task.cancelled():
        raise signals.loss or LeaseLostError(str(signals.handover))
    task.result()
    holding.check()


async def _wait_for_release(previous: Holding, patience: float) -> None:
    """Keeps a lead from queueing behind its own dead tenure."""
    if not previous.late_release:
        return
    released, _ = await asyncio.wait([previous.late_release], timeout=min(patience, _LONGEST_WAIT))
    if not released:
        raise UnavailableError(f"no instance answered the release of {previous}")


async def _pause(seconds: float) -> None:
    """Is up to a fifth short, so that clients which started together drift apart."""
    await asyncio.sleep(seconds * random.uniform(0.8, 1))
