"""The connection to one instance: channels, credentials, single calls and their errors."""

import asyncio
import contextlib
import ipaddress
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from leased import _errors as errors
from leased._fields import check_flag, check_text, invalid
from leased._monitor import PROBE_LIMIT, Monitor
from leased.v1.lease_service_pb2_grpc import LeaseServiceStub

Request = TypeVar("Request")
Response = TypeVar("Response")
File = str | os.PathLike[str]

_DEFAULT_ENDPOINT = "127.0.0.1:7420"

_CHANNEL_OPTIONS = (
    # gRPC's own reconnect backoff grows to two minutes, far past a TTL.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", 64 << 20),
    # Without this, channels to one address share a connection.
    ("grpc.use_local_subchannel_pool", 1),
)

_ERRORS: dict[str, type[errors.LeasedError]] = {
    "LEASE_HELD": errors.LeaseHeldError,
    "LEASE_LOST": errors.LeaseLostError,
    "STALE_GENERATION": errors.LeaseLostError,
    "LEASE_DISABLED": errors.LeaseDisabledError,
    "HOLDER_BANNED": errors.HolderBannedError,
    "JOB_COMPLETED": errors.JobCompletedError,
    "SLOT_SUPERSEDED": errors.JobCompletedError,
    "SLOT_AHEAD": errors.SlotRefusedError,
    "SLOT_BACKOFF": errors.SlotRefusedError,
    "SLOT_EXHAUSTED": errors.SlotRefusedError,
    "SEATS_DIFFER": errors.SeatsDifferError,
    "EXPECTATION_FAILED": errors.ExpectationFailedError,
    "DUPLICATE_KEY": errors.DuplicateKeyError,
    "WRITE_REJECTED": errors.WriteRejectedError,
    "NO_GATEWAY": errors.NoGatewayError,
    "UPGRADE_NEEDED": errors.UpgradeNeededError,
    "WRITE_TIMEOUT": errors.WriteTimeoutError,
    "INVALID_FIELD": errors.InvalidFieldError,
    "INVALID_CURSOR": errors.InvalidFieldError,
    "REQUEST_ID_REUSED": errors.InvalidFieldError,
    "UNAUTHENTICATED": errors.UnauthenticatedError,
    "NOT_ALLOWED": errors.NotAllowedError,
    "OVERLOADED": errors.OverloadedError,
    "STORE_UNAVAILABLE": errors.UnavailableError,
}

_UNKNOWN_OUTCOMES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
)

# grpc.health.v1.HealthCheckResponse{status: SERVING}, which is not worth a dependency.
_SERVING = b"\x08\x01"


class Instance:
    """Uses gRPC's threaded API, because grpc.aio misbehaves when a process has two event loops."""

    def __init__(self, endpoint: str, tls: grpc.ChannelCredentials | None, credential: str | None) -> None:
        self.endpoint = endpoint
        self.failed_at = -math.inf
        self.metadata = (("authorization", f"Bearer {credential}"),) if credential else ()
        # gRPC would send even loopback calls, and so a plain-text credential, to the proxy in http_proxy.
        options = (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not _is_loopback(endpoint))))
        # Writes get their own connection, so that a renewal never queues behind megabytes of them.
        self._channels = [
            grpc.secure_channel(f"dns:///{endpoint}", tls, options)
            if tls
            else grpc.insecure_channel(f"dns:///{endpoint}", options)
            for _ in range(2)
        ]
        self.leases = LeaseServiceStub(self._channels[0])
        self.writes = LeaseServiceStub(self._channels[1])
        self._health: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._health = self._channels[0].unary_unary("/grpc.health.v1.Health/Check")
        self._monitor = Monitor(self._is_silent)

    async def call(
        self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request, limit: float | None
    ) -> Response:
        """Sends the request once, and gives up after limit seconds."""
        wake = asyncio.Event()
        call = method.future(request, timeout=limit, metadata=self.metadata)
        with self._monitor.watching(wake):
            answered = await _wait(call, wake)
        if not answered:
            raise errors.UnavailableError(f"{self.endpoint} does not answer, not even a health check")
        try:
            response = call.result()
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                self._raise_if_newer(method)
            raise self.translate(error) from None
        self._monitor.answered()
        return response

    def _raise_if_newer(self, method: object) -> None:
        """Explains a method that instances of an older release lack."""
        older = f"{self.endpoint} is of a release that has no"
        if method is self.leases.FencedURI:
            advice = "upgrade every instance, and start them with --gateway-listen"
            raise errors.NoGatewayError(f"{older} gateway: {advice}") from None
        if method is self.leases.AcquireSeat:
            raise errors.UpgradeNeededError(f"{older} seats: upgrade every instance") from None
        if method is self.writes.JointWrite or method is self.leases.JointURI:
            raise errors.UpgradeNeededError(
                f"{older} fence for several leases: upgrade every instance"
            ) from None

    async def _is_silent(self) -> bool:
        call = self._health.future(b"", timeout=PROBE_LIMIT)
        await _wait(call, asyncio.Event())
        return call.code() is grpc.StatusCode.DEADLINE_EXCEEDED

    async def probe(self, limit: float) -> None:
        """Raises UnavailableError unless the instance says that it can serve."""
        try:
            answer = await self.call(self._health, b"", limit)
        except errors.UnavailableError:
            raise
        except errors.LeasedError:
            return  # Something answers, such as a proxy that forwards only the lease service.
        if answer != _SERVING:
            raise errors.UnavailableError(f"{self.endpoint} is not ready")

    def translate(self, error: grpc.RpcError) -> errors.LeasedError:
        message = error.details() or error.code().name
        trailers: Any = error.trailing_metadata() or ()
        info = ErrorInfo()
        with contextlib.suppress(DecodeError):
            for detail in Status.FromString(dict(trailers).get("grpc-status-details-bin", b"")).details:
                if detail.Unpack(info) and info.domain == "leased":
                    return _ERRORS.get(info.reason, errors.LeasedError)(message, info.metadata)
        kind = errors.UnavailableError if error.code() in _UNKNOWN_OUTCOMES else errors.LeasedError
        return kind(f"{self.endpoint}: {message}")

    def close(self) -> None:
        for channel in self._channels:
            channel.close()


