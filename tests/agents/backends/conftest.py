import socket

import pytest
from support.calls import set_environment
from support.mock_api import MockApi


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A cloud client with no token would ask a metadata address for one. No test may get that far."""
    strays = []

    def guard(real, host_of):
        def guarded(*args, **options):
            if (host := host_of(*args)) not in ("127.0.0.1", b"127.0.0.1"):
                strays.append(host)
                raise OSError(f"a test tried to reach {host}")
            return real(*args, **options)

        return guarded

    monkeypatch.setattr(socket, "getaddrinfo", guard(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guard(socket.socket.connect, lambda _, to: to[0]))
    set_environment(monkeypatch, {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"})
    yield
    assert not strays


@pytest.fixture
def api(monkeypatch):
    with MockApi("done") as api:
        set_environment(monkeypatch, api.env)
        yield api
