import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from typing import Any

import grpc
import pytest
from service import Service, eventually, hang, refuse

import leased
from leased._grant import renewal_attempt_limit
from leased._route import _rank
from leased.v1 import lease_service_pb2 as api

INSERT = leased.Insert("bank", "payments", {})


def test_the_deadline_passes_while_a_renewal_hangs(service: Service, client: leased.Client) -> None:
    service.valid_for = 1
    with client.acquire("a") as lease:
        service.script["Renew"] = [hang] * 100
        with pytest.raises(leased.LeaseLostError, match="deadline"):
            lease.sleep(leased.FOREVER)
        with pytest.raises(leased.LeaseLostError):
            lease.write(INSERT)
        lease.release()
    assert service.requests("FencedWrite") == []


def test_the_deadline_counts_from_the_sending(service: Service, client: leased.Client) -> None:
    service.renew_after, service.valid_for = 30, 0.2
    service.script["Acquire"] = [lambda _: time.sleep(0.3)]
    with pytest.raises(leased.LeaseLostError):
        client.acquire("a")
    eventually(lambda: service.requests("Release"))


def test_a_late_grant_is_renewed_before_it_is_used(service: Service, client: leased.Client) -> None:
    service.script["Acquire"] = [lambda _: time.sleep(0.1)]
    service.script["Renew"] = [refuse("LEASE_LOST")]
    with client.acquire("a", wait=leased.FOREVER) as lease:
        assert lease.generation == 2


def test_a_slow_renewal_counts_though_another_was_sent(service: Service, client: leased.Client) -> None:
    def outlast_the_attempt(_: object) -> None:
        eventually(lambda: len(service.requests("Renew")) > 1)

    service.renew_after = 30
    service.script["Renew"] = [outlast_the_attempt, hang]
    with client.acquire("a", ttl=4) as lease:
        lease.set_value("new")
    assert len(service.requests("Renew")) == 2


def test_a_slow_renewal_counts_though_no_attempt_can_follow(service: Service, client: leased.Client) -> None:
    def outlast_the_next(_: object) -> None:
        eventually(lambda: len(service.requests("Renew")) > 1)
        time.sleep(0.2)

    service.renew_after = 30
    service.script["Renew"] = [outlast_the_next, refuse("OVERLOADED", retry_after_ms="120000")]
    with client.acquire("a", ttl=4) as lease:
        lease.set_value("new")


def test_a_renewal_attempt_gets_a_third_of_the_ttl_and_at_most_5_s() -> None:
    assert [renewal_attempt_limit(ttl) for ttl in (0.75, 12, 30)] == [0.25, 4, 5]


def test_a_renewal_counts_from_the_attempt_that_succeeded(service: Service, client: leased.Client) -> None:
    service.renew_after = 30
    service.script["Renew"] = [hang, lambda _: time.sleep(0.2)]
    with client.acquire("a", ttl=3) as lease:
        started = time.monotonic()
        lease.set_value("new")
        counted_from = lease._holding.main.deadline - service.valid_for
        assert counted_from >= started + 0.99
        assert len(service.requests("Renew")) > 2 or counted_from <= time.monotonic() - 0.2


def test_a_reply_after_the_deadline_revives_nothing(service: Service, client: leased.Client) -> None:
    service.renew_after, service.valid_for = 30, 2
    lease = client.acquire("a")
    service.valid_for = 60
    service.script["Renew"] = [lambda _: eventually(lambda: not lease.held)]
    with pytest.raises(leased.LeaseLostError):
        lease.set_value("new")
    assert not lease.held


def test_a_refused_renewal_is_tried_again(service: Service, client: leased.Client) -> None:
    with client.acquire("a", ttl=2) as lease:
        service.script["Renew"] = [refuse("UNAUTHENTICATED")]
        seen = len(service.requests("Renew"))
        eventually(lambda: len(service.requests("Renew")) > seen + 2)
        assert lease.held


def test_a_block_that_missed_its_loss_raises(service: Service, client: leased.Client) -> None:
    lease = client.acquire("a", job_key="today")
    service.script["Renew"] = [refuse("LEASE_LOST", end_reason="REVOKED")]
    with pytest.raises(leased.LeaseLostError) as raised, lease:
        eventually(lambda: not lease.held)
    assert raised.value.end_reason is leased.EndReason.REVOKED
    assert [request.complete_job for request in service.requests("Release")] == [False]


