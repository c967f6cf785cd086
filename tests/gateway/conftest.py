import asyncio

import pytest
import uvloop

from tests.support.gateway import Rig
from tests.support.haproxy import HAProxyRig, Sidecar
from tidebook.consumers.gateway import meter, router


def pytest_asyncio_loop_factories(config, item):
    """The service runs on uvloop, whose transports differ from asyncio's in how they close."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def quick_reports(monkeypatch):
    monkeypatch.setattr(router, "REPORT_S", 0.05)
    monkeypatch.setattr(meter, "REFUSALS_S", 0.05)

    # pytest-timeout raises from a signal handler, which uvloop logs and passes over.
    def cancel_all():
        for task in asyncio.all_tasks():
            task.cancel()

    timer = asyncio.get_running_loop().call_later(30, cancel_all)
    yield
    timer.cancel()


@pytest.fixture
def sidecar(_servers):
    """One HAProxy serves all tests of a process. Each test's gateway adopts it."""
    sidecar = _servers.get("haproxy") or _servers.setdefault("haproxy", Sidecar())
    start = sidecar.log.stat().st_size
    yield sidecar
    said = sidecar.log.read_bytes()[start:].decode(errors="replace")
    print(said)
    assert "Lua" not in said


@pytest.fixture
def haproxy(sidecar, stack, serve, quick_reports):
    return HAProxyRig(stack, serve, sidecar)


@pytest.fixture(params=["builtin", pytest.param("haproxy", marks=pytest.mark.slow)])
def rig(request, stack, serve, quick_reports):
    """A gateway with either proxy."""
    if request.param == "builtin":
        return Rig(stack, serve)
    return HAProxyRig(stack, serve, request.getfixturevalue("sidecar"))
