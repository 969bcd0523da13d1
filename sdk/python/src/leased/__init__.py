"""Leases, leader election and fenced MongoDB writes through the leased service.

`Client` is for threads and `aio.Client` for asyncio. Both renew on a thread of their own, and signal a loss
before the service can grant the lease to anyone else. Only `Lease.write` is fenced: other effects of work
that was paused can still land late.
"""

from leased import aio
from leased._blocking import Client, Lease
from leased._errors import (
    ClosedError,
    DuplicateKeyError,
    ExpectationFailedError,
    HandoverError,
    HolderBannedError,
    InvalidFieldError,
    JobCompletedError,
    LeasedError,
    LeaseDisabledError,
    LeaseHeldError,
    LeaseLostError,
    NoGatewayError,
    NotAllowedError,
    OverloadedError,
    SeatsDifferError,
    SlotRefusedError,
    StoppedError,
    UnauthenticatedError,
    UnavailableError,
    UpgradeNeededError,
    WriteError,
    WriteRejectedError,
    WriteTimeoutError,
)
from leased._fields import FOREVER
from leased._operations import Delete, Insert, Operation, OperationResult, Replace, Update
from leased._state import Ban, EndReason, Event, EventType, LeaseState, Outcome, OutcomeKind, Status, Tenure

__all__ = [
    "FOREVER",
    "Ban",
    "Client",
    "ClosedError",
    "Delete",
    "DuplicateKeyError",
    "EndReason",
    "Event",
    "EventType",
    "ExpectationFailedError",
    "HandoverError",
    "HolderBannedError",
    "Insert",
    "InvalidFieldError",
    "JobCompletedError",
    "Lease",
    "LeaseDisabledError",
    "LeaseHeldError",
    "LeaseLostError",
    "LeaseState",
    "LeasedError",
    "NoGatewayError",
    "NotAllowedError",
    "Operation",
    "OperationResult",
    "Outcome",
    "OutcomeKind",
    "OverloadedError",
    "Replace",
    "SeatsDifferError",
    "SlotRefusedError",
    "Status",
    "StoppedError",
    "Tenure",
    "UnauthenticatedError",
    "UnavailableError",
    "Update",
    "UpgradeNeededError",
    "WriteError",
    "WriteRejectedError",
    "WriteTimeoutError",
    "aio",
]