def test_lead_stands_again_if_the_job_could_not_be_completed(service: Service, client: leased.Client) -> None:
    service.script["Release"] = [refuse("LEASE_LOST")]
    assert client.lead("a", lambda lease: lease.generation, job_key="today") == 2


def test_work_that_returns_on_stop_leaves_the_job_open(service: Service, client: leased.Client) -> None:
    stop = threading.Event()
    with pytest.raises(leased.StoppedError):
        client.lead("a", lambda _: stop.set(), job_key="today", stop=stop)
    assert [request.complete_job for request in service.requests("Release")] == [False]


def test_a_block_that_ends_on_stop_leaves_the_job_open(service: Service, client: leased.Client) -> None:
    stop = threading.Event()
    with pytest.raises(leased.StoppedError), client.acquire("a", job_key="today", stop=stop):
        stop.set()
    stop.clear()
    with client.acquire("a", stop=stop):
        stop.set()
    assert [request.complete_job for request in service.requests("Release")] == [False, False]


def test_an_interrupt_releases(service: Service, client: leased.Client) -> None:
    def work(_: leased.Lease) -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.lead("a", work, job_key="today")
    assert [request.complete_job for request in service.requests("Release")] == [False]
    eventually(lambda: client.status("a") is leased.Status.IDLE)


def test_retries_of_a_write_share_a_request_id(service: Service, client: leased.Client) -> None:
    service.script["FencedWrite"] = [refuse("STORE_UNAVAILABLE"), refuse("OVERLOADED", retry_after_ms="10")]
    with client.acquire("a") as lease:
        lease.write(INSERT)
        lease.write(INSERT)
    first, second, third, other = (request.request_id for request in service.requests("FencedWrite"))
    assert first == second == third != other


@pytest.mark.parametrize("reason", ["UNAUTHENTICATED", "NOT_ALLOWED", "WRITE_REJECTED", "INVALID_FIELD"])
def test_a_denied_retry_leaves_the_outcome_unknown(
    service: Service, client: leased.Client, reason: str
) -> None:
    service.script["FencedWrite"] = [refuse("STORE_UNAVAILABLE"), refuse(reason)]
    with client.acquire("a") as lease, pytest.raises(leased.UnavailableError, match="may have applied"):
        lease.write(INSERT)


def test_a_refusal_after_a_shed_copy_is_definite(service: Service, client: leased.Client) -> None:
    service.script["FencedWrite"] = [refuse("OVERLOADED"), refuse("WRITE_REJECTED")]
    with client.acquire("a") as lease, pytest.raises(leased.WriteRejectedError):
        lease.write(INSERT)


def test_a_shed_retry_leaves_the_outcome_unknown(service: Service, client: leased.Client) -> None:
    service.script["FencedWrite"] = [
        refuse("STORE_UNAVAILABLE"),
        refuse("OVERLOADED", retry_after_ms="60000"),
    ]
    with client.acquire("a") as lease, pytest.raises(leased.UnavailableError) as raised:
        lease.write(INSERT)
    assert not isinstance(raised.value, leased.OverloadedError)


def test_an_unfamiliar_failure_leaves_the_outcome_unknown(service: Service, client: leased.Client) -> None:
    service.script["FencedWrite"] = [refuse("FROM_THE_FUTURE")]
    with client.acquire("a") as lease, pytest.raises(leased.UnavailableError):
        lease.write(INSERT)


def test_a_write_cut_short_by_closing_is_unknown(service: Service, client: leased.Client) -> None:
    lease = client.acquire("a")
    service.script["FencedWrite"] = [hang]
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lease.write, INSERT)
        eventually(lambda: service.requests("FencedWrite"))
        client.close()
        assert isinstance(writing.exception(), leased.UnavailableError)


