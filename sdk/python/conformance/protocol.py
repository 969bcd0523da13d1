"""The parts of the conformance protocol that do not depend on how a worker waits."""

import asyncio
import json
import sys
import threading
from datetime import datetime, timezone
from typing import Any

from bson import Decimal128, Int64, ObjectId

import leased

Message = dict[str, Any]


class WorkFailedError(Exception):
    """The worker's own error."""


_REASONS: dict[type[BaseException], str] = {
    asyncio.CancelledError: "CANCELLED",
    leased.StoppedError: "CANCELLED",
    leased.HandoverError: "HANDOVER",
    leased.SeatsDifferError: "SEATS_DIFFER",
    leased.UpgradeNeededError: "UPGRADE_NEEDED",
    WorkFailedError: "WORK_FAILED",
    leased.LeaseHeldError: "LEASE_HELD",
    leased.LeaseLostError: "LEASE_LOST",
    leased.LeaseDisabledError: "LEASE_DISABLED",
    leased.HolderBannedError: "HOLDER_BANNED",
    leased.JobCompletedError: "JOB_COMPLETED",
    leased.ExpectationFailedError: "EXPECTATION_FAILED",
    leased.DuplicateKeyError: "DUPLICATE_KEY",
    leased.WriteRejectedError: "WRITE_REJECTED",
    leased.WriteTimeoutError: "WRITE_TIMEOUT",
    leased.InvalidFieldError: "INVALID_FIELD",
    leased.UnauthenticatedError: "UNAUTHENTICATED",
    leased.NotAllowedError: "NOT_ALLOWED",
    leased.NoGatewayError: "NO_GATEWAY",
    leased.OverloadedError: "OVERLOADED",
    leased.UnavailableError: "STORE_UNAVAILABLE",
}

_output = threading.Lock()


def emit(command: Message, event: str, **fields: Any) -> None:
    with _output:
        sys.stdout.write(json.dumps({"id": command["id"], "event": event, **fields}) + "\n")
        sys.stdout.flush()


def emit_leading(command: Message, lease: leased.Lease | leased.aio.Lease) -> None:
    also = [{"name": name, "generation": str(generation)} for name, generation in lease.also.items()]
    fields = {"name": lease.name, "generation": str(lease.generation), "seat": lease.seat, "also": also}
    emit(command, "leading", job_key=lease.job_key, **fields)


def emit_error(command: Message, event: str, error: BaseException) -> None:
    fields: Message = {"reason": _REASONS.get(type(error), "UNTYPED"), "message": repr(error)}
    if isinstance(error, leased.InvalidFieldError):
        fields["field"] = error.field
    if isinstance(error, leased.SeatsDifferError):
        fields["seats"] = error.seats
    if isinstance(error, leased.LeaseLostError) and error.end_reason:
        fields["end_reason"] = error.end_reason.name
    emit(command, event, **fields)


def emit_change(command: Message, event: leased.Event) -> None:
    if event.type is leased.EventType.HEARTBEAT:
        return
    fields = {"type": event.type.name}
    if state := event.state:
        fields["name"] = state.name
        tenure = state.tenure
        if event.type in (leased.EventType.ENDED, leased.EventType.REPORTED) and state.end_reason:
            tenure = state.previous
            fields["end_reason"] = state.end_reason.name
            fields["outcome"] = state.outcome.kind.name if state.outcome else ""
        if tenure:
            fields.update(generation=str(tenure.generation), holder=tenure.holder, value=tenure.value)
    emit(command, "change", **fields)


def options(command: Message) -> Message:
    """The command's fields as the client's keywords."""
    given = {key: value for key, value in command.items() if key not in ("id", "op")}
    return {
        key.removesuffix("_ms"): value / 1000 if key.endswith("_ms") else value
        for key, value in given.items()
    }


def operations(command: Message, generation: int) -> list[leased.Operation]:
    database, collection = command["database"], command["collection"]
    if command["op"] == "increment":
        key, expected = {"_id": command["key"]}, command.get("expect_matched")
        return [
            leased.Update(
                database, collection, key, {"$inc": {"count": 1}}, upsert=True, expect_matched=expected
            )
        ]
    sample = {
        "_id": ObjectId("65f1a2b3c4d5e6f708192a3b"),
        "at": datetime(2026, 5, 29, 12, 34, 56, 789000, timezone.utc),
        "amount": Decimal128("1234567890.123456789012345678"),
        "large": 9007199254740993,
        "small": Int64(7),
        "count": 7,
        "ratio": 0.5,
        "bytes": b"\x00\xff",
        "text": "naïve ☃",
        "nested": {"z": None, "a": [True]},
        "generation": generation,
    }
    return [
        leased.Insert(database, collection, sample),
        leased.Replace(database, collection, {"_id": "other"}, {"n": 1}, upsert=True),
        leased.Update(database, collection, {"n": 1}, [{"$set": {"n": 2}}], many=True, expect_matched=1),
        leased.Delete(database, collection, {"n": 2}, expect_matched=1),
    ]


def describe(results: list[leased.OperationResult]) -> list[Message]:
    return [
        {
            "matched": result.matched,
            "modified": result.modified,
            "inserted": result.inserted,
            "deleted": result.deleted,
            "object_id": str(result.id) if isinstance(result.id, ObjectId) else "",
        }
        for result in results
    ]