async def _wait(call: "grpc.Future[Response]", wake: asyncio.Event) -> bool:
    """Returns whether the call ended before something else set wake. If not, it is cancelled."""
    loop = asyncio.get_running_loop()
    call.add_done_callback(lambda _: notify(loop, wake.set))
    try:
        await wake.wait()
        return call.done()
    finally:
        call.cancel()


def notify(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    """Calls function on a loop of another thread, unless that loop is gone and nobody is left to tell."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(function)


def connect(
    endpoints: str | Sequence[str] | None,
    tls: bool,
    tls_ca: File | None,
    tls_cert: File | None,
    tls_key: File | None,
    credential: str | None,
) -> list[Instance]:
    """Vets the settings. Connections are made when they are first needed."""
    addresses = _parse_endpoints(endpoints)
    if (tls_cert is None) != (tls_key is None):
        raise invalid("tls_cert", "and tls_key must be given together")
    credentials = None
    if check_flag("tls", tls) or tls_ca is not None or tls_cert is not None:
        credentials = grpc.ssl_channel_credentials(
            _read_pem("tls_ca", tls_ca), _read_pem("tls_key", tls_key), _read_pem("tls_cert", tls_cert)
        )
    if credential is not None:
        credential = check_text("credential", credential).removeprefix("\ufeff").strip()
        if not re.fullmatch(r"[!-~]+", credential):
            raise invalid("credential", "must be one word of printable ASCII")
        if credentials is None and not all(map(_is_loopback, addresses)):
            raise invalid("credential", "needs TLS to travel beyond loopback; pass tls=True or tls_ca")
    return [Instance(address, credentials, credential) for address in addresses]


def _parse_endpoints(endpoints: str | Sequence[str] | None) -> list[str]:
    if endpoints is None:
        endpoints = os.environ.get("LEASED_ENDPOINTS") or _DEFAULT_ENDPOINT
    if isinstance(endpoints, str):
        endpoints = endpoints.split(",")
    if not isinstance(endpoints, Sequence) or not endpoints:
        raise invalid("endpoints", "must be one or more HOST:PORT")
    addresses = [check_text("endpoints", endpoint).strip() for endpoint in endpoints]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address, re.ASCII)
        if not match or not 0 < int(match[1]) < 65536:
            raise invalid("endpoints", f"must each be HOST:PORT, not {address!r}")
    return list(dict.fromkeys(addresses))


def _is_loopback(endpoint: str) -> bool:
    host = endpoint.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_pem(field: str, path: File | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        # Not str(error): it quotes the path, which by mistake may be the key itself.
        cause = error.strerror if isinstance(error, OSError) else "not a path"
        raise invalid(field, f"must be the path of a readable PEM file: {cause}") from None
    if b"-----BEGIN " not in content:
        raise invalid(field, f"must be a PEM file, which {os.fspath(path)!r} is not")
    return content
