"""What the blocking client and the asyncio client share. They differ only in how they wait."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions
from bson.int64 import Int64

from leased import _fields
from leased._campaign import Campaign
from leased._errors import HandoverError, LeaseLostError, StoppedError
from leased._fields import DEFAULT_RETRY_FOR, Seconds, Terms
from leased._holding import Holding
from leased._instance import File, Instance, connect
from leased._loop import Loop
from leased._operations import Operation, OperationResult, decode_results, encode_write
from leased._outcome import judge
from leased._route import ATTEMPT_LIMIT, Route, log
from leased._state import LeaseState, Status, decode_state
from leased._watch import Watch
from leased.v1 import lease_service_pb2 as api


class Session:
    """Its methods work on any thread and, apart from close, do not block."""

    def __init__(self, instances: list[Instance], retry_for: float, codec: CodecOptions[Any]) -> None:
        self.codec = codec
        self.loop = Loop()
        self._instances = instances
        self._retry_for = retry_for
        # Changed only on the loop. The tuples let other threads read without a lock.
        self._campaigns: dict[str, tuple[Campaign, ...]] = {}
        self._watches: set[Watch] = set()

    def campaign(self, terms: Terms) -> Campaign:
        return Campaign(terms, Route(self._instances, terms.name), self.loop, self._retry_for)

    def acquire(self, campaign: Campaign, wait: Seconds) -> Future[Holding]:
        """A caller that does not take the result must withdraw."""
        seconds = _fields.check_seconds("wait", wait, 0)

        async def acquire() -> Holding:
            self._enter(campaign)
            holding = await campaign.acquire(seconds)
            holding.signals.ended.add_done_callback(lambda _: self.loop.call(lambda: self._leave(campaign)))
            return holding

        return self.loop.submit(acquire)

    def stand(self, campaign: Campaign, wait: Seconds) -> Future[Holding]:
        """The caller must withdraw when it stops standing."""
        seconds = _fields.check_seconds("wait", wait, 0)

        async def stand() -> Holding:
            self._enter(campaign)
            return await campaign.stand(seconds)

        return self.loop.submit(stand)

    def withdraw(self, campaign: Campaign) -> None:
        def withdraw() -> None:
            self._leave(campaign)
            self.loop.clean_up(campaign.withdraw())

        self.loop.call(withdraw)

    def status(self, name: str) -> Status:
        found = {campaign.status for campaign in self._campaigns.get(name, ())}
        best_first = (Status.LEADING, Status.STANDBY, Status.UNREACHABLE)
        return next((status for status in best_first if status in found), Status.IDLE)

    def get(self, name: str) -> Future[LeaseState]:
        request = api.GetRequest(name=_fields.check_name(name))

        async def get(instance: Instance) -> LeaseState:
            return decode_state((await instance.call(instance.leases.Get, request, ATTEMPT_LIMIT)).state)

        return self.loop.submit(lambda: Route(self._instances, name).retry(get, self._retry_for))

    def check(self, name: str, generation: int) -> Future[bool]:
        request = api.CheckRequest(
            name=_fields.check_name(name), generation=_fields.check_int64("generation", generation, 1)
        )

        async def check(instance: Instance) -> bool:
            return (await instance.call(instance.leases.Check, request, ATTEMPT_LIMIT)).current

        return self.loop.submit(lambda: Route(self._instances, name).retry(check, self._retry_for))

    def watch(self, name: str | None, prefix: str | None, cursor: str) -> Watch:
        """The caller must unwatch."""
        if (name is None) == (prefix is None):
            raise _fields.invalid("name", 'or prefix is required, but not both; prefix="" is every lease')
        request = api.WatchRequest(
            name="" if name is None else _fields.check_name(name),
            prefix="" if prefix is None else _fields.check_label("prefix", prefix),
            cursor=_fields.check_text("cursor", cursor),
        )
        watch = Watch(request, Route(self._instances, request.name or request.prefix))
        self.loop.call(lambda: self._watches.add(watch))
        return watch

    def unwatch(self, watch: Watch) -> None:
        self.loop.call(watch.close)
        self.loop.call(lambda: self._watches.discard(watch))

    def close(self) -> None:
        if self.loop.close(self._end_all):
            for watch in self._watches:
                watch.close()
            for instance in self._instances:
                instance.close()

    def _end_all(self) -> None:
        for campaigns in self._campaigns.values():
            for campaign in campaigns:
                campaign.close()
        self._campaigns = {}

    def _enter(self, campaign: Campaign) -> None:
        present = self._campaigns.get(campaign.terms.name, ())
        if campaign not in present:
            self._campaigns[campaign.terms.name] = (*present, campaign)

    def _leave(self, campaign: Campaign) -> None:
        name = campaign.terms.name
        if others := tuple(other for other in self._campaigns.get(name, ()) if other is not campaign):
            self._campaigns[name] = others
        else:
            self._campaigns.pop(name, None)


class BaseClient:
    def __init__(
        self,
        endpoints: str | Sequence[str] | None = None,
        *,
        tls: bool = False,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        credential: str | None = None,
        retry_for: Seconds = DEFAULT_RETRY_FOR,
        codec_options: CodecOptions[Any] = DEFAULT_CODEC_OPTIONS,
    ) -> None:
        """Makes a client, which connects when it is first used.

        Args:
            endpoints: HOST:PORT of each instance, as a list or with commas. The default is the variable
                LEASED_ENDPOINTS, or else 127.0.0.1:7420.
            tls: Use TLS with gRPC's default authorities. Any of the three files also turns TLS on.
            tls_ca: A PEM file of the authorities that sign the service's certificate.
            tls_cert: A PEM file of this client's certificate, for mutual TLS.
            tls_key: A PEM file of its key.
            credential: A bearer credential. Beyond loopback it needs TLS.
            retry_for: How long a call starts new attempts before it raises UnavailableError, at most
                5 minutes. It does not limit renewals, watches or the wait for a lease.
            codec_options: How documents become BSON, as in pymongo.
        """
        seconds = _fields.check_seconds("retry_for", retry_for, 0, _fields.MAX_RETRY_FOR)
        if not isinstance(codec_options, CodecOptions):
            raise _fields.invalid("codec_options", "must be a bson.CodecOptions")
        instances = connect(endpoints, tls, tls_ca, tls_cert, tls_key, credential)
        self._session = Session(instances, seconds, codec_options)

    def status(self, name: str) -> Status:
        """Says where this client stands with a lease. It makes no call, so a metric's callback can use it."""
        return self._session.status(name)


