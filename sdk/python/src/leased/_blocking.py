"""The client for threads."""

import concurrent.futures
import inspect
import threading
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from leased._errors import StoppedError
from leased._fields import DEFAULT_TTL, FOREVER, Seconds, check_seconds, check_terms, invalid
from leased._holding import Holding
from leased._operations import Operation, OperationResult
from leased._session import BaseClient, BaseLease, Session
from leased._state import Event, LeaseState

T = TypeVar("T")

# A threading.Event has no callbacks, so it is polled.
_STOP_POLL = 0.05


class Lease(BaseLease):
    """One tenure, renewed in the background until it is released or lost.

    A thread cannot be interrupted, so the work must call `check`, `sleep` or `write` as it goes.
    Leaving a `with` block releases the lease. If the block ended without an error, that completes the job
    key, or raises LeaseLostError if the lease was lost in the meantime. If `stop` is set, the job stays
    open and the block raises StoppedError; after a request for a handover, HandoverError.
    """

    def __init__(self, session: Session, holding: Holding, stop: threading.Event | None, led: bool) -> None:
        super().__init__(session, holding, led)
        self._stop = stop

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        stop = StoppedError("the stop event is set") if self._stop and self._stop.is_set() else None
        # A block that ends because it saw the event has not finished its job.
        unfinished: StoppedError | None = self._unfinished_by_handover()
        if stop and self._holding.job_open:
            unfinished = StoppedError("the stop event is set, so the job stays open")
        self._conclude(finished=error is None and unfinished is None, error=error, stop=stop).result()
        if error is None and unfinished:
            raise unfinished

    def check(self) -> None:
        """Raises LeaseLostError if the lease is lost, or StoppedError if `stop` is set. It makes no call.

        In the work of `lead` it also raises HandoverError, a StoppedError, once a handover is asked for.
        """
        super().check()
        _check_stop(self._stop)
        handover = self._holding.signals.handover
        if self._led and handover:
            raise handover

    def sleep(self, duration: Seconds) -> None:
        """Sleeps, but raises as `check` does as soon as there is cause."""
        signals = self._holding.signals
        causes: list[Future[Any]] = [signals.ended, signals.asked] if self._led else [signals.ended]
        _wait(causes, self._stop, check_seconds("duration", duration, 0))
        self.check()

    def write(self, *operations: Operation, complete_job: bool = False) -> list[OperationResult]:
        """Applies the operations whole or not at all, and only during this tenure.

        With `complete_job`, the job key is completed in the same transaction.

        Raises:
            LeaseLostError: The tenure is over; nothing was applied.
            WriteError: An operation was refused; nothing was applied.
            UnavailableError: The outcome is unknown.
        """
        return self._results(_result(self._write(operations, complete_job)))

    def fenced_uri(self, database: str = "") -> str:
        """Returns a MongoDB connection string whose writes commit within this tenure or not at all.

        `database` is its default database. Connect anew in each tenure, and keep the URI out of logs.

        Raises:
            LeaseLostError: The tenure is over.
            NoGatewayError: The service has no gateway.
        """
        return _result(self._fenced_uri(database))

    def set_value(self, value: str) -> None:
        """Changes what the tenure advertises."""
        _result(self._set_value(value))

    def release(self, *, complete_job: bool = False) -> None:
        """Ends the tenure. Call it once the work has stopped, also after a loss. It is safe to repeat."""
        self._release(complete_job).result()


