"""One granted tenure: its renewals, its deadline, its writes and its end."""

import asyncio
import logging
import random
import threading
import time
from concurrent.futures import Future

from google.protobuf.duration_pb2 import Duration

from leased._commit import commit
from leased._errors import LeasedError, LeaseLostError, UnavailableError
from leased._fields import Terms, invalid
from leased._instance import Instance
from leased._loop import abandon
from leased._route import ATTEMPT_LIMIT, Route
from leased.v1 import lease_pb2
from leased.v1 import lease_service_pb2 as api

log = logging.getLogger("leased")

# The 5 s that a write may run, and the 3 s that a frozen instance may hold it up.
_WRITE_ATTEMPT_LIMIT = 8.0
_SHORTEST_RELEASE = 1.0

# Each attempt is a request of its own, so this is when the one that succeeded was sent, and its answer.
_Renewal = tuple[float, lease_pb2.Lease]


class Holding:
    """`ended`, `loss`, `check` and `lose` work on any thread; the rest belongs to the client's loop."""

    def __init__(self, terms: Terms, generation: int, route: Route, retry_for: float) -> None:
        self.terms = terms
        self.generation = generation
        self.job_completed = False
        self.was_lost = False
        """Whether it ended against its holder's will."""
        self.let_go = False
        """Whether the holder has asked to release it."""
        self.ended: Future[LeaseLostError] = Future()
        self._route = route
        self._retry_for = retry_for
        self._attempt_limit = renewal_attempt_limit(terms.ttl)
        self._ending = threading.RLock()
        self._deadline = self._renew_at = 0.0
        self._last_failure: LeasedError | None = None
        self._value: str | None = None
        self._renewing = asyncio.Lock()
        self._releasing = asyncio.Lock()
        self._released = False
        self._tasks: list[asyncio.Task[None]] = []

    def __str__(self) -> str:
        return f"lease {self.terms.name!r} generation {self.generation}"

    async def start(self, lease: lease_pb2.Lease, first_sent: float) -> None:
        """Returns once the grant can be trusted, with renewals running."""
        if time.monotonic() >= first_sent + _seconds(lease.renew_after):
            first_sent, lease = await self._send_renewal(self.terms.ttl)
        self._trust(lease, first_sent)
        self.check()
        self._tasks = [asyncio.create_task(self._keep_renewing()), asyncio.create_task(self._keep_time())]
        log.info("%s acquired", self)

    @property
    def loss(self) -> LeaseLostError | None:
        """Why the tenure is over. Reads the clock, for the timer may not have run since a freeze."""
        if not self.ended.done() and time.monotonic() >= self._deadline:
            cause = f"; the last attempt said: {self._last_failure}" if self._last_failure else ""
            self.lose(LeaseLostError(f"{self} was not renewed before its deadline{cause}"))
        if not self.ended.done():
            return None
        # A copy, because a raised exception collects a traceback.
        first = self.ended.result()
        return LeaseLostError(str(first), first.details)

    @property
    def job_open(self) -> bool:
        """Whether finished work would complete a job key."""
        return bool(self.terms.job_key) and not self.job_completed and not self.let_go

    def check(self) -> None:
        if loss := self.loss:
            raise loss

    def lose(self, cause: LeaseLostError) -> None:
        with self._ending:
            if self.ended.done():
                return
            self.was_lost = True
            self.ended.set_result(cause)
        log.warning("%s lost: %s", self, cause)

    async def set_value(self, value: str) -> None:
        self.check()
        # Every later renewal carries the value too, which repairs an older copy that lands late.
        self._value = value
        await self._renew()

    async def write(self, request: api.FencedWriteRequest) -> api.FencedWriteResponse:
        self.check()
        try:
            # Retries go on after a loss: only the receipt can tell whether the first copy applied.
            response = await commit(
                "the write",
                lambda instance: instance.call(instance.writes.FencedWrite, request, _WRITE_ATTEMPT_LIMIT),
                self._route,
                self._retry_for,
            )
        except LeaseLostError as error:
            self.lose(error)
            raise
        self.job_completed |= request.complete_job
        return response

    async def fenced_uri(self, database: str) -> str:
        self.check()
        request = api.FencedURIRequest(name=self.terms.name, generation=self.generation, database=database)

        async def send(instance: Instance) -> str:
            return (await instance.call(instance.leases.FencedURI, request, ATTEMPT_LIMIT)).uri

        try:
            return await self._route.retry(send, self._retry_for)
        except LeaseLostError as error:
            self.lose(error)
            raise

    async def release(self, complete_job: bool) -> None:
        """Also tells the service after a loss: a revoked tenure's successor waits to hear it."""
        async with self._releasing:
            if complete_job and not self.terms.job_key:
                raise invalid("complete_job", "needs a lease that was acquired with a job_key")
            complete_job = complete_job and not self.job_completed
            if self._released and not complete_job:
                return
            self.let_go = True
            with self._ending:
                if not self.loss:
                    self.ended.set_result(LeaseLostError(f"{self} was released", {"end_reason": "RELEASED"}))
            for task in self._tasks:
                task.cancel()
            request = api.ReleaseRequest(
                name=self.terms.name, generation=self.generation, complete_job=complete_job
            )

            async def send(instance: Instance) -> None:
                await instance.call(instance.leases.Release, request, ATTEMPT_LIMIT)

            if complete_job:
                await commit("the job's completion", send, self._route, self._retry_for)
            else:
                # Past its deadline the lease is about to lapse anyway.
                useful_for = max(self._deadline - time.monotonic(), _SHORTEST_RELEASE)
                await self._route.retry(send, min(useful_for, self._retry_for))
            self._released = True
            self.job_completed |= complete_job
            log.info("%s released", self)

    async def give_back(self) -> None:
        """Releases where a failure must not hide the work's own outcome."""
        try:
            await self.release(complete_job=False)
        except LeasedError as error:
            log.warning("%s was not released and will lapse: %s", self, error)

    async def conclude(self, finished: bool) -> None:
        """Ends the tenure after its work.

        Finished work completes the job key. It raises LeaseLostError if the tenure did not last as long.
        """
        try:
            if finished and not self.let_go and not self.job_completed:
                self.check()
                if self.terms.job_key:
                    await self.release(complete_job=True)
        except LeaseLostError as error:
            if not self.was_lost:
                log.warning("%s lost before its job was completed: %s", self, error)
            self.was_lost = True
            raise
        finally:
            await self.give_back()

    def _trust(self, lease: lease_pb2.Lease, sent: float) -> None:
        guard = self.terms.guard
        self._deadline = sent + (_seconds(lease.valid_for) if guard is None else self.terms.ttl - guard)
        self._renew_at = sent + _seconds(lease.renew_after) * random.uniform(0.8, 1)
        self._last_failure = None

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(self._deadline - time.monotonic())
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
            self.check()
            try:
                sent, lease = await self._send_renewal(self._deadline - time.monotonic())
            except LeaseLostError as error:
                self.lose(error)
                raise
            # A reply that comes after the deadline brings nothing back.
            self.check()
            self._trust(lease, sent)
            log.debug("%s renewed", self)

    async def _send_renewal(self, patience: float) -> _Renewal:
        """A slow call stays open beside the next, for it may be MongoDB that is slow, on every instance."""
        request = api.RenewRequest(name=self.terms.name, generation=self.generation, value=self._value)
        calls: set[asyncio.Task[_Renewal]] = set()

        async def send(instance: Instance) -> _Renewal:
            sent = time.monotonic()
            return sent, (await instance.call(instance.leases.Renew, request, 3 * self._attempt_limit)).lease

        async def attempt(instance: Instance) -> _Renewal:
            calls.add(asyncio.create_task(send(instance)))
            done, _ = await asyncio.wait(
                calls, timeout=self._attempt_limit, return_when=asyncio.FIRST_COMPLETED
            )
            try:
                if not done:
                    raise UnavailableError(f"{instance.endpoint} did not answer in time")
                call = done.pop()
                calls.remove(call)
                return call.result()
            except LeasedError as error:
                self._last_failure = error
                raise

        try:
            return await self._route.retry(attempt, patience)
        finally:
            abandon(calls)


def renewal_attempt_limit(ttl: float) -> float:
    """A third of the TTL leaves time for three attempts before the deadline.

    5 s covers waiting for a primary and then for a majority, 2 s each after a MongoDB failover.
    """
    return min(ttl / 3, 5)


def _seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9
