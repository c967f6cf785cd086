"""The demo's workload: `GET /?ms=N` takes N milliseconds. It reports its load as Knative's queue-proxy does."""

import asyncio
import os
import time

from aiohttp import web

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.http.proxy import PROXY_HEADER
from tidebook.infra.knative import stats


class Meter:
    """Counts requests, and the time that they are in flight."""

    def __init__(self) -> None:
        self._since = self._changed_at = time.monotonic()
        self._in_flight = 0
        self._arrivals = 0
        self._busy_s = 0.0

    def arrive(self) -> None:
        self._advance()
        self._in_flight += 1
        self._arrivals += 1

    def leave(self) -> None:
        self._advance()
        self._in_flight -= 1

    def take_averages(self) -> tuple[float, float]:
        """The concurrency and the requests a second since the last call."""
        self._advance()
        elapsed_s = self._changed_at - self._since
        averages = self._busy_s / elapsed_s, self._arrivals / elapsed_s
        self._since = self._changed_at
        self._arrivals = 0
        self._busy_s = 0.0
        return averages

    def _advance(self) -> None:
        now = time.monotonic()
        self._busy_s += self._in_flight * (now - self._changed_at)
        self._changed_at = now


class DemoServer:
    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._all = Meter()
        # The requests that came through the gateway.
        self._proxied = Meter()
        self._stat = Stat(os.environ.get("POD_NAME", "pod"))

    async def work(self, request: web.Request) -> web.Response:
        meters = [self._all, self._proxied] if PROXY_HEADER in request.headers else [self._all]
        for meter in meters:
            meter.arrive()
        try:
            await asyncio.sleep(float(request.query.get("ms", 0)) / 1000)
        finally:
            for meter in meters:
                meter.leave()
        return web.Response(text=f"Hello from {self._stat.pod}\n")

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=stats.encode_stat(self._stat), content_type=stats.CONTENT_TYPE)

    async def refresh_each_second(self) -> None:
        while True:
            await asyncio.sleep(1)
            concurrency, rps = self._all.take_averages()
            proxied_concurrency, proxied_rps = self._proxied.take_averages()
            uptime_s = time.monotonic() - self._started_at
            self._stat = Stat(self._stat.pod, concurrency, proxied_concurrency, rps, proxied_rps, uptime_s)


def main() -> None:
    server = DemoServer()
    app = web.Application()
    loop = asyncio.new_event_loop()
    app.add_routes([web.get("/", server.work), web.get("/metrics", server.metrics)])
    refreshing = loop.create_task(server.refresh_each_second())
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=None, loop=loop)
    refreshing.cancel()


if __name__ == "__main__":
    main()