class BaseLease:
    def __init__(self, session: Session, holding: Holding, led: bool) -> None:
        self._session = session
        self._holding = holding
        self._led = led
        """Whether this is the lease of lead's work, which a handover interrupts."""
        self._made_way = False
        """Whether a handover cut the work short."""

    def __repr__(self) -> str:
        return f"<{self._holding}>"

    @property
    def name(self) -> str:
        """The lease's name. A seat has its own, NAME#seat-NUMBER."""
        return self._holding.main.name

    @property
    def seat(self) -> int:
        """The seat's number, from 1, or zero for a plain lease."""
        return self._holding.main.seat

    @property
    def also(self) -> dict[str, int]:
        """The generation of each other lease that is held with this one, in the order of their names."""
        return {grant.name: Int64(grant.generation) for grant in self._holding.others}

    @property
    def generation(self) -> int:
        """The fencing token. It is a bson.Int64, so MongoDB stores it in 64 bits however small it is."""
        return Int64(self._holding.main.generation)

    @property
    def job_key(self) -> str:
        """The key that the tenure was granted for, such as the period that `once_per` chose."""
        return self._holding.terms.job_key

    @property
    def held(self) -> bool:
        """Whether the holder may still work, by the clock. Once false, it stays false."""
        return self._holding.loss is None

    @property
    def asked_to_stop(self) -> bool:
        """Whether an operator has asked for a handover. The lease is valid until its release or the grace."""
        return self._holding.signals.asked.done()

    def check(self) -> None:
        """Raises LeaseLostError, with the cause, if the lease is lost. It makes no call."""
        self._holding.check()

    def _write(self, operations: Sequence[Operation], complete_job: bool) -> Future[api.FencedWriteResponse]:
        codec = self._session.codec
        request = encode_write(self.name, self._holding.main.generation, operations, complete_job, codec)
        return self._session.loop.submit(lambda: self._holding.write(request))

    def _results(self, response: api.FencedWriteResponse) -> list[OperationResult]:
        return decode_results(response, self._session.codec)

    def _fenced_uri(self, database: str) -> Future[str]:
        _fields.check_label("database", database)
        return self._session.loop.submit(lambda: self._holding.fenced_uri(database))

    def _set_value(self, value: str) -> Future[None]:
        _fields.check_value(value)
        return self._session.loop.submit(lambda: self._holding.set_value(value))

    def _release(self, complete_job: bool) -> Future[None]:
        complete = _fields.check_flag("complete_job", complete_job)
        return self._session.loop.submit(lambda: self._holding.release(complete), cleanup=True)

    def _conclude(
        self, finished: bool, error: BaseException | None, stop: BaseException | None
    ) -> Future[None]:
        """error is what the work raised, and stop is the caller's request to stop it, if there was one."""
        loss = self._holding.loss
        handover = self._holding.signals.handover
        self._made_way = handover is not None and not finished and not self._holding.job_completed
        cause = loss if self._holding.was_lost else stop or handover
        outcome = judge(error, cause, self._holding.job_completed)
        return self._session.loop.submit(lambda: self._holding.conclude(finished, outcome), cleanup=True)

    def _stands_again(self, error: BaseException) -> bool:
        """Whether lead should try for another tenure, after work that ended with this error."""
        again = self._holding.was_lost or self._made_way
        if again:
            self._drop(error)
        return again

    def _unfinished_by_handover(self) -> HandoverError | None:
        """Work that returns after a handover was asked for may have done so early, unless its job is done."""
        if self._holding.job_completed or not (self._led or self._holding.job_open):
            return None
        return self._holding.signals.handover

    def _drop(self, error: BaseException) -> None:
        """Logs an error of the work that lead will not raise, unless it only says that it was stopped."""
        if not isinstance(error, LeaseLostError | StoppedError):
            log.warning("%s: the work failed after it was told to stop", self._holding, exc_info=error)
