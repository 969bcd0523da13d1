"""What the service reports about leases, as plain values."""

from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum

from leased.v1 import job_pb2, lease_pb2, lease_service_pb2


class Status(Enum):
    """Where one client stands with one lease name."""

    IDLE = "idle"
    """It neither holds the lease nor asks for it."""
    STANDBY = "standby"
    """It waits for its turn."""
    UNREACHABLE = "unreachable"
    """It wants the lease, but no instance can serve it."""
    LEADING = "leading"
    """It holds the lease."""


class EndReason(Enum):
    """Why a tenure ended."""

    RELEASED = lease_pb2.END_REASON_RELEASED
    EXPIRED = lease_pb2.END_REASON_EXPIRED
    REVOKED = lease_pb2.END_REASON_REVOKED


class OutcomeKind(Enum):
    """How a tenure's work ended."""

    COMPLETED = job_pb2.OUTCOME_KIND_COMPLETED
    FAILED = job_pb2.OUTCOME_KIND_FAILED
    STOPPED = job_pb2.OUTCOME_KIND_STOPPED
    TIMED_OUT = job_pb2.OUTCOME_KIND_TIMED_OUT


class EventType(Enum):
    """What an Event reports."""

    SNAPSHOT_BEGIN = lease_service_pb2.EVENT_TYPE_SNAPSHOT_BEGIN
    """A snapshot follows: forget what you knew. In mid-stream it is the sign of a gap."""
    SNAPSHOT = lease_service_pb2.EVENT_TYPE_SNAPSHOT
    SNAPSHOT_END = lease_service_pb2.EVENT_TYPE_SNAPSHOT_END
    ACQUIRED = lease_service_pb2.EVENT_TYPE_ACQUIRED
    UPDATED = lease_service_pb2.EVENT_TYPE_UPDATED
    ENDED = lease_service_pb2.EVENT_TYPE_ENDED
    DISABLED = lease_service_pb2.EVENT_TYPE_DISABLED
    ENABLED = lease_service_pb2.EVENT_TYPE_ENABLED
    HEARTBEAT = lease_service_pb2.EVENT_TYPE_HEARTBEAT
    REPORTED = lease_service_pb2.EVENT_TYPE_REPORTED
    """The holder of `previous` reported its outcome after the tenure had ended."""


@dataclass(frozen=True)
class Tenure:
    """One grant of a lease, as an observer sees it."""

    holder: str
    generation: int
    value: str
    job_key: str
    acquired_at: datetime


@dataclass(frozen=True)
class Outcome:
    """How a tenure's work ended, as its holder reported it."""

    kind: OutcomeKind
    error: str
    exit_status: int
    """A command's exit status, or zero if there is none."""
    signal: str
    """The signal that ended a command, such as "SIGKILL", if any."""


@dataclass(frozen=True)
class Ban:
    """Keeps one holder label from acquiring a lease."""

    holder: str
    reason: str
    until: datetime


@dataclass(frozen=True)
class LeaseState:
    """One name at one moment."""

    name: str
    tenure: Tenure | None
    """The current tenure, or None while nobody holds the lease."""
    previous: Tenure | None
    """The tenure that ended last. Set only while nobody holds the lease."""
    end_reason: EndReason | None
    """Why `previous` ended."""
    waiters: tuple[str, ...]
    """The holder labels in the queue, first in line first."""
    disabled: bool
    disabled_reason: str = ""
    bans: tuple[Ban, ...] = ()
    """The bans in force. A watch leaves them out."""
    outcome: Outcome | None = None
    """How the work of `previous` ended. None if its holder has not said, as after a crash."""
    seats: int = 0
    """The number of seats in force, or zero for a plain lease. A name with seats has no tenure of its own."""
    seat_states: tuple["LeaseState", ...] = ()
    """Its seats that are in use. A watch leaves them out, and gives each seat under its own name."""


@dataclass(frozen=True)
class Event:
    """One step of a watch."""

    type: EventType
    state: LeaseState | None
    """The whole state after the event. None for heartbeats and a snapshot's two marks."""
    cursor: str
    """Resumes a later watch after this event. Empty inside a snapshot."""


def decode_state(state: lease_pb2.LeaseState) -> LeaseState:
    return LeaseState(
        name=state.name,
        tenure=_decode_tenure(state.lease) if state.HasField("lease") else None,
        previous=_decode_tenure(state.previous.lease) if state.HasField("previous") else None,
        end_reason=next((known for known in EndReason if known.value == state.previous.end_reason), None),
        waiters=tuple(waiter.holder for waiter in state.waiters),
        disabled=state.disabled,
        disabled_reason=state.disabled_reason,
        bans=tuple(Ban(ban.holder, ban.reason, ban.until.ToDatetime(timezone.utc)) for ban in state.bans),
        outcome=_decode_outcome(state.previous.outcome),
        seats=state.seats,
        seat_states=tuple(map(decode_state, state.seat_states)),
    )


def decode_event(response: lease_service_pb2.WatchResponse) -> Event | None:
    """Returns None for a type of event that is newer than this client."""
    try:
        event_type = EventType(response.type)
    except ValueError:
        return None
    state = decode_state(response.state) if response.HasField("state") else None
    return Event(event_type, state, response.cursor)


def _decode_outcome(outcome: job_pb2.Outcome) -> Outcome | None:
    kind = next((known for known in OutcomeKind if known.value == outcome.kind), None)
    return None if kind is None else Outcome(kind, outcome.error, outcome.exit_status, outcome.signal)


def _decode_tenure(lease: lease_pb2.Lease) -> Tenure:
    acquired_at = lease.acquired_at.ToDatetime(timezone.utc)
    return Tenure(lease.holder, lease.generation, lease.value, lease.job_key, acquired_at)
