"""A listening port. It drops callers that make no progress, and keeps to its share of the process's open files.

The socket outlives a role that fails, so callers queue there meanwhile.
"""

import asyncio
import errno
import fcntl
import os
import resource
import select
import socket
import struct
import termios
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import structlog

from tidebook.infra.http.addresses import reachable_at
from tidebook.infra.http.connection import reset
from tidebook.infra.http.keepalive import keep_alive

# Longer than the 60 s for which common load balancers keep an idle connection, so that it is they who close it.
STALL_S = 75.0
SWEEP_S = 1.0
# The interval of TCP keep-alive probes. Without them, a stream whose caller's machine is lost counts as load for hours.
PROBE_S = 15
BACKLOG = 4096
# A connection that was just made, or just answered, may have a request on its way. So a drain ends only after this
# long with no request.
_QUIET_S = 0.25
_DRAIN_POLL_S = 0.05
_SPARE_FILES = 4
_WARN_EVERY_S = 60
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

log = structlog.get_logger()


def share_of_files(share: float) -> int:
    """How many open files that share of the process's limit is."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        limit = 2**20
    return max(1, int(share * limit))


def reachable_address(listening: socket.socket) -> str:
    """host:port by which this machine reaches the socket."""
    return reachable_at(*listening.getsockname()[:2])


class Accepted(asyncio.Protocol, ABC):
    """A caller's connection, as its port sees it. It must tell the port to `forget` it when it is lost."""

    transport: asyncio.Transport

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether it has a request that is not yet answered in full."""

    @abstractmethod
    def awaited(self) -> object:
        """None unless the server is waiting for the caller. Otherwise a value that changes with any progress."""

    async def serve(self) -> None:
        """Runs in a task of its own once the connection is made, and is cancelled when the port closes."""

    def drop(self) -> None:
        """Ends the connection because the caller has stalled."""
        self.transport.close()


@dataclass
class _Watch:
    """What the port knows of one connection's progress."""

    socket: socket.socket
    connected: bool = False
    progress: object = None
    stalled_s: float = 0.0


