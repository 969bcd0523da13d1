"""Makes a job key and a slot from the clock. The clients' README specifies both, for every language."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

from leased.v1 import job_pb2

# Times and lengths here are in milliseconds.
_HOUR = 3_600_000
DAY = 24 * _HOUR
_WEEK = 7 * DAY
_MONTH = 31 * DAY
NAMED_LENGTHS = {"hour": _HOUR, "day": DAY, "week": _WEEK, "month": _MONTH}
_UNITS = {"h": _HOUR, "m": 60_000, "s": 1000, "ms": 1}

# How early a timer may fire and still be taken for the next period's.
_LONGEST_LEAD = 30_000
# More than any zone moves its clocks by for the summer.
_LONGEST_SHIFT = 3 * _HOUR
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Period:
    """Divides the calendar of one zone. Its length is nominal: months differ, and clocks change."""

    length: int
    zone: tzinfo

    def current(self, now: int) -> tuple[str, job_pb2.Slot]:
        """Just before a period's end this is the next one, whose start the caller must wait for."""
        moment = now + min(_LONGEST_LEAD, self.length // 10)
        slot = job_pb2.Slot(schedule=f"once per {self._name()} {self.zone}")
        slot.time.FromMilliseconds(moment + 1 - self._until_key_changes(moment, -1))
        slot.next_time.FromMilliseconds(moment + self._until_key_changes(moment, 1))
        return self._key(moment), slot

    def _name(self) -> str:
        for name, length in NAMED_LENGTHS.items():
            if length == self.length:
                return name
        return next(
            f"{self.length // size}{unit}" for unit, size in _UNITS.items() if self.length % size == 0
        )

    def _key(self, moment: int) -> str:
        local = (_EPOCH + timedelta(milliseconds=moment)).astimezone(self.zone)
        if self.length == _MONTH:
            return f"{local:%Y-%m}"
        if self.length == _WEEK:
            return f"{local:%G-W%V}"
        if self.length == DAY:
            return f"{local:%Y-%m-%d}"
        offset = local.isoformat()[-6:].replace("+00:00", "Z")
        if self.length == _HOUR:
            return f"{local:%Y-%m-%dT%H}{offset}"
        wall_clock = local.replace(tzinfo=timezone.utc)
        start = wall_clock - (wall_clock - _EPOCH) % timedelta(milliseconds=self.length)
        key = f"{start:%Y-%m-%dT%H:%M:%S.%f}".rstrip("0").removesuffix(".")
        return key if self.length > _HOUR else key + offset

    def _until_key_changes(self, moment: int, direction: int) -> int:
        """Bisection needs no rule for the days when clocks change."""
        key = self._key(moment)

        def differs(distance: int) -> bool:
            return self._key(moment + direction * distance) != key

        return bisect_left(range(self.length + _LONGEST_SHIFT), True, key=differs)