class Client(BaseClient):
    """A connection to the service, which threads can share. Close it, or use it in a `with` block."""

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def lead(
        self,
        name: str,
        work: Callable[[Lease], T],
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
        stop: threading.Event | None = None,
    ) -> T:
        """Waits for the lease, calls work in this thread, releases, and returns what work returned.

        After a loss or a handover it waits for work to end, stands again and calls work again. Work that
        returns without having been told to stop completes the job key. The keywords are those of `acquire`.

        Raises:
            LeaseHeldError: `wait` is over. With 0, a host skips a run that another has.
            JobCompletedError: The job key is already complete.
            StoppedError: `stop` was set. The lease was kept until work ended; the job is not completed.
        """
        if not callable(work) or inspect.iscoroutinefunction(work):
            raise invalid("work", "must be a plain function; leased.aio.Client takes an async one")
        if inspect.isgeneratorfunction(work) or inspect.isasyncgenfunction(work):
            raise invalid("work", "must not be a generator: calling one runs none of it")
        terms = check_terms(name, holder, ttl, guard, value, lock_delay, job_key, once_per, zone, seats, also)
        campaign = self._session.campaign(terms)
        try:
            while True:
                _check_stop(stop)
                holding = _result(self._session.stand(campaign, wait), stop)
                lease = Lease(self._session, holding, stop, led=True)
                try:
                    with lease:
                        result = work(lease)
                        if inspect.iscoroutine(result):
                            result.close()
                            raise invalid("work", "returned a coroutine, which only leased.aio.Client runs")
                        # Work may have returned early because it saw the event.
                        if not holding.job_completed:
                            _check_stop(stop)
                        return result
                except Exception as error:
                    if not lease._stands_again(error):
                        raise
        finally:
            self._session.withdraw(campaign)

    def acquire(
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
        stop: threading.Event | None = None,
    ) -> Lease:
        """Starts a tenure, which the caller must release. Durations are seconds or timedeltas.

        Args:
            name: The lease's name.
            wait: How long to wait in the queue, or FOREVER. The default is to try once.
            holder: A label for people. The default is the host's name and the process id.
            ttl: How long the service waits for a renewal, from 0.5 s to 24 h.
            guard: How long before the TTL the client gives up: at most half of it, a tenth by default.
            value: What the tenure advertises, such as an address.
            lock_delay: How long the lease stays free if the tenure ends without a release.
            job_key: Names one run of a job, which can be completed only once.
            once_per: Makes the current period the job key: "hour", "day", "week", "month" or a duration
                that divides a day. A call just before a period begins waits for it, and runs that one.
            zone: The IANA time zone of `once_per`. The default is UTC.
            seats: How many may hold the name at once, up to 1,000. Not with a job key, a period or `also`.
            also: Up to 15 other names to hold with this one. `wait` covers them all, losing any loses the
                lease, and every write is fenced by all. The value and the job key belong to `name`.
            stop: Once set, ends the wait, and makes the lease's `check` and `sleep` raise StoppedError.

        Raises:
            LeaseHeldError: The lease was not granted in time.
            JobCompletedError: The job key is already complete.
            SeatsDifferError: The name is in use with another number of seats.
            UnavailableError: No instance answered.
        """
        terms = check_terms(name, holder, ttl, guard, value, lock_delay, job_key, once_per, zone, seats, also)
        campaign = self._session.campaign(terms)
        _check_stop(stop)
        try:
            return Lease(self._session, _result(self._session.acquire(campaign, wait), stop), stop, led=False)
        except BaseException:
            self._session.withdraw(campaign)
            raise

    def watch(
        self,
        name: str | None = None,
        *,
        prefix: str | None = None,
        cursor: str = "",
        stop: threading.Event | None = None,
    ) -> Generator[Event, None, None]:
        """Yields a snapshot of a name or a prefix, then every change, across failures of instances.

        It starts after `cursor` if one is given, and raises StoppedError once `stop` is set.
        """
        watch = self._session.watch(name, prefix, cursor)
        try:
            while True:
                _check_stop(stop)
                yield _result(self._session.loop.submit(watch.next), stop)
        finally:
            self._session.unwatch(watch)

    def get(self, name: str) -> LeaseState:
        """Returns who holds a lease, who waits for it and who is banned from it."""
        return _result(self._session.get(name))

    def check(self, name: str, generation: int) -> bool:
        """Asks the service whether a tenure is current: for guarding resources other than MongoDB."""
        return _result(self._session.check(name, generation))

    def close(self) -> None:
        """Ends the client's calls. A lease that is still held is signalled as lost, and lapses."""
        self._session.close()


def _result(future: Future[T], stop: threading.Event | None = None) -> T:
    try:
        _wait([future], stop, FOREVER)
        return future.result()
    finally:
        future.cancel()


def _wait(futures: Collection[Future[Any]], stop: threading.Event | None, duration: float) -> None:
    deadline = time.monotonic() + duration
    while not any(future.done() for future in futures) and (left := deadline - time.monotonic()) > 0:
        _check_stop(stop)
        limit = min(left, _STOP_POLL if stop else threading.TIMEOUT_MAX)
        concurrent.futures.wait(futures, limit, concurrent.futures.FIRST_COMPLETED)


def _check_stop(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise StoppedError("the stop event is set")