def test_a_write_is_not_sent_again_after_the_machine_slept(
    service: Service, client: leased.Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    def sleep_for_an_hour(context: grpc.ServicerContext) -> None:
        wall = time.time
        monkeypatch.setattr(time, "time", lambda: wall() + 3600)
        refuse("STORE_UNAVAILABLE")(context)

    service.script["FencedWrite"] = [sleep_for_an_hour]
    with client.acquire("a") as lease, pytest.raises(leased.UnavailableError):
        lease.write(INSERT)
    assert len(service.requests("FencedWrite")) == 1


def test_a_refusal_after_the_receipt_may_have_expired_is_distrusted(
    service: Service, client: leased.Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    def refuse_late(context: grpc.ServicerContext) -> None:
        wall = time.time
        monkeypatch.setattr(time, "time", lambda: wall() + 600)
        refuse("DUPLICATE_KEY")(context)

    service.script["FencedWrite"] = [refuse("STORE_UNAVAILABLE"), refuse_late]
    with client.acquire("a") as lease, pytest.raises(leased.UnavailableError):
        lease.write(INSERT)
    assert len(service.requests("FencedWrite")) == 2


def test_get_shows_the_operators_reasons(service: Service, client: leased.Client) -> None:
    service.state.disabled_reason = "moving"
    service.state.bans.add(holder="host:1", reason="bad disk").until.FromSeconds(1_800_000_000)
    state = client.get("a")
    assert state.disabled_reason == "moving"
    assert state.bans == (leased.Ban("host:1", "bad disk", datetime(2027, 1, 15, 8, tzinfo=timezone.utc)),)


def test_a_denied_retry_leaves_a_completion_unknown(service: Service, client: leased.Client) -> None:
    service.script["Release"] = [refuse("STORE_UNAVAILABLE"), refuse("NOT_ALLOWED")]
    with pytest.raises(leased.UnavailableError):
        client.acquire("a", job_key="today").release(complete_job=True)


def test_a_call_gives_up_after_retry_for(service: Service) -> None:
    service.script["Get"] = [refuse("STORE_UNAVAILABLE")] * 100
    with leased.Client(service.endpoint, retry_for=0.2) as client, pytest.raises(leased.UnavailableError):
        client.get("a")


def test_close_signals_holders_and_hands_back_for_waiters(service: Service, client: leased.Client) -> None:
    lease = client.acquire("held")
    service.script["Acquire"] = [hang]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.acquire, "wanted", wait=leased.FOREVER)
        eventually(lambda: len(service.requests("Acquire")) == 2)
        client.close()
        assert isinstance(waiting.exception(), leased.ClosedError)
    assert not lease.held
    assert [request.name for request in service.requests("Release")] == ["wanted"]
    with pytest.raises(leased.ClosedError):
        client.get("held")


def test_a_forked_child_cannot_use_the_client(client: leased.Client, monkeypatch: pytest.MonkeyPatch) -> None:
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 0)
        with pytest.raises(leased.ClosedError, match="fork"):
            client.acquire("a")


def test_watch_resumes_but_not_inside_a_snapshot(service: Service, client: leased.Client) -> None:
    begin = api.WatchResponse(type=api.EVENT_TYPE_SNAPSHOT_BEGIN)
    end = api.WatchResponse(type=api.EVENT_TYPE_SNAPSHOT_END, cursor="1")
    from_the_future = api.WatchResponse(type=api.EventType.ValueType(99), cursor="2")
    service.streams = [[begin, end, from_the_future], [begin], [begin, end]]
    types = [event.type.name for event in itertools.islice(client.watch("a"), 5)]
    assert types == ["SNAPSHOT_BEGIN", "SNAPSHOT_END", "SNAPSHOT_BEGIN", "SNAPSHOT_BEGIN", "SNAPSHOT_END"]
    assert [request.cursor for request in service.requests("Watch")] == ["", "2", ""]


def test_a_release_by_another_process_is_a_loss(service: Service, client: leased.Client) -> None:
    def work(lease: leased.Lease) -> int:
        if lease.generation == 1:
            service.script["Renew"] = [refuse("LEASE_LOST", end_reason="RELEASED")]
            eventually(lambda: not lease.held)
        return lease.generation

    assert client.lead("a", work) == 2


