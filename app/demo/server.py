"""The demo's workload: `GET /?ms=N` takes N milliseconds. It tells its load as Knative's queue-proxy does."""

import asyncio
import os
import time

from aiohttp import web

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.http.proxy import PROXY_HEADER
from tidebook.infra.knative import stats


class DemoServer:
    def __init__(self) -> None:
        self._started = self._changed = time.monotonic()
        # All requests, and those that came through the gateway.
        self._running, self._busy_s, self._arrived = [0, 0], [0.0, 0.0], [0, 0]
        self._stat = Stat(os.environ.get("POD_NAME", "pod"))

    def _count(self, change: int, proxied: bool) -> None:
        now = time.monotonic()
        for index, counts in enumerate((True, proxied)):
            self._busy_s[index] += self._running[index] * (now - self._changed)
            self._running[index] += change * counts
            self._arrived[index] += change > 0 and counts
        self._changed = now

    async def work(self, request: web.Request) -> web.Response:
        proxied = PROXY_HEADER in request.headers
        self._count(1, proxied)
        try:
            await asyncio.sleep(float(request.query.get("ms", 0)) / 1000)
        finally:
            self._count(-1, proxied)
        return web.Response(text=f"Hello from {self._stat.pod}\n")

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=stats.encode_stat(self._stat), content_type=stats.CONTENT_TYPE)

    async def refresh_each_second(self) -> None:
        while True:
            since = time.monotonic()
            await asyncio.sleep(1)
            self._count(0, False)
            busy, proxied_busy, rps, proxied_rps = (
                n / (self._changed - since) for n in (*self._busy_s, *self._arrived)
            )
            self._stat = Stat(self._stat.pod, busy, proxied_busy, rps, proxied_rps, self._changed - self._started)
            self._busy_s, self._arrived = [0.0, 0.0], [0, 0]


def main() -> None:
    server, app, loop = DemoServer(), web.Application(), asyncio.new_event_loop()
    app.add_routes([web.get("/", server.work), web.get("/metrics", server.metrics)])
    refreshing = loop.create_task(server.refresh_each_second())
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=None, loop=loop)
    refreshing.cancel()


if __name__ == "__main__":
    main()
