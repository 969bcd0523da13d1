"""One granted tenure: its renewals, its deadline and its release."""

import asyncio
import random
import time
from typing import Any

from google.protobuf.duration_pb2 import Duration

from leased._commit import commit
from leased._errors import LeasedError, LeaseLostError, UnavailableError
from leased._fields import Terms
from leased._instance import Instance
from leased._loop import abandon
from leased._route import ATTEMPT_LIMIT, Route, log
from leased._signals import Signals
from leased.v1 import job_pb2, lease_pb2
from leased.v1 import lease_service_pb2 as api

# Each attempt is a request of its own, so this is when the one that succeeded was sent, and its answer.
_Renewal = tuple[float, lease_pb2.Lease]


class Grant:
    """`loss` works on any thread; the rest belongs to the client's loop.

    The grants under one handle share their signals, so the loss of one ends the renewals of all.
    """

    def __init__(self, lease: lease_pb2.Lease, terms: Terms, route: Route, signals: Signals) -> None:
        self.name = lease.name
        self.generation = lease.generation
        self.seat = lease.seat
        self.deadline = 0.0
        self._terms = terms
        self._route = route
        self._signals = signals
        self._attempt_limit = renewal_attempt_limit(terms.ttl)
        self._renew_at = 0.0
        self._last_failure: LeasedError | None = None
        self._value: str | None = None
        self._renewing = asyncio.Lock()
        self._released = False
        self._tasks: list[asyncio.Task[None]] = []

    def __str__(self) -> str:
        return f"lease {self.name!r} generation {self.generation}"

    async def start(self, lease: lease_pb2.Lease, first_sent: float) -> None:
        """Returns once the grant can be trusted, with renewals running."""
        if time.monotonic() >= first_sent + _seconds(lease.renew_after):
            first_sent, lease = await self._send_renewal(self._terms.ttl)
        self._trust(lease, first_sent)
        self._check()
        self._tasks = [asyncio.create_task(self._keep_renewing()), asyncio.create_task(self._keep_time())]
        log.info("%s acquired", self)

    @property
    def loss(self) -> LeaseLostError | None:
        """Why the tenure is over. Reads the clock, for the timer may not have run since a freeze."""
        if not self._signals.ended.done() and time.monotonic() >= self.deadline:
            cause = f"; the last attempt said: {self._last_failure}" if self._last_failure else ""
            self._signals.lose(self, LeaseLostError(f"{self} was not renewed before its deadline{cause}"))
        return self._signals.loss

    async def set_value(self, value: str) -> None:
        self._check()
        # Every later renewal carries the value too, which repairs an older copy that lands late.
        self._value = value
        await self._renew()

    async def confirm(self, patience: float) -> None:
        """Raises LeaseLostError unless the tenure is current. Check would need the permission read."""
        await self._send_renewal(patience)

    def stop_renewing(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def release(self, complete_job: bool, outcome: job_pb2.Outcome | None, patience: float) -> None:
        if self._released and not complete_job:
            return
        request = api.ReleaseRequest(
            name=self.name, generation=self.generation, complete_job=complete_job, outcome=outcome
        )

        async def send(instance: Instance) -> None:
            await instance.call(instance.leases.Release, request, ATTEMPT_LIMIT)

        if complete_job:
            await commit("the job's completion", send, self._route, patience)
        else:
            await self._route.retry(send, patience)
        self._released = True
        log.info("%s released", self)

    def _check(self) -> None:
        if loss := self.loss:
            raise loss

    def _trust(self, lease: lease_pb2.Lease, sent: float) -> None:
        guard = self._terms.guard
        self.deadline = sent + (_seconds(lease.valid_for) if guard is None else self._terms.ttl - guard)
        self._renew_at = sent + _seconds(lease.renew_after) * random.uniform(0.8, 1)
        self._last_failure = None
        if lease.HasField("handover"):
            self._signals.ask(self, lease.handover)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(self.deadline - time.monotonic())
            if self.loss:
                return

    async def _keep_renewing(self) -> None:
        while not self.loss:
            await asyncio.sleep(self._renew_at - time.monotonic())
            try:
                await self._renew()
            except LeaseLostError:
                return
            except Exception as error:
                # A refusal, such as of the credential, or a lack of threads may pass before the deadline.
                log.warning("%s was not renewed: %s", self, error)
                self._renew_at = time.monotonic() + self._attempt_limit / 2

    async def _renew(self) -> None:
        async with self._renewing:
            self._check()
            try:
                sent, lease = await self._send_renewal(self.deadline - time.monotonic())
            except LeaseLostError as error:
                self._signals.lose(self, error)
                raise
            # A reply that comes after the deadline brings nothing back.
            self._check()
            self._trust(lease, sent)
            log.debug("%s renewed", self)

    async def _send_renewal(self, patience: float) -> _Renewal:
        """A slow call stays open beside the next, for it may be MongoDB that is slow, on every instance."""
        request = api.RenewRequest(name=self.name, generation=self.generation, value=self._value)
        deadline = time.monotonic() + patience
        calls: list[asyncio.Task[_Renewal]] = []
        # The first call that succeeds or learns of the loss, even between attempts or after the last.
        decisive: asyncio.Future[asyncio.Task[_Renewal]] = asyncio.Future()

        async def send(instance: Instance) -> _Renewal:
            sent = time.monotonic()
            return sent, (await instance.call(instance.leases.Renew, request, 3 * self._attempt_limit)).lease

        def on_end(call: asyncio.Task[_Renewal]) -> None:
            if call.cancelled() or decisive.done():
                return
            if isinstance(call.exception(), LeaseLostError | None):
                decisive.set_result(call)

        async def attempt(instance: Instance) -> _Renewal:
            call = asyncio.create_task(send(instance))
            call.add_done_callback(on_end)
            calls.append(call)
            await asyncio.wait([call], timeout=self._attempt_limit)
            try:
                if not call.done():
                    raise UnavailableError(f"{instance.endpoint} did not answer in time")
                return call.result()
            except LeasedError as error:
                self._last_failure = error
                raise

        # The usual pauses would use up much of a short TTL.
        retries = asyncio.create_task(self._route.retry(attempt, patience, self._attempt_limit / 4))
        either: list[asyncio.Future[Any]] = [decisive, retries]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not all(call.done() for call in calls) and _gave_up(retries):
                await asyncio.wait([decisive], timeout=max(deadline - time.monotonic(), 0))
            if not decisive.done():
                return retries.result()
            self._route.answered()
            return decisive.result().result()
        finally:
            abandon([retries, *calls])


def _gave_up(retries: asyncio.Task[_Renewal]) -> bool:
    return retries.done() and isinstance(retries.exception(), UnavailableError)


def renewal_attempt_limit(ttl: float) -> float:
    """A third of the TTL leaves time for three attempts before the deadline.

    5 s covers waiting for a primary and then for a majority, 2 s each after a MongoDB failover.
    """
    return min(ttl / 3, 5)


def _seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9
