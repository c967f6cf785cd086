"""The collector: it puts the samples of gateways that run on their own onto the bus."""

import asyncio
import secrets
import socket
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from msgspec import DecodeError, json

from tidebook.consumers.collector.protocol import MAX_BATCH_BYTES, PATH, Batch, authorization
from tidebook.consumers.collector.silence import SilentGateways
from tidebook.consumers.listener import Listener
from tidebook.consumers.role import Beat
from tidebook.domain.errors import BadInput
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Bus
from tidebook.infra.runtime.outage import Unavailable

CHECK_S = 1


class Collector:
    def __init__(self, bus: Bus, silent: SilentGateways, secret_file: Path, listener: socket.socket) -> None:
        """Raises BadInput if the secret is unusable."""
        authorization(secret_file)
        self._bus = bus
        self._silent = silent
        self._secret_file = secret_file
        self._listener = Listener(listener, self._handle)

    async def run(self, beat: Beat) -> None:
        # After a restart, the first gateway to come back must not be taken for all of them.
        await self._silent.check()
        async with self._listener.serving():
            while True:
                beat()
                await asyncio.sleep(CHECK_S)
                await self._silent.check()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._take(request)
        except (Unavailable, BadInput) as error:
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    async def _take(self, request: web.BaseRequest) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, authorization(self._secret_file).encode()):
            return _refusal(HTTPStatus.UNAUTHORIZED, "Give it and the gateways the same --gateway-secret.")
        if (request.method, request.path) != ("POST", PATH):
            return _refusal(HTTPStatus.NOT_FOUND, f"It takes only POST {PATH}.")
        try:
            batch = json.decode(await request.clone(client_max_size=MAX_BATCH_BYTES).read(), type=Batch)
        except web.HTTPRequestEntityTooLarge:
            return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A batch may have {MAX_BATCH_BYTES:,} bytes.")
        except (DecodeError, UnicodeError, RecursionError) as error:
            return _refusal(HTTPStatus.BAD_REQUEST, f"It cannot read a batch ({error}). Is the gateway newer than it?")
        if any(sample.signal or not sample.gateway for sample in (*batch.samples, *batch.urgent)):
            return _refusal(HTTPStatus.BAD_REQUEST, "It takes only a gateway's samples of requests.")
        # The answer waits for the bus, so that a gateway keeps its samples until then, and knows when it is cut off.
        partitions = await self._bus.connect()
        await self._bus.send(list(wire.pack(batch.samples, partitions, batch.urgent)))
        return web.Response(status=HTTPStatus.NO_CONTENT)


def _refusal(status: int, text: str) -> web.Response:
    response = web.Response(status=status, text=text)
    # The gateway's next connection may reach a collector that is better off.
    response.force_close()
    return response
