"""What `tidebook run` serves at its admin address: health, metrics, overrides, samples, the API and the dashboard."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from aiohttp import web
from msgspec import json
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tidebook.app.service.health import Health
from tidebook.app.web.access import Access
from tidebook.app.web.callers import Cluster
from tidebook.app.web.overrides import OverrideIntake
from tidebook.app.web.routes import Scope
from tidebook.app.web.samples import SampleIntake
from tidebook.app.web.server import Route, Server
from tidebook.consumers.decider import gauges
from tidebook.consumers.role import Clock
from tidebook.infra.bus.base import Bus
from tidebook.infra.platform.base import Platform

# Any other state of a role is the cause of its trouble, which can name a workload.
_PLAIN_STATES = "ok", "starting", "stalled"


class Admin:
    def __init__(self, health: Health, clock: Clock, db: str | None) -> None:
        self._clock = clock
        self._server = Server(
            db,
            Route("GET", "/healthz", Scope.HEALTH, partial(_health, health.alive)),
            Route("GET", "/readyz", Scope.HEALTH, partial(_health, health.ready)),
            Route("GET", "/metrics", Scope.METRICS, _metrics),
        )

    @property
    def routes(self) -> list[Route]:
        return self._server.routes

    def serving(self, listener: socket.socket) -> AbstractAsyncContextManager[None]:
        return self._server.serving(listener)

    def take_kubernetes_tokens(self, cluster: Cluster) -> None:
        self._server.guard.cluster = cluster

    def take_overrides(self, platform: Platform) -> None:
        self._server.override = OverrideIntake(platform, self._clock).take

    def take_samples(self, platform: Platform, bus: Bus) -> None:
        self._server.take_samples = SampleIntake(platform.inventory, bus, self._clock).take


async def _health(
    check: Callable[[web.Request], Awaitable[web.Response]], request: web.Request, access: Access
) -> web.Response:
    answer = await check(request)
    if access.visible.everything:
        return answer
    body = json.decode(answer.text or "")
    roles = {name: state if state in _PLAIN_STATES else "failing" for name, state in body["roles"].items()}
    return web.json_response({"ok": body["ok"], "roles": roles}, status=answer.status)


async def _metrics(_: web.Request, __: Access) -> web.Response:
    parts = [generate_latest()]
    for part in gauges.WORKLOADS.slices():
        parts.append(part)
        # A decider may share this event loop.
        await asyncio.sleep(0)
    return web.Response(body=b"".join(parts), headers={"Content-Type": CONTENT_TYPE_LATEST})
