"""HTTP load that is cheap enough to share two cores with the proxy that it measures. The pod must answer `ok`."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

# A request that is unanswered this long after the last was sent has failed.
PATIENCE_S = 15


class Endpoint(NamedTuple):
    ip: str
    port: int
    host: str


@dataclass
class Tally:
    sent: int = 0
    # How long each request took that got its 200.
    seconds: list[float] = field(default_factory=list)

    @property
    def failed(self) -> int:
        return self.sent - len(self.seconds)


class _Connection(asyncio.Protocol):
    def __init__(self, host: str, tally: Tally, on_answer: Callable[["_Connection"], None]) -> None:
        self._rest = f" HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
        self._tally, self._on_answer = tally, on_answer

    def connection_made(self, transport) -> None:
        self.transport = transport

    def send(self, path: bytes = b"/") -> None:
        self._answer, self._sent_at = b"", time.perf_counter()
        self._tally.sent += 1
        self.transport.write(b"GET " + path + self._rest)

    def data_received(self, data: bytes) -> None:
        self._answer += data
        if self._answer.endswith(b"\r\n\r\nok") and self._answer.startswith(b"HTTP/1.1 200"):
            self._tally.seconds.append(time.perf_counter() - self._sent_at)
            self._on_answer(self)


async def _connect(endpoint: Endpoint, tally: Tally, on_answer: Callable[[_Connection], None]) -> _Connection:
    connection = _Connection(endpoint.host, tally, on_answer)
    await asyncio.get_running_loop().create_connection(lambda: connection, endpoint.ip, endpoint.port)
    return connection


async def _finish(tally: Tally, connections: list[_Connection]) -> Tally:
    give_up_at = time.monotonic() + PATIENCE_S
    while tally.failed and time.monotonic() < give_up_at:
        await asyncio.sleep(0.01)
    for connection in connections:
        connection.transport.close()
    return tally


async def one_after_another(endpoint: Endpoint, connections: int, seconds: float) -> Tally:
    """Each connection sends its next request as soon as it has an answer."""
    tally = Tally()

    def go_on(connection: _Connection) -> None:
        if time.monotonic() < end:
            connection.send()

    opened = [await _connect(endpoint, tally, go_on) for _ in range(connections)]
    end = time.monotonic() + seconds
    for connection in opened:
        connection.send()
    await asyncio.sleep(seconds)
    return await _finish(tally, opened)


async def on_schedule(endpoint: Endpoint, requests: list[tuple[float, int]]) -> Tally:
    """Sends GET /N at each (second, N), however many are unanswered."""
    tally = Tally()
    idle: list[_Connection] = []
    opened = []
    began = time.monotonic()
    for at, number in requests:
        if began + at > time.monotonic():
            await asyncio.sleep(began + at - time.monotonic())
        if not idle:
            opened.append(await _connect(endpoint, tally, idle.append))
            idle.append(opened[-1])
        idle.pop().send(b"/%d" % number)
    return await _finish(tally, opened)
