"""Which pods are marked to go, among real servers that answer, are busy or are frozen."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web

from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.kubernetes import deletion_cost
from tidebook.infra.kubernetes.deletion_cost import DeletionCosts
from tidebook.infra.kubernetes.peers import GatewayPod
from tidebook.infra.platform.base import Postponed
from tidebook.infra.platform.workloads import Pod, Workload


@pytest.fixture
async def pair(serve, stack, monkeypatch):
    """The pod `idle` answers. The pod `silent` has a request, and answers once `free` is set."""
    monkeypatch.setattr(deletion_cost, "SETTLE_S", 0)
    pair = SimpleNamespace(free=asyncio.Event(), callers=1, answers=7, going=[], settings={}, gateway_ready=True)

    async def idle(_):
        return web.Response(status=404)

    async def silent(_):
        await pair.free.wait()
        return web.Response()

    async def gateway(_):
        series = {"in_flight": 1, "callers": pair.callers, "answers": pair.answers}
        return web.Response(text="".join(f'tidebook_gateway_{k}{{pod="n/silent"}} {v}\n' for k, v in series.items()))

    async def patch(verb, kind, namespace, name, *_, **__):
        pair.going.append(name)

    ready = tuple([Pod(f"n/{each.__name__}", await serve(each), "", 0) for each in (idle, silent)])
    pod_objects = [
        {"metadata": {"namespace": "n", "name": name}, "ready": True, "cost": None} for name in ("idle", "silent")
    ]
    ip, port = (await serve(gateway)).split(":")
    marker = DeletionCosts(SimpleNamespace(call=patch), time.time)
    stack.push_async_callback(marker.aclose)
    monkeypatch.setattr(deletion_cost, "PROBE_S", 0.1)

    async def scale_down():
        workload = Workload(name="n/cart", settings=parse(pair.settings), ready=ready)
        await marker.mark(workload, pod_objects, 1, [GatewayPod(ip, 0, int(port), pair.gateway_ready)])
        return pair.going

    pair.scale_down = scale_down
    return pair


@pytest.mark.parametrize(
    ("then", "goes"),
    [
        (lambda pair: setattr(pair, "callers", 0), "silent"),
        (lambda pair: pair.free.set(), "idle"),
        (lambda pair: setattr(pair, "answers", 8), "idle"),
    ],
    ids=["its caller gives up", "it was only busy", "it answers its callers"],
)
async def test_no_pod_goes_until_it_is_known_whether_a_silent_one_is_busy_or_broken(pair, then, goes):
    with pytest.raises(Postponed, match="n/silent does not answer"):
        await pair.scale_down()
    assert pair.going == []

    then(pair)

    assert await pair.scale_down() == [goes]


async def test_a_pod_that_is_silent_for_the_drain_timeout_goes_first(pair):
    pair.settings = {"drain-timeout": "500ms"}

    async with asyncio.timeout(20):
        while not pair.going:
            with suppress(Postponed):
                await pair.scale_down()

    assert pair.going == ["silent"]


async def test_a_pod_stays_for_its_request_from_a_gateway_that_is_stopping(pair):
    pair.gateway_ready = False
    pair.free.set()

    assert await pair.scale_down() == ["idle"]
