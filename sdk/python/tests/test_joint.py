import grpc
import pytest
from service import Service, hang, refuse

import leased


def releases(service: Service) -> list[tuple[str, bool]]:
    return [(request.name, request.complete_job) for request in service.requests("Release")]


def test_the_job_is_completed_before_another_lease_is_released(
    service: Service, client: leased.Client
) -> None:
    client.lead("b", lambda _: None, also=["a"], job_key="today")
    assert releases(service) == [("b", True), ("a", False)]


def test_no_job_is_completed_after_a_loss(service: Service, client: leased.Client) -> None:
    service.renew_after = 30
    lease = client.acquire("a", also=["b"], job_key="today")
    service.script["Renew"] = [refuse("LEASE_LOST")]
    with pytest.raises(leased.LeaseLostError):
        lease.release(complete_job=True)
    assert sorted(releases(service)) == [("a", False), ("b", False)]


def test_a_refused_release_does_not_keep_the_other_leases(service: Service, client: leased.Client) -> None:
    service.script["Release"] = [refuse("NOT_ALLOWED")]
    with pytest.raises(leased.NotAllowedError):
        client.acquire("a", also=["b", "c"]).release()
    assert len(releases(service)) == 3


def test_the_deadline_is_the_earliest(service: Service, client: leased.Client) -> None:
    def shorten(_: grpc.ServicerContext) -> None:
        service.valid_for = 2

    service.renew_after = 30
    service.script["Acquire"] = [lambda _: None, shorten]
    lease = client.acquire("a", also=["b"])
    with pytest.raises(leased.LeaseLostError, match="'b' generation 2 was not renewed"):
        lease.sleep(leased.FOREVER)


def test_a_waiter_makes_way_with_the_leases_that_it_has(service: Service, client: leased.Client) -> None:
    def wait_through_a_handover(context: grpc.ServicerContext) -> None:
        service.handover_of = ("a", 1)
        hang(context)

    service.script["Acquire"] = [lambda _: None, wait_through_a_handover]
    with client.acquire("a", also=["b"], wait=leased.FOREVER) as lease:
        assert lease.generation > 1
        assert not lease.asked_to_stop
        assert ("a", False) in releases(service)
