"""The stats server: Knative's activators report their load to it, over a WebSocket.

An activator is unhealthy while that socket is down, so this needs neither the log nor the bus.
"""

import asyncio
import math
import socket
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

from tidebook.consumers.fallback_activator import FallbackActivator
from tidebook.consumers.listener import Listener
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, log, together, wait
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.observations import MAX_LOAD, SCRAPER, Sample, printable, rounded
from tidebook.infra.knative.stats import MAX_BATCH_BYTES, TooLarge, decode_batch
from tidebook.infra.platform.base import Platform

# An activator repeats itself each second, so frames older than these are of no use.
MAX_BYTES_TO_PASS_ON = 4 * MAX_BATCH_BYTES
# A request counts as waiting this long after an activator last told of it.
WAITING_S = 3
HANDSHAKE_S = 3
TICK_S = 0.25
# If this process has stood still for longer, the frames that it reads next have been waiting for it.
STALL_S = 2
# A time that is further ahead of the clock than this is wrong, or the clock was set back.
AHEAD_S = 10


class StatsServer:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        listener: socket.socket,
        pass_to: str | None,
    ) -> None:
        """`pass_to` is the ws:// address of Knative's own autoscaler, where that still scales other revisions."""
        self._platform, self._reporter, self._clock = platform, reporter, clock
        self._listener = Listener(listener, self._handle)
        self._forwarder = _Forwarder(pass_to) if pass_to else None
        self._fallback = FallbackActivator(platform, clock, source)
        self._sockets: set[web.WebSocketResponse] = set()
        self._waiting_at: dict[str, float] = {}
        self._at = 0.0
        self._ticked_at = monotonic()
        # True for one tick after a stall, in which its backlog is read.
        self._catching_up = False
        # Of that backlog: the last stat so far, by revision and source.
        self._backlog: dict[tuple[str, str], Stat] = {}
        self._refused_at = -math.inf

    async def run(self, beat: Beat) -> None:
        try:
            async with self._listener.serving():
                try:
                    await together(self._keep_time(beat), *([self._forwarder.run()] if self._forwarder else []))
                finally:
                    closing = [ws.close(code=WSCloseCode.SERVICE_RESTART) for ws in self._sockets]
                    with suppress(TimeoutError):
                        async with asyncio.timeout(1):
                            await asyncio.gather(*closing)
        finally:
            await self._fallback.aclose()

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
        # Activators do not compress, and a small frame must not unfold into a large one.
        ws = web.WebSocketResponse(max_msg_size=MAX_BATCH_BYTES, heartbeat=30, compress=False)
        await ws.prepare(request)
        self._sockets.add(ws)
        try:
            async for frame in ws:
                if frame.type == WSMsgType.BINARY:
                    self._take(frame.data, unnamed=f"activator@{request.remote}")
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

    def _refuse(self, error: Exception) -> None:
        # The sender will connect again and send the like, each second.
        if monotonic() - self._refused_at > 60:
            self._refused_at = monotonic()
            log.warning("Refused a frame on the stats socket, and closed its connection", cause=str(error))

    def _take(self, frame: bytes, unnamed: str) -> None:
        try:
            entries = decode_batch(frame)
        except TooLarge:
            raise
        except ValueError:
            return
        if self._forwarder:
            self._forwarder.add(frame)
        has_waited = self._catching_up or self._has_stalled()
        for namespace, revision, stat in entries:
            name = f"{namespace}/{revision}"
            if not (
                name in self._platform.inventory.workloads
                and stat
                and all(0 <= (x or 0) <= MAX_LOAD for x in stat.loads)
            ):
                continue
            # A source's sample replaces its last, so none may pass for the scraper or for another activator.
            source = unnamed if stat.pod in ("", SCRAPER) else printable(stat.pod, 253)
            if has_waited:
                # Frames carry no time. Of those that have waited, only the last can stand for the present.
                self._backlog[name, source] = stat
            else:
                self._count(name, source, stat)

    def _count(self, name: str, source: str, stat: Stat) -> None:
        now = self._clock()
        # A sample is known by its source and time, so no two may share a time.
        self._at = now if self._at > now + AHEAD_S else max(now, self._at + 1e-6)
        # Activators set no timestamp. If one is there, the fraction still tells its frames apart.
        at = stat.timestamp + self._at % 1 if stat.timestamp > 0 else self._at
        workload = self._platform.inventory.workloads.get(name)
        if workload is None or at > now + AHEAD_S:
            return
        stranded = bool(stat.concurrency) and not workload.ready and now - at < WAITING_S
        if workload.scaled:
            self._reporter.report(_sample(name, source, at, stat), urgent=stranded)
        if stranded:
            self._waiting_at[name] = monotonic()
            self._fallback.watch(name, partial(self._is_waiting, name))

    def _is_waiting(self, name: str) -> bool:
        return name in self._waiting_at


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


class _Forwarder:
    """Passes frames on to Knative's own autoscaler."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._frames: deque[bytes] = deque()
        self._frames_bytes = 0
        self._has_frames = asyncio.Event()

    def add(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._frames_bytes += sys.getsizeof(frame)
        while self._frames_bytes > MAX_BYTES_TO_PASS_ON:
            self._next()
        self._has_frames.set()

    def _next(self) -> bytes:
        frame = self._frames.popleft()
        self._frames_bytes -= sys.getsizeof(frame)
        return frame

    async def run(self) -> None:
        """Every frame goes on as it came: Knative's server drops the revisions that it does not know."""
        complained = False
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(HANDSHAKE_S)) as session:
            while True:
                try:
                    async with session.ws_connect(self._url, heartbeat=5) as ws:
                        complained = False
                        await together(self._send_frames(ws), _until_closed(ws))
                except (aiohttp.ClientError, OSError) as error:
                    if not complained:
                        log.warning(
                            "Cannot pass stats on to Knative's autoscaler; trying on", url=self._url, cause=repr(error)
                        )
                    complained = True
                await asyncio.sleep(0.5)

    async def _send_frames(self, ws: aiohttp.ClientWebSocketResponse) -> None:
        # Frames carry no time, so a backlog would all be added to one second. The latest is enough to wake with.
        while len(self._frames) > 1:
            self._next()
        while True:
            self._has_frames.clear()
            while self._frames:
                await ws.send_bytes(self._next())
            await wait(self._has_frames, 10)


async def _until_closed(ws: aiohttp.ClientWebSocketResponse) -> None:
    async for _ in ws:
        pass
    raise ConnectionResetError("it closed the connection")
