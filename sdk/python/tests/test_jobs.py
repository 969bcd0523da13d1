from datetime import timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from service import Service, refuse

import leased
from leased._period import NAMED_LENGTHS, Period
from leased.v1 import job_pb2

PERIODS = Path(__file__).parents[2] / "conformance" / "periods.txt"


@pytest.mark.parametrize("line", PERIODS.read_text().splitlines()[1:])
def test_periods_are_those_of_every_client(line: str) -> None:
    length, zone, now, *expected = line.split()
    moment = Timestamp()
    moment.FromJsonString(now)
    period = Period(NAMED_LENGTHS.get(length) or int(length), ZoneInfo(zone))
    key, slot = period.current(moment.ToMilliseconds())
    assert [key, slot.time.ToJsonString(), slot.next_time.ToJsonString()] == expected


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("once_per", {"once_per": "daily"}),
        ("once_per", {"once_per": 0}),
        ("once_per", {"once_per": 0.0015}),
        ("once_per", {"once_per": timedelta(minutes=7)}),
        ("once_per", {"once_per": timedelta(days=7)}),
        ("once_per", {"once_per": "day", "job_key": "mine"}),
        ("zone", {"zone": "UTC"}),
        *[("zone", {"once_per": "day", "zone": zone}) for zone in ("", "Europe", "Berlin", "localtime", 2)],
        ("wait", {"wait": -1}),
    ],
)
def test_bad_options_are_named(client: leased.Client, service: Service, field: str, options: Any) -> None:
    with pytest.raises(leased.InvalidFieldError) as raised:
        client.lead("a", print, **options)
    assert raised.value.field == field
    assert service.requests("Acquire") == []


def test_the_period_is_kept_through_a_loss(client: leased.Client, service: Service) -> None:
    service.script["Release"] = [refuse("LEASE_LOST")]
    key = client.lead("a", lambda lease: lease.job_key, once_per=0.01, zone=ZoneInfo("Asia/Tokyo"))
    first, second = service.requests("Acquire")
    assert first.job_key == second.job_key == key
    assert second.slot.schedule == "once per 10ms Asia/Tokyo"


@pytest.mark.parametrize("reason", ["SLOT_AHEAD", "SLOT_BACKOFF", "SLOT_EXHAUSTED"])
def test_a_refused_slot_ends_lead(client: leased.Client, service: Service, reason: str) -> None:
    service.script["Acquire"] = [refuse(reason)]
    with pytest.raises(leased.SlotRefusedError):
        client.lead("a", print, once_per=1)


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (ValueError("\ud800" + "é" * 5000), job_pb2.OUTCOME_KIND_FAILED, "ValueError: ?" + "é" * 505),
        (KeyboardInterrupt(), job_pb2.OUTCOME_KIND_STOPPED, "KeyboardInterrupt"),
    ],
    ids=["broken text", "Ctrl-C"],
)
def test_a_with_block_reports_its_error(
    client: leased.Client, service: Service, error: BaseException, kind: int, text: str
) -> None:
    with pytest.raises(type(error)), client.acquire("a"):
        raise error
    (release,) = service.requests("Release")
    assert (release.outcome.kind, release.outcome.error) == (kind, text)
