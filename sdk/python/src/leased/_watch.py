"""A watch that resumes from its cursor on whichever instance answers."""

import asyncio
import threading

import grpc

from leased._errors import LeasedError, UnavailableError
from leased._instance import Instance, notify
from leased._route import Route
from leased._state import Event, EventType, decode_event
from leased.v1 import lease_service_pb2 as api

# Two missed heartbeats, and a little for their way here.
_SILENCE = 11.0
# Beyond this many unread events, gRPC's flow control holds the service back.
_READ_AHEAD = 64


class Watch:
    """Belongs to the client's loop."""

    def __init__(self, request: api.WatchRequest, route: Route) -> None:
        self._request = request
        self._route = route
        self._stream: _Stream | None = None

    async def next(self) -> Event:
        while True:
            instance = self._route.instance
            try:
                response = await self._receive(instance)
            except UnavailableError as error:
                await asyncio.sleep(self._route.failed(instance, error))
                continue
            # Only a cursor is progress: a snapshot that keeps breaking off must not be asked for in a spin.
            if response.cursor:
                self._route.answered()
            event = decode_event(response)
            # Half a snapshot cannot be resumed, and the cursor from before it is worthless.
            if response.cursor or (event and event.type is EventType.SNAPSHOT_BEGIN):
                self._request.cursor = response.cursor
            if event:
                return event

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    async def _receive(self, instance: Instance) -> api.WatchResponse:
        self._stream = self._stream or _Stream(instance, self._request)
        try:
            return await self._stream.receive()
        except BaseException:
            self.close()
            raise


class _Stream:
    """One Watch call. gRPC's streams block, so a thread reads it."""

    def __init__(self, instance: Instance, request: api.WatchRequest) -> None:
        self._instance = instance
        self._loop = asyncio.get_running_loop()
        self._received: asyncio.Queue[api.WatchResponse | LeasedError] = asyncio.Queue()
        self._room = threading.Semaphore(_READ_AHEAD)
        self._call = instance.leases.Watch(request, metadata=instance.metadata)
        threading.Thread(target=self._read, name="leased-watch", daemon=True).start()

    async def receive(self) -> api.WatchResponse:
        timer = self._loop.call_later(
            _SILENCE, self._deliver, UnavailableError(f"{self._instance.endpoint} sends no heartbeats")
        )
        try:
            received = await self._received.get()
        finally:
            timer.cancel()
        self._room.release()
        if isinstance(received, LeasedError):
            raise received
        return received

    def close(self) -> None:
        self._call.cancel()
        self._room.release()

    def _read(self) -> None:
        try:
            for response in self._call:
                self._deliver(response)
                self._room.acquire()
            self._deliver(UnavailableError(f"{self._instance.endpoint} ended the watch"))
        except grpc.RpcError as error:
            self._deliver(self._instance.translate(error))

    def _deliver(self, received: api.WatchResponse | LeasedError) -> None:
        notify(self._loop, lambda: self._received.put_nowait(received))
