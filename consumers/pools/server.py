"""Fission's executor API. Tidebook's own processes reach a pool's leader through it too."""

import socket
from contextlib import suppress
from random import Random

import aiohttp
from aiohttp import web

from tidebook.consumers.listener import Listener
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.infra.fission import executor_api as api
from tidebook.infra.fission.signing import Signer
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry

# etcd holds no object above 1.5 MiB.
MAX_BODY_BYTES = 4 * 2**20
DRAIN_S = 20


class PoolServer:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        address: str,
        signer: Signer,
        listener: socket.socket,
    ) -> None:
        """Other processes reach the listener at `address`."""
        self.leader = PoolLeader(platform, reporter, clock, Random(), address, self._post)
        self._signer = signer
        self._clock = clock
        self._listener = Listener(listener, self._handle)
        self._session: aiohttp.ClientSession | None = None

    async def run(self, beat: Beat) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        timeout = aiohttp.ClientTimeout(sock_connect=1)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as self._session,
            self._listener.serving(),
        ):
            await self.leader.run(beat)

    async def drain(self) -> None:
        await self._listener.drain(DRAIN_S)

    async def _post(self, leader: str, path: str, body: bytes) -> tuple[int, str] | None:
        url = f"http://{leader}{path}"
        headers = self._signer.headers(path, body, self._clock())
        with suppress(aiohttp.ClientError, OSError):
            if self._session:
                async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as answer:
                    return answer.status, await answer.text(errors="replace")
        return None

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        status, text = await self._answer(request)
        if status != 200:
            telemetry.EXECUTOR_API_ERRORS.labels(status).inc()
        return web.Response(status=status, text=text)

    async def _answer(self, request: web.BaseRequest) -> tuple[int, str]:
        if request.path in ("/healthz", "/readyz"):
            return 200, ""
        body = await _read_body(request)
        if body is None:
            return 413, f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB.\n"
        if cause := self._signer.fault(request.method, request.raw_path, body, request.headers, self._clock()):
            return 401, cause + "\n"
        if request.path == "/v2/debugInfo":
            return 200, ""
        if request.path not in api.ROUTES:
            return 404, f"There is no route {request.path!a}.\n"
        if request.method != "POST":
            return 405, f"{request.path} takes POST.\n"
        return await self.leader.answer(request.path, request.query, body)


async def _read_body(request: web.BaseRequest) -> bytes | None:
    """None if it is too large."""
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    while chunk := await request.content.readany():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)
