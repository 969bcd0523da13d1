import threading
from collections.abc import Iterator

import pytest
from service import Service, eventually

import leased


@pytest.fixture
def service() -> Iterator[Service]:
    started = Service()
    yield started
    started.server.stop(None).wait()
    eventually(lambda: not any(thread.name.startswith("leased") for thread in threading.enumerate()))


@pytest.fixture
def client(service: Service) -> Iterator[leased.Client]:
    with leased.Client(service.endpoint) as connected:
        yield connected
