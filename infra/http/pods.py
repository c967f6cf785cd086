"""The gateway's connections to pods, which are used again where that is safe."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field

from tidebook.infra.http.addresses import split_address
from tidebook.infra.http.connection import Connection, reset
from tidebook.infra.http.keepalive import keep_alive

CONNECT_S = 5
# How long an idle connection is kept. Common servers cannot be set to close one in less than 1 s, so none of them
# closes a connection just as it is used again.
IDLE_S = 0.25
# Some servers close after each answer without saying so. So a pod's connections are used again only once one of them
# has stayed open for TRIAL_S. The result holds only for TRUST_S, since another pod may get the address.
TRIAL_S = 0.05
TRUST_S = 60.0
# A server with a worker for each connection serves a new one only when an old one closes. So while a new connection
# has had no answer, an old one is closed this often, and none stays idle for longer.
GIVE_WAY_S = 0.05
# Scrapes and readiness checks wait for such a worker too, and the gateway cannot see them. So one connection of each
# pod is closed this often in any case. Together with IDLE_S, that keeps their wait under a scrape's timeout of 3 s.
RENEW_S = 1.0
# The interval of TCP keep-alive probes. Without them, a stream whose pod's machine is lost counts as load for hours.
PROBE_S = 5


class PodUnreachable(Exception):
    """No connection was made, so the pod saw nothing of the request."""


class PodConnection(Connection):
    def __init__(self, pods: "PodConnections", address: str) -> None:
        super().__init__()
        self.address = address
        self._pods = pods
        # Set while it is idle.
        self.expiry: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.expiry:
            # Data on an idle connection answers no request, and must not be taken for the answer to the next.
            self._pods.close(self)

    def eof_received(self) -> bool:
        if self.expiry:
            self._pods.close(self)
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            # A pod that refuses an upload answers and closes. Our next write fails with that answer still unread.
            with suppress(OSError, ValueError):
                connection = self.transport.get_extra_info("socket")
                while connection and (data := os.read(connection.fileno(), 65536)):
                    self.buffer += data
        super().connection_lost(exc)
        self._pods.close(self)


@dataclass
class _Pod:
    """The connections to one address."""

    # When a connection was last closed to free one of the pod's workers.
    gave_way_at: float
    open: set[PodConnection] = field(default_factory=set)
    # The most recently used last.
    idle: dict[PodConnection, None] = field(default_factory=dict)
    never_answered: set[PodConnection] = field(default_factory=set)


class PodConnections:
    def __init__(self, most: int) -> None:
        """With `most` connections open, a new one replaces an idle one, or else one whose caller has left."""
        self._most = most
        self._count = 0
        self._pods: dict[str, _Pod] = {}
        # Both have the oldest first.
        self._idle: dict[PodConnection, None] = {}
        self._abandoned: dict[PodConnection, None] = {}
        # The addresses of the pods that have passed the trial.
        self._trusted: set[str] = set()
        self._loop = asyncio.get_running_loop()

    async def connect(self, address: str) -> PodConnection:
        """Give it back with `keep` or `close`. Raises PodUnreachable."""
        pod = self._pods.get(address)
        if pod and pod.idle and address in self._trusted:
            connection = next(reversed(pod.idle))
            self._end_idling(pod, connection)
            return connection
        unwanted = self._idle or self._abandoned
        if self._count >= self._most and unwanted:
            self.close(next(iter(unwanted)))
        connection = PodConnection(self, address)
        self._count += 1
        try:
            async with asyncio.timeout(CONNECT_S):
                await self._loop.create_connection(lambda: connection, *split_address(address))
        except OSError:
            raise PodUnreachable from None
        finally:
            self._count -= 1
        keep_alive(connection.transport, PROBE_S)
        pod = self._pods.setdefault(address, _Pod(self._loop.time()))
        pod.open.add(connection)
        pod.never_answered.add(connection)
        self._count += 1
        return connection

    def answered(self, connection: PodConnection) -> None:
        if pod := self._pods.get(connection.address):
            pod.never_answered.discard(connection)

    def abandon(self, connection: PodConnection) -> None:
        """Notes that its caller has left, so that it may be closed when connections run short."""
        self._abandoned[connection] = None

    def keep(self, connection: PodConnection) -> None:
        """Offers a connection for another request. Its last request and answer must both be complete."""
        pod = self._pods.get(connection.address)
        now = self._loop.time()
        if pod is None or connection.buffer or connection.ended or not connection.writable:
            self.close(connection)
        elif connection.address not in self._trusted:
            if pod.idle:
                # One on trial is enough.
                self.close(connection)
            else:
                self._begin_idling(pod, connection, TRIAL_S)
        elif now - pod.gave_way_at >= (GIVE_WAY_S if pod.never_answered else RENEW_S):
            pod.gave_way_at = now
            self.close(connection)
        else:
            self._begin_idling(pod, connection, GIVE_WAY_S if pod.never_answered else IDLE_S)

    def close(self, connection: PodConnection, broken: bool = False) -> None:
        """With `broken`, the pod's next read or write fails."""
        self._abandoned.pop(connection, None)
        pod = self._pods.get(connection.address)
        if pod is None or connection not in pod.open:
            return
        self._end_idling(pod, connection)
        pod.open.remove(connection)
        pod.never_answered.discard(connection)
        self._count -= 1
        if not pod.open:
            del self._pods[connection.address]
        if broken:
            reset(connection.transport)
        else:
            connection.writable = False
            connection.transport.abort()

    def close_all(self) -> None:
        for connection in [connection for pod in self._pods.values() for connection in pod.open]:
            self.close(connection)

    def _begin_idling(self, pod: _Pod, connection: PodConnection, seconds: float) -> None:
        pod.idle[connection] = self._idle[connection] = None
        connection.expiry = self._loop.call_later(seconds, self._expire, connection)

    def _expire(self, connection: PodConnection) -> None:
        """Closes a connection that has been idle for its whole time. The pod left it open, so it passes the trial."""
        if connection.address not in self._trusted:
            self._trusted.add(connection.address)
            self._loop.call_later(TRUST_S, self._trusted.remove, connection.address)
        self.close(connection)

    def _end_idling(self, pod: _Pod, connection: PodConnection) -> None:
        if connection.expiry:
            connection.expiry.cancel()
            connection.expiry = None
            del pod.idle[connection], self._idle[connection]
