"""The stats server: Knative's activators report their load to it, over a WebSocket.

An activator is unhealthy while that socket is down, so this needs neither the log nor the bus.
"""

import asyncio
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

from tidebook.consumers.fallback_activator import FallbackActivator
from tidebook.consumers.listener import Listener
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, log, together
from tidebook.consumers.stats_forwarder import StatsForwarder
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.observations import MAX_LOAD, MAX_SKEW_S, SCRAPER, Sample, printable, rounded
from tidebook.domain.report_times import ReportTimes
from tidebook.infra.knative.stats import MAX_BATCH_BYTES, TooLarge, decode_batch
from tidebook.infra.platform.base import Platform

# A request counts as waiting for this long after an activator last reported it.
WAITING_S = 3
# How long Knative's own autoscaler has to accept a connection.
HANDSHAKE_S = 3
TICK_S = 0.25
# If this process has stood still for longer, the frames that it reads next are a backlog.
STALL_S = 2


class StatsServer:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        listener: socket.socket,
        pass_to: str | None,
        admits: Callable[[str], bool],
    ) -> None:
        """`pass_to` is the ws:// address of Knative's own autoscaler, where that still scales other revisions.

        An activator shows no credential, so `admits` judges a caller by its IP address.
        """
        self._admits = admits
        self._platform = platform
        self._reporter = reporter
        self._clock = clock
        self._listener = Listener(listener, self._handle)
        self._forwarder = StatsForwarder(pass_to, HANDSHAKE_S) if pass_to else None
        self._fallback = FallbackActivator(platform, clock, source)
        self._sockets: set[web.WebSocketResponse] = set()
        # When each revision with no ready pod last had a request reported.
        self._waiting_at: dict[str, float] = {}
        self._times = ReportTimes()
        self._ticked_at = monotonic()
        # True for one tick after a stall, in which its backlog is read.
        self._catching_up = False
        # The last stat of that backlog so far, by revision and source.
        self._backlog: dict[tuple[str, str], Stat] = {}
        self._refused_at = -math.inf

    async def run(self, beat: Beat) -> None:
        try:
            async with self._listener.serving():
                try:
                    jobs = [self._keep_time(beat)]
                    if self._forwarder:
                        jobs.append(self._forwarder.run())
                    await together(*jobs)
                finally:
                    await self._close_sockets()
        finally:
            await self._fallback.aclose()

    async def _close_sockets(self) -> None:
        closing = [ws.close(code=WSCloseCode.SERVICE_RESTART) for ws in self._sockets]
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await asyncio.gather(*closing)

    async def _keep_time(self, beat: Beat) -> None:
        self._ticked_at = monotonic()
        while True:
            beat()
            await asyncio.sleep(TICK_S)
            if self._catching_up:
                for (name, source), stat in self._backlog.items():
                    self._count(name, source, stat)
                self._backlog.clear()
            self._catching_up = self._has_stalled()
            self._ticked_at = now = monotonic()
            self._waiting_at = {name: at for name, at in self._waiting_at.items() if now - at < WAITING_S}

    def _has_stalled(self) -> bool:
        return monotonic() - self._ticked_at > STALL_S

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("User-Agent", "").startswith("kube-probe/") or "K-Kubelet-Probe" in request.headers:
            return web.Response()
        if not (request.remote and self._admits(request.remote)):
            cause = f"{request.remote} is not a pod of Knative's activator. Behind a mesh, name it with --stats-from."
            self._refuse(cause)
            return web.Response(status=403, text=cause)
        # Activators do not compress, and a small frame must not unfold into a large one.
        ws = web.WebSocketResponse(max_msg_size=MAX_BATCH_BYTES, heartbeat=30, compress=False)
        await ws.prepare(request)
        self._sockets.add(ws)
        try:
            async for frame in ws:
                if frame.type == WSMsgType.BINARY:
                    self._take(frame.data, default_source=f"activator@{request.remote}")
                elif frame.type == WSMsgType.ERROR and isinstance(frame.data, aiohttp.WebSocketError):
                    self._refuse(frame.data)
                # Frames that are already buffered would otherwise be read without a pause for any other role.
                await asyncio.sleep(0)
        except TooLarge as error:
            self._refuse(error)
            await ws.close(code=WSCloseCode.MESSAGE_TOO_BIG)
        finally:
            self._sockets.remove(ws)
        return ws

    def _refuse(self, cause: object) -> None:
        # The sender will connect again and do the same each second, so this is logged once a minute.
        if monotonic() - self._refused_at > 60:
            self._refused_at = monotonic()
            log.warning("Refused a sender on the stats socket, and closed its connection", cause=str(cause))

    def _take(self, frame: bytes, default_source: str) -> None:
        try:
            entries = decode_batch(frame)
        except TooLarge:
            raise
        except ValueError:
            return
        if self._forwarder:
            self._forwarder.add(frame)
        is_backlog = self._catching_up or self._has_stalled()
        for namespace, revision, stat in entries:
            name = f"{namespace}/{revision}"
            if name not in self._platform.inventory.workloads or not stat or not _is_plausible(stat):
                continue
            # A source's sample replaces its last, so none may pass for the scraper or for another activator.
            source = default_source if stat.pod in ("", SCRAPER) else printable(stat.pod, 253)
            if is_backlog:
                # Frames carry no time. Of those that have waited, only the last can stand for the present.
                self._backlog[name, source] = stat
            else:
                self._count(name, source, stat)

    def _count(self, name: str, source: str, stat: Stat) -> None:
        now = self._clock()
        at = self._times.next(now)
        if stat.timestamp > 0:
            # Activators set no timestamp. If another sender does, the fraction still tells its frames apart.
            at = stat.timestamp + at % 1
        workload = self._platform.inventory.workloads.get(name)
        if workload is None or at > now + MAX_SKEW_S:
            return
        stranded = bool(stat.concurrency) and not workload.ready and now - at < WAITING_S
        if workload.scaled:
            sample = _sample(name, source, at, stat)
            self._reporter.report(sample, urgent=stranded or workload.is_outgrown_by(sample))
        if stranded:
            self._waiting_at[name] = monotonic()
            self._fallback.watch(name, partial(self._is_waiting, name))

    def _is_waiting(self, name: str) -> bool:
        return name in self._waiting_at


def _is_plausible(stat: Stat) -> bool:
    return all(0 <= (load or 0) <= MAX_LOAD for load in stat.loads)


def _sample(name: str, source: str, at: float, stat: Stat) -> Sample:
    """A stat does not tell a waiting request from a running one, so it gives neither a queue nor cold starts."""
    concurrency, proxied_concurrency, rps, proxied_rps = (rounded(load or 0) for load in stat.loads)
    return Sample(
        workload=name,
        at=at,
        source=source,
        gateway=True,
        concurrency=concurrency,
        # The proxied part is subtracted, so any more than the whole would cancel the load of another source.
        proxied_concurrency=min(proxied_concurrency, concurrency) or None,
        rps=rps,
        proxied_rps=min(proxied_rps, rps) or None,
    )
