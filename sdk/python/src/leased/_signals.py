"""What the grants under one handle tell its work."""

import threading
from concurrent.futures import Future

from leased._errors import HandoverError, LeaseLostError
from leased._route import log
from leased.v1 import lease_pb2


class Signals:
    """Works on any thread. Of each kind of signal, the first counts."""

    def __init__(self) -> None:
        self.ended: Future[LeaseLostError] = Future()
        self.asked: Future[str] = Future()
        """Done, with the reason, once an operator has asked for a handover."""
        self.was_lost = False
        """Whether it ended against its holder's will."""
        self._lock = threading.RLock()

    @property
    def loss(self) -> LeaseLostError | None:
        if not self.ended.done():
            return None
        # A copy, because a raised exception collects a traceback.
        first = self.ended.result()
        return LeaseLostError(str(first), first.details)

    @property
    def handover(self) -> HandoverError | None:
        return HandoverError(self.asked.result()) if self.asked.done() else None

    def lose(self, what: object, cause: LeaseLostError) -> None:
        with self._lock:
            if self.ended.done():
                return
            self.was_lost = True
            self.ended.set_result(cause)
        log.warning("%s lost: %s", what, cause)

    def let_go(self, what: object) -> None:
        with self._lock:
            if not self.ended.done():
                self.ended.set_result(LeaseLostError(f"{what} was released", {"end_reason": "RELEASED"}))

    def ask(self, what: object, handover: lease_pb2.Handover) -> None:
        reason = f"{what} is being handed over to {handover.to!r}: {handover.reason or 'no reason was given'}"
        with self._lock:
            if self.asked.done():
                return
            self.asked.set_result(reason)
        log.warning("%s", reason)
