"""Vets arguments by the API's limits, so that a mistake fails at once even with the service down."""

import math
import os
import socket
import time
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from leased._errors import InvalidFieldError
from leased._period import DAY, NAMED_LENGTHS, Period
from leased.v1 import job_pb2

Seconds = float | timedelta

FOREVER = math.inf
"""As `wait`: stay in the queue until the lease is granted."""

DEFAULT_TTL = 30.0
DEFAULT_RETRY_FOR = 30.0
"""Outlasts a frozen MongoDB primary, which stops writes for about 21 s."""
MAX_RETRY_FOR = 300
"""Half the time for which the service remembers a request id."""

_MAX_LABEL_BYTES = 256
_MAX_VALUE_BYTES = 4096
_MAX_SEATS = 1000
_MAX_OTHER_NAMES = 15


@dataclass(frozen=True)
class Terms:
    """What a caller asks of a tenure."""

    name: str
    holder: str
    ttl: float
    guard: float | None
    value: str
    lock_delay: float
    job_key: str
    slot: job_pb2.Slot | None
    seats: int
    also: tuple[str, ...]


def check_terms(
    name: str,
    holder: str | None,
    ttl: Seconds,
    guard: Seconds | None,
    value: str,
    lock_delay: Seconds,
    job_key: str,
    once_per: str | Seconds | None,
    zone: str | ZoneInfo | None,
    seats: int,
    also: Collection[str],
) -> Terms:
    """Also chooses the period, which then holds for the whole call."""
    slot = None
    if once_per is not None:
        if job_key:
            raise invalid("once_per", "makes the job key, so it cannot be combined with job_key")
        job_key, slot = Period(_check_length(once_per), _check_zone(zone)).current(time.time_ns() // 10**6)
    elif zone is not None:
        raise invalid("zone", "needs once_per")
    ttl = check_seconds("ttl", ttl, 0.5, 24 * 3600)
    others = _check_also(also, check_name(name))
    return Terms(
        name=name,
        holder=check_label("holder", f"{socket.gethostname()}:{os.getpid()}" if holder is None else holder),
        ttl=ttl,
        guard=None if guard is None else check_seconds("guard", guard, 0.001, ttl / 2),
        value=check_value(value),
        lock_delay=check_seconds("lock_delay", lock_delay, 0, 60),
        job_key=check_label("job_key", job_key),
        slot=slot,
        seats=_check_seats(seats, name, job_key, others),
        also=others,
    )


def _check_seats(seats: int, name: str, job_key: str, also: tuple[str, ...]) -> int:
    if isinstance(seats, bool) or not isinstance(seats, int) or not 1 <= seats <= _MAX_SEATS:
        raise invalid("seats", f"must be a whole number from 1 to {_MAX_SEATS}, not {seats!r}")
    if seats == 1:
        return seats
    if job_key:
        raise invalid("seats", "cannot be combined with job_key or once_per: a job has one holder")
    if also:
        raise invalid("seats", "cannot be combined with also")
    check_text("name", name, _MAX_LABEL_BYTES - len(f"#seat-{_MAX_SEATS}"))
    return seats


def _check_also(also: Collection[str], name: str) -> tuple[str, ...]:
    # A str is a collection too, of one lease for each letter.
    if isinstance(also, str) or not isinstance(also, Collection):
        raise invalid("also", f"must be a list of names, not a {type(also).__name__}")
    if len(also) > _MAX_OTHER_NAMES:
        raise invalid("also", f"must have at most {_MAX_OTHER_NAMES} names, not {len(also)}")
    seen = {name}
    for other in also:
        if not check_label("also", other):
            raise invalid("also", "must not have an empty name")
        if other in seen:
            raise invalid("also", f"must not repeat a name, but repeats {other!r}")
        seen.add(other)
    return tuple(also)


def _check_length(once_per: str | Seconds) -> int:
    """Returns milliseconds."""
    if isinstance(once_per, str):
        if once_per not in NAMED_LENGTHS:
            rule = f'must be "hour", "day", "week", "month", seconds or a timedelta, not {once_per!r}'
            raise invalid("once_per", rule)
        return NAMED_LENGTHS[once_per]
    seconds = check_seconds("once_per", once_per, 0.001, DAY // 1000)
    length = round(seconds * 1000)
    if length / 1000 != seconds or DAY % length:
        raise invalid("once_per", f"must divide a day into parts of whole milliseconds, unlike {seconds} s")
    return length


def _check_zone(zone: str | ZoneInfo | None) -> tzinfo:
    if zone is None:
        return timezone.utc
    name = check_text("zone", zone.key if isinstance(zone, ZoneInfo) else zone)
    if name == "localtime":
        raise invalid("zone", "must be the same on every host, which localtime is not")
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        rule = f"must be an IANA name, such as Europe/Berlin, but this host's tzdata has no {name!r}"
        raise invalid("zone", rule) from None


def invalid(field: str, rule: str) -> InvalidFieldError:
    return InvalidFieldError(f"{field} {rule}", {"field": field, "rule": rule})


def check_name(name: str) -> str:
    if not check_label("name", name):
        raise invalid("name", "is required")
    return name


def check_label(field: str, text: str) -> str:
    for character in check_text(field, text, _MAX_LABEL_BYTES):
        if unicodedata.category(character) == "Cc":
            raise invalid(field, f"must have no control characters, but has U+{ord(character):04X}")
    return text


def check_value(value: str) -> str:
    return check_text("value", value, _MAX_VALUE_BYTES)


def check_text(field: str, text: object, limit: float = math.inf) -> str:
    if not isinstance(text, str):
        raise invalid(field, f"must be a str, not {type(text).__name__}")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise invalid(field, "must be valid Unicode, but has a lone surrogate") from None
    if size > limit:
        raise invalid(field, f"must be at most {limit} bytes, not {size}")
    return text


def check_flag(field: str, flag: object) -> bool:
    """Refuses what would only be true by accident, such as "false"."""
    if flag not in (True, False, None):
        raise invalid(field, f"must be True or False, not a {type(flag).__name__}")
    return bool(flag)


def check_int64(field: str, number: object, least: int) -> int:
    if isinstance(number, bool) or not isinstance(number, int) or not least <= number < 2**63:
        raise invalid(field, f"must be a 64-bit integer of at least {least}, not {number!r}")
    return number


def check_seconds(field: str, duration: object, least: float, most: float = math.inf) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise invalid(field, f"must be seconds or a timedelta, not {type(duration).__name__}")
    if not least <= duration <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise invalid(field, f"must be {bounds} seconds, not {duration}")
    return duration
