"""Passes the activators' frames on to Knative's own autoscaler, where that still scales other revisions."""

import asyncio
import sys
from collections import deque

import aiohttp

from tidebook.consumers.role import log, together, wait
from tidebook.infra.knative.stats import MAX_BATCH_BYTES

# An activator repeats itself each second, so frames older than these are of no use.
MAX_BYTES_TO_PASS_ON = 4 * MAX_BATCH_BYTES
RECONNECT_S = 0.5


class StatsForwarder:
    def __init__(self, url: str, handshake_s: float) -> None:
        self._url = url
        self._handshake_s = handshake_s
        self._frames: deque[bytes] = deque()
        self._frames_bytes = 0
        self._has_frames = asyncio.Event()

    def add(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._frames_bytes += sys.getsizeof(frame)
        while self._frames_bytes > MAX_BYTES_TO_PASS_ON:
            self._pop_oldest()
        self._has_frames.set()

    def _pop_oldest(self) -> bytes:
        frame = self._frames.popleft()
        self._frames_bytes -= sys.getsizeof(frame)
        return frame

    async def run(self) -> None:
        """Every frame goes on as it came: Knative's server drops the revisions that it does not know."""
        warned = False
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._handshake_s)) as session:
            while True:
                try:
                    async with session.ws_connect(self._url, heartbeat=5) as ws:
                        warned = False
                        await together(self._send_frames(ws), _until_closed(ws))
                except (aiohttp.ClientError, OSError) as error:
                    if not warned:
                        log.warning(
                            "Cannot pass stats on to Knative's autoscaler; retrying",
                            url=self._url,
                            cause=repr(error),
                        )
                    warned = True
                await asyncio.sleep(RECONNECT_S)

    async def _send_frames(self, ws: aiohttp.ClientWebSocketResponse) -> None:
        # Frames carry no time, so a backlog would all be added to one second. The latest is enough to wake with.
        while len(self._frames) > 1:
            self._pop_oldest()
        while True:
            self._has_frames.clear()
            while self._frames:
                await ws.send_bytes(self._pop_oldest())
            await wait(self._has_frames, 10)


async def _until_closed(ws: aiohttp.ClientWebSocketResponse) -> None:
    async for _ in ws:
        pass
    raise ConnectionResetError("it closed the connection")
