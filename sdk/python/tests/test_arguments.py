import socket
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import bson
import pytest
from bson.binary import UuidRepresentation
from service import Service

import leased
from leased._instance import _ERRORS
from leased.v1 import errors_pb2


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", ""),
        ("name", "é" * 129),
        ("name", b"a"),
        ("holder", "line\nbreak"),
        ("job_key", "\ud800"),
        ("value", "v" * 4097),
        ("ttl", 0.499),
        ("ttl", timedelta(days=2)),
        ("ttl", float("nan")),
        ("ttl", "30s"),
        ("guard", 15.1),
        ("guard", 0),
        ("wait", -1),
        ("wait", True),
        ("lock_delay", 61),
        ("seats", 0),
        ("seats", True),
        ("seats", 2.0),
        ("also", "ledger"),
        ("also", None),
        ("also", [""]),
        ("also", [b"ledger"]),
    ],
)
def test_bad_terms_never_reach_the_service(
    service: Service, client: leased.Client, field: str, value: Any
) -> None:
    with pytest.raises(leased.InvalidFieldError) as raised:
        client.acquire(**{"name": "a", field: value})
    assert raised.value.field == field
    assert service.requests("Acquire") == []


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"endpoints": []}, "endpoints"),
        ({"endpoints": "localhost"}, "endpoints"),
        ({"endpoints": "http://localhost:7420"}, "endpoints"),
        ({"endpoints": "localhost:70000"}, "endpoints"),
        ({"tls_ca": "missing.pem"}, "tls_ca"),
        ({"tls_ca": __file__}, "tls_ca"),
        ({"tls_key": "secret"}, "tls_cert"),
        ({"credential": "a secret"}, "credential"),
        ({"endpoints": "leased.invalid:7420", "credential": "secret"}, "credential"),
        ({"tls": "ca.pem"}, "tls"),
        ({"retry_for": 301}, "retry_for"),
    ],
)
def test_bad_settings_are_refused(settings: dict[str, Any], field: str) -> None:
    with pytest.raises(leased.InvalidFieldError) as raised:
        leased.Client(**settings)
    assert raised.value.field == field
    assert "secret" not in str(raised.value)


def test_a_plain_text_credential_bypasses_the_proxy(
    service: Service, monkeypatch: pytest.MonkeyPatch
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{silent_proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "leased.invalid")
        with leased.Client(service.endpoint, credential="secret", retry_for=5) as client:
            client.get("a")


def endless() -> dict[str, Any]:
    document: dict[str, Any] = {}
    document["self"] = document
    return document


@pytest.mark.parametrize(
    ("operations", "field"),
    [
        ([], "operations"),
        ([leased.Delete("d", "c", {})] * 1025, "operations"),
        ([leased.Insert("d", "c", {"a": bytes(4 << 20)})], "operations"),
        ([{"insert": {}}], "operations[0]"),
        ([leased.Insert("d", "c", {}), leased.Insert("d", "c", {"a": 2**63})], "operations[1].document"),
        ([leased.Insert("d", "c", endless())], "operations[0].document"),
        ([leased.Update("d", "c", {"a": {1}}, {})], "operations[0].filter"),
        ([leased.Delete("d", "c", {}, expect_matched=-1)], "operations[0].expect_matched"),
    ],
)
def test_a_bad_write_names_its_operation(client: leased.Client, operations: list[Any], field: str) -> None:
    with client.acquire("a") as lease, pytest.raises(leased.InvalidFieldError) as raised:
        lease.write(*operations)
    assert raised.value.field == field


def test_codec_options_apply_to_documents(service: Service) -> None:
    codec: bson.CodecOptions[Any] = bson.CodecOptions(uuid_representation=UuidRepresentation.STANDARD)
    document = {"_id": uuid.uuid4()}
    with leased.Client(service.endpoint, codec_options=codec) as client, client.acquire("a") as lease:
        lease.write(leased.Insert("d", "c", document))
    assert (
        bson.decode(service.requests("FencedWrite")[0].operations[0].insert.document.bson, codec) == document
    )


def test_async_work_is_refused_before_the_lease_is_taken(service: Service, client: leased.Client) -> None:
    async def work(_: leased.Lease) -> None: ...

    with pytest.raises(leased.InvalidFieldError, match="aio"):
        _ = client.lead("a", work)
    assert service.requests("Acquire") == []


def test_a_flag_is_not_true_by_accident(service: Service, client: leased.Client) -> None:
    no: Any = "false"
    with client.acquire("a", job_key="today") as lease:
        with pytest.raises(leased.InvalidFieldError, match="many"):
            lease.write(leased.Delete("bank", "payments", {}, many=no))
        with pytest.raises(leased.InvalidFieldError, match="complete_job"):
            lease.release(complete_job=no)
    assert service.requests("FencedWrite") == []


def test_a_generator_is_not_taken_for_finished_work(service: Service, client: leased.Client) -> None:
    def work(lease: leased.Lease) -> Iterator[None]:
        lease.check()
        yield

    with pytest.raises(leased.InvalidFieldError, match="generator"):
        client.lead("a", work, job_key="today")
    assert service.requests("Acquire") == []


def test_every_reason_has_a_type() -> None:
    reasons = {value.name.removeprefix("ERROR_REASON_") for value in errors_pb2.ErrorReason.DESCRIPTOR.values}
    # Only an operator's Handover, which the client does not call, gives NO_SUCH_WAITER.
    assert reasons - {"UNSPECIFIED", "NO_SUCH_WAITER"} == set(_ERRORS)