class Port:
    def __init__(self, listening: socket.socket, share: float, crowded_stall_s: float = 2.0) -> None:
        """`share` is the part of the limit on open files that its callers may take.

        Further callers wait in the backlog. While any does, those that stall for `crowded_stall_s` are dropped.
        """
        self._socket = listening
        self._share = share
        self._crowded_stall_s = crowded_stall_s
        self._open: dict[Accepted, _Watch] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # These are closed one by one when something else has taken every file, so that the port can still answer.
        self._spare_files: list[int] = []
        self._serving = False
        self._accepting = False
        # Callers wait in the backlog because there is no file for them.
        self._crowded = False
        self._accepted = 0
        self._warned_at: float | None = None

    @property
    def keeps_connections(self) -> bool:
        """If not, an answer should close its connection: this process is stopping, or others wait for the place."""
        return self._serving and not self._crowded

    @asynccontextmanager
    async def serving(self, connect: Callable[[], Accepted]) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._connect = connect
        self._most = share_of_files(self._share)
        # A role can fail and start again while it drains, and then has no socket.
        if self._socket.fileno() >= 0:
            self._socket.setblocking(False)
            self._socket.listen(BACKLOG)
            self._serving = True
        self._sweep(0)
        try:
            yield
        finally:
            self.stop_accepting()
            self._timer.cancel()
            while self._spare_files:
                os.close(self._spare_files.pop())
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for connection, watch in list(self._open.items()):
                if watch.connected:
                    connection.transport.abort()
                else:
                    watch.socket.close()
            self._open.clear()

    def stop_accepting(self) -> None:
        self._pause()
        self._serving = False

    async def drain(self, patience_s: float) -> None:
        """Takes no more connections, and waits for the requests that it has."""
        deadline = asyncio.get_running_loop().time() + patience_s
        if requests := sum(connection.busy for connection in self._open):
            log.info("Waiting for requests to end; signal again to stop at once", requests=requests)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._empty_backlog()
        self.stop_accepting()
        self._socket.close()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self.until_quiet()

    def forget(self, connection: Accepted) -> None:
        self._open.pop(connection, None)
        if self._crowded or len(self._spare_files) < _SPARE_FILES:
            # Its file is closed only after this call.
            self._loop.call_soon(self._resume)

    async def _empty_backlog(self) -> None:
        """Accepts the callers that wait, whom closing the socket would reset. It stops after one backlog's worth."""
        enough = self._accepted + BACKLOG
        while self._serving and self._accepted < enough and _has_backlog(self._socket):
            before = self._accepted
            self._accept()
            if self._accepted == before:
                await asyncio.sleep(_DRAIN_POLL_S)

    async def until_quiet(self) -> None:
        quiet_s = 0.0
        while self._open and quiet_s < _QUIET_S:
            await asyncio.sleep(_DRAIN_POLL_S)
            working = any(self._has_work(connection, watch) for connection, watch in self._open.items())
            quiet_s = 0.0 if working else quiet_s + _DRAIN_POLL_S

    def _has_work(self, connection: Accepted, watch: _Watch) -> bool:
        return not watch.connected or connection.busy or connection.transport.get_write_buffer_size() > 0

    def _resume(self) -> None:
        with suppress(OSError):
            while self._serving and len(self._spare_files) < _SPARE_FILES:
                self._spare_files.append(os.open(os.devnull, os.O_RDONLY))
        if self._serving and not self._accepting:
            self._accepting = True
            self._loop.add_reader(self._socket.fileno(), self._caller_waits)

    def _pause(self) -> None:
        if self._accepting:
            self._accepting = False
            self._loop.remove_reader(self._socket.fileno())

    def _caller_waits(self) -> None:
        if self._accept():
            return
        self._pause()
        if not self._crowded:
            self._crowded = True
            self._timer.cancel()
            self._sweep_later()
        if self._warned_at is None or self._loop.time() - self._warned_at >= _WARN_EVERY_S:
            self._warned_at = self._loop.time()
            log.warning(
                "Open files are short, so new callers wait and stalled ones are dropped early; raise `ulimit -n`",
                port=self._socket.getsockname()[1],
                connections=len(self._open),
            )

    def _accept(self) -> bool:
        """Takes the callers that wait. False if there was room for none."""
        before = len(self._open)
        while len(self._open) < self._most:
            try:
                accepted = self._socket.accept()[0]
            except OSError as error:
                if error.errno not in _OUT_OF_FILES:
                    return True
                # Linux gives this error even when nobody waits, so a spare file is spent only on the first caller.
                if len(self._open) > before or not self._spare_files:
                    break
                os.close(self._spare_files.pop())
                continue
            self._accepted += 1
            connection = self._connect()
            self._open[connection] = watch = _Watch(accepted)
            task = self._loop.create_task(self._serve(connection, watch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return len(self._open) > before

    async def _serve(self, connection: Accepted, watch: _Watch) -> None:
        try:
            watch.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            keep_alive(watch.socket, PROBE_S)
            await self._loop.connect_accepted_socket(lambda: connection, watch.socket)
        except OSError:
            watch.socket.close()
            self.forget(connection)
            return
        watch.connected = True
        await connection.serve()

    def _sweep_later(self) -> None:
        # A sweep takes some 2 µs for each connection, so even in a crowd it has at most a tenth of the time.
        delay_s = 0.02 + len(self._open) / 50_000 if self._crowded else SWEEP_S
        self._timer = self._loop.call_later(delay_s, self._sweep, delay_s)

    def _sweep(self, elapsed_s: float) -> None:
        """Drops the connections that have stalled.

        `elapsed_s` is the delay that was planned, not measured, so a pause of this process does not count as a stall.
        """
        self._crowded = self._crowded and self._serving and not self._accepting
        self._sweep_later()
        limit_s = min(self._crowded_stall_s, STALL_S) if self._crowded else STALL_S
        for connection, watch in list(self._open.items()):
            if watch.connected:
                _drop_if_stalled(connection, watch, elapsed_s, limit_s)
        self._resume()


def _drop_if_stalled(connection: Accepted, watch: _Watch, elapsed_s: float, limit_s: float) -> None:
    unsent = connection.transport.get_write_buffer_size()
    progress = ("unsent", unsent, _unacknowledged(watch.socket)) if unsent else connection.awaited()
    stalled = progress is not None and progress == watch.progress
    watch.progress = progress
    watch.stalled_s = watch.stalled_s + elapsed_s if stalled else 0.0
    if watch.stalled_s < limit_s:
        return
    if unsent:
        # A plain close would wait for the caller to read the rest.
        reset(connection.transport)
    else:
        connection.drop()


def _has_backlog(listening: socket.socket) -> bool:
    poll = select.poll()
    poll.register(listening, select.POLLIN)
    return bool(poll.poll(0))


def _unacknowledged(connection: socket.socket) -> int:
    """The bytes the kernel has yet to deliver. It holds megabytes, so a slow reader's progress shows here first."""
    try:
        count: int = struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))[0]
    except (OSError, ValueError):
        return 0
    return count
