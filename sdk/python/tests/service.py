"""A scripted stand-in for one instance, for the faults that are hard to time on a real one.

The conformance suite is what runs the client against the real service.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from leased.v1 import lease_pb2
from leased.v1 import lease_service_pb2 as api
from leased.v1.lease_service_pb2_grpc import add_LeaseServiceServicer_to_server

Step = Callable[[grpc.ServicerContext], None]


def refuse(reason: str, **details: str) -> Step:
    def step(context: grpc.ServicerContext) -> None:
        status = Status()
        status.details.add().Pack(ErrorInfo(domain="leased", reason=reason, metadata=details))
        trailers: Any = [("grpc-status-details-bin", status.SerializeToString())]
        context.set_trailing_metadata(trailers)
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)

    return step


def hang(context: grpc.ServicerContext) -> None:
    ended = threading.Event()
    context.add_callback(ended.set)
    if context.is_active():
        ended.wait()
    context.abort(grpc.StatusCode.CANCELLED, "the caller left")


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


class Service:
    """Grants everything, except that each call first takes the next step in its method's script."""

    def __init__(self) -> None:
        self.script: dict[str, list[Step]] = {}
        self.streams: list[list[api.WatchResponse]] = []
        self.state = lease_pb2.LeaseState()
        self.renew_after = 0.05
        self.valid_for = 60.0
        self.handover_of: tuple[str, int] | None = None
        self._calls: list[tuple[str, Any]] = []
        self.server = grpc.server(ThreadPoolExecutor(8))
        servicer: Any = self
        add_LeaseServiceServicer_to_server(servicer, self.server)
        self.endpoint = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def requests(self, method: str) -> list[Any]:
        return [request for called, request in self._calls if called == method]

    def __getattr__(self, method: str) -> Callable[[Any, grpc.ServicerContext], Any]:
        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            self._calls.append((method, request))
            if steps := self.script.get(method):
                steps.pop(0)(context)
            if method == "Watch":
                return self._stream(context)
            if method == "Get":
                return api.GetResponse(state=self.state)
            response = getattr(api, f"{method}Response")()
            if method == "Renew" and self.handover_of == (request.name, request.generation):
                response.lease.handover.to = "successor"
            if method in ("Acquire", "Renew"):
                response.lease.name = request.name
                response.lease.generation = len(self.requests("Acquire"))
                response.lease.renew_after.FromNanoseconds(int(self.renew_after * 1e9))
                response.lease.valid_for.FromNanoseconds(int(self.valid_for * 1e9))
            return response

        return answer

    def _stream(self, context: grpc.ServicerContext) -> Iterator[api.WatchResponse]:
        if not self.streams:
            hang(context)
        yield from self.streams.pop(0)