def test_lead_stands_again_whatever_lost_work_raises(service: Service, client: leased.Client) -> None:
    def work(lease: leased.Lease) -> None:
        if lease.generation == 1:
            service.script["Renew"] = [refuse("LEASE_LOST")]
            eventually(lambda: not lease.held)
        raise LookupError(int(lease.generation))

    with pytest.raises(LookupError, match="2"):
        client.lead("a", work)


def test_an_endless_wait_that_is_cut_short_begins_again(service: Service, client: leased.Client) -> None:
    service.script["Acquire"] = [refuse("LEASE_HELD")]
    with client.acquire("a", wait=leased.FOREVER) as lease:
        assert lease.generation == 2


def test_no_work_starts_unwatched_while_the_client_closes(service: Service, client: leased.Client) -> None:
    unwatched = threading.Event()

    def work(lease: leased.Lease) -> None:
        if not service.requests("Release"):
            service.script["Renew"] = [refuse("LEASE_LOST")]
        lease.sleep(20)
        unwatched.set()

    service.script["Acquire"] = [hang]
    with ThreadPoolExecutor() as pool:
        pool.submit(client.acquire, "wanted", wait=leased.FOREVER)
        eventually(lambda: service.requests("Acquire"))
        leading = pool.submit(client.lead, "a", work)
        eventually(lambda: service.requests("Release"))
        client.get("a")
        # The slow hand-back of the other lease keeps close waiting for longer than lead pauses after a loss.
        service.script["Acquire"] = [lambda _: time.sleep(1)]
        client.close()
        assert isinstance(leading.exception(), leased.ClosedError)
    assert not unwatched.is_set()


def test_renewal_outlives_an_unexpected_error(
    service: Service, client: leased.Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fail_once(*_: object) -> None:
        monkeypatch.undo()
        raise RuntimeError("can't start new thread")

    with client.acquire("a", ttl=2):
        monkeypatch.setattr("leased._instance.Instance.call", fail_once)
        seen = len(service.requests("Renew"))
        eventually(lambda: len(service.requests("Renew")) > seen + 2)


def test_garbled_error_details_are_no_answer(service: Service, client: leased.Client) -> None:
    def garble(context: grpc.ServicerContext) -> None:
        trailers: Any = [("grpc-status-details-bin", b"\xff")]
        context.set_trailing_metadata(trailers)
        context.abort(grpc.StatusCode.UNAVAILABLE, "garbled")

    service.script["Get"] = [garble]
    client.get("a")


def test_later_calls_avoid_an_instance_that_failed(service: Service) -> None:
    other = Service()
    favourite = max(service, other, key=lambda instance: _rank("a", instance.endpoint))
    favourite.script["Get"] = [refuse("STORE_UNAVAILABLE")]
    with leased.Client([service.endpoint, other.endpoint]) as client:
        for _ in range(3):
            client.get("a")
    other.server.stop(None).wait()
    assert len(favourite.requests("Get")) == 1


def test_the_guard_sets_the_deadline(service: Service, client: leased.Client) -> None:
    service.renew_after = 30
    started = time.monotonic()
    with client.acquire("a", ttl=60, guard=20) as lease:
        assert started <= lease._holding.main.deadline - 40 <= time.monotonic()


def test_watch_backs_off_from_snapshots_that_break_off(service: Service, client: leased.Client) -> None:
    service.streams = [[api.WatchResponse(type=api.EVENT_TYPE_SNAPSHOT_BEGIN)]] * 6
    started = time.monotonic()
    list(itertools.islice(client.watch("a"), 6))
    assert time.monotonic() - started > 1.5


def test_an_instance_that_does_not_know_uris_has_no_gateway(service: Service, client: leased.Client) -> None:
    service.script["FencedURI"] = [lambda context: context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown")]
    with client.acquire("a") as lease, pytest.raises(leased.NoGatewayError, match="upgrade every instance"):
        lease.fenced_uri()


def test_a_release_goes_on_after_lead_has_ended_in_an_outage(service: Service) -> None:
    service.script["Release"] = [refuse("STORE_UNAVAILABLE")] * 3
    with leased.Client(service.endpoint, retry_for=0) as client:
        client.lead("a", lambda _: None)
        eventually(lambda: len(service.requests("Release")) == 4)
