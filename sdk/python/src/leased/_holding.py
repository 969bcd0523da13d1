"""What stands behind one handle: its grants, their writes and their end."""

import asyncio
import time

from leased._commit import commit
from leased._errors import LeasedError, LeaseLostError, UnavailableError
from leased._fields import FOREVER, Terms, invalid
from leased._grant import Grant
from leased._instance import Instance
from leased._outcome import judge
from leased._route import ATTEMPT_LIMIT, Route, log
from leased._signals import Signals
from leased.v1 import job_pb2, lease_pb2
from leased.v1 import lease_service_pb2 as api

# The 5 s that a write may run, and the 3 s that a frozen instance may hold it up.
_WRITE_ATTEMPT_LIMIT = 8.0
_SHORTEST_RELEASE = 1.0


class Holding:
    """Gets one grant for each name of its terms, and is given to the caller only when it has them all.

    From then on its properties, `check` and `lose` work on any thread; the rest belongs to the client's loop.
    """

    def __init__(self, terms: Terms, route: Route, retry_for: float) -> None:
        self.terms = terms
        self.signals = Signals()
        self.grants: dict[str, Grant] = {}
        """By the name that was asked for, which for a seat is not the grant's own."""
        self.job_completed = False
        self.was_refused = False
        """Whether the service would not complete the job, because the tenure had ended."""
        self.let_go = False
        """Whether the holder has asked to release it."""
        self.late_release: asyncio.Task[None] | None = None
        """Goes on with a release that met an outage, until it is answered or the client is closed."""
        self._route = route
        self._retry_for = retry_for
        self._releasing = asyncio.Lock()
        self._others_confirmed = False
        self._outcome: job_pb2.Outcome | None = None

    def __str__(self) -> str:
        return " with ".join(map(str, self.grants.values()))

    async def add(self, name: str, lease: lease_pb2.Lease, first_sent: float) -> None:
        """Returns once the grant can be trusted, with renewals running."""
        self.grants[name] = Grant(lease, self.terms, self._route, self.signals)
        await self.grants[name].start(lease, first_sent)

    @property
    def main(self) -> Grant:
        return self.grants[self.terms.name]

    @property
    def others(self) -> list[Grant]:
        return [grant for name, grant in self.grants.items() if name != self.terms.name]

    @property
    def loss(self) -> LeaseLostError | None:
        """Why the work may not go on, by the earliest deadline."""
        return next((loss for grant in self.grants.values() if (loss := grant.loss)), None)

    @property
    def was_lost(self) -> bool:
        """Whether it ended against its holder's will."""
        return self.signals.was_lost or self.was_refused

    @property
    def job_open(self) -> bool:
        """Whether finished work would complete a job key."""
        return bool(self.terms.job_key) and not self.job_completed and not self.let_go

    def check(self) -> None:
        if loss := self.loss:
            raise loss

    def lose(self, cause: LeaseLostError) -> None:
        self.signals.lose(self, cause)

    async def set_value(self, value: str) -> None:
        await self.main.set_value(value)

    async def write(self, request: api.FencedWriteRequest) -> api.FencedWriteResponse:
        self.check()
        joint = api.JointWriteRequest(write=request, also=self._also()) if self.terms.also else None

        async def send(instance: Instance) -> api.FencedWriteResponse:
            if joint is None:
                return await instance.call(instance.writes.FencedWrite, request, _WRITE_ATTEMPT_LIMIT)
            response = await instance.call(instance.writes.JointWrite, joint, _WRITE_ATTEMPT_LIMIT)
            return api.FencedWriteResponse(results=response.results)

        try:
            # Retries go on after a loss: only the receipt can tell whether the first copy applied.
            response = await commit("the write", send, self._route, self._retry_for)
        except LeaseLostError as error:
            self.lose(error)
            raise
        self.job_completed |= request.complete_job
        return response

    async def fenced_uri(self, database: str) -> str:
        self.check()
        request = api.FencedURIRequest(
            name=self.main.name, generation=self.main.generation, database=database
        )

        async def send(instance: Instance) -> str:
            if not self.terms.also:
                return (await instance.call(instance.leases.FencedURI, request, ATTEMPT_LIMIT)).uri
            joint = api.JointURIRequest(uri=request, also=self._also())
            return (await instance.call(instance.leases.JointURI, joint, ATTEMPT_LIMIT)).uri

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
            self.let_go = True
            if not self.loss:
                self.signals.let_go(self)
            for grant in self.grants.values():
                grant.stop_renewing()
            if complete_job and not self.job_completed:
                await self._complete()
            else:
                await self._release_all(self._release_patience())

    async def give_back(self) -> None:
        """Releases where a failure must not hide the work's own outcome."""
        try:
            await self.release(complete_job=False)
        except UnavailableError as error:
            log.warning("%s was not released, still trying: %s", self, error)
            self.late_release = self.late_release or asyncio.create_task(self._keep_releasing())
        except LeasedError as error:
            log.warning("%s was not released and will lapse: %s", self, error)

    async def conclude(self, finished: bool, outcome: job_pb2.Outcome) -> None:
        """Ends the tenure after its work.

        Finished work completes the job key. It raises LeaseLostError if the tenure did not last as long.
        """
        self._report(outcome)
        try:
            if finished and not self.let_go and not self.job_completed:
                self.check()
                if self.terms.job_key:
                    await self.release(complete_job=True)
        except LeaseLostError as error:
            if not self.was_lost:
                log.warning("%s lost before its job was completed: %s", self, error)
            self.was_refused = True
            raise
        finally:
            await self.give_back()

    def _report(self, outcome: job_pb2.Outcome) -> None:
        """The first report counts."""
        self._outcome = self._outcome or outcome

    def _also(self) -> list[api.TenureID]:
        return [api.TenureID(name=grant.name, generation=grant.generation) for grant in self.others]

    async def _complete(self) -> None:
        """Releases the main lease first, so that its job is completed under all of them."""
        await self._confirm_others()
        self._report(job_pb2.Outcome(kind=job_pb2.OUTCOME_KIND_COMPLETED))
        try:
            await self.main.release(True, self._outcome, self._retry_for)
            self.job_completed = True
        finally:
            # Their failure must not be taken for the completion's.
            for failure in await self._release_each(self.others, self._release_patience()):
                log.warning("%s: another lease was not released: %s", self.main, failure)

    async def _confirm_others(self) -> None:
        """The service checks a completion against the main lease alone.

        Another that is still current after the work has covered all of it. If one is not, the job stays open.
        """
        if self._others_confirmed:
            return
        try:
            for grant in self.others:
                await grant.confirm(self._retry_for)
        except LeaseLostError as loss:
            self._outcome = judge(None, loss, job_completed=False)
            await self._release_each(list(self.grants.values()), self._release_patience())
            raise
        # A completion that is repeated finds them released.
        self._others_confirmed = True

    def _release_patience(self) -> float:
        """How long a release may hold up its caller: past its deadline the lease is about to lapse anyway."""
        deadline = max((grant.deadline for grant in self.grants.values()), default=0)
        return min(max(deadline - time.monotonic(), _SHORTEST_RELEASE), self._retry_for)

    async def _keep_releasing(self) -> None:
        """After a restart the service counts a whole TTL afresh, and only a release shortens that."""
        for failure in await self._release_each(list(self.grants.values()), FOREVER):
            log.warning("%s was not released and will lapse: %s", self, failure)

    async def _release_all(self, patience: float) -> None:
        if failures := await self._release_each(list(self.grants.values()), patience):
            raise failures[0]

    async def _release_each(self, grants: list[Grant], patience: float) -> list[BaseException]:
        """Returns the failures, none of which keeps another lease from being released."""
        releases = [grant.release(False, self._outcome, patience) for grant in grants]
        return [failure for failure in await asyncio.gather(*releases, return_exceptions=True) if failure]
