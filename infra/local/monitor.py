"""Judges whether one pod works, from its readiness check, its processes and what the gateways see of it.

Time is counted in ticks of the monitor's own, so a pause of Tidebook or of the machine is not held against the pod.
"""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tidebook.infra.local.files import PodRecord
from tidebook.infra.local.process import HOST, Process, is_bound
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.scraping.polling import KeepAliveClient, Request, TooLong, Unreachable, get

TICK_S = 1.0
# A ready pod gets no more requests after this many failed checks, or this many ticks stopped or silent.
FAILED_CHECKS, STOPPED_TICKS, SILENT_TICKS = 3, 3, 10
# A pod without a ready-path is sent a request of ours only once a caller has waited this long.
ASK_AFTER_TICKS = 5
# Checks may pass while every real request hangs. A pod is stalled, not just slow, if this many callers also gave up.
STALLED_TICKS, GIVEN_UP = 20, 2
# A pod whose processes stay stopped for this long is killed.
KILL_STOPPED_TICKS = 10
# A check that is given up stays in the listen queue of a busy one-worker server, which may hold only five,
# and callers need those places. So there is one at a time, and each is waited for longer than the last.
_CHECK_TIMEOUT_TICKS = (4, 16, 64)
_MAX_ANSWER_BYTES = 2**20

SILENT = "it does not answer the readiness check"
STOPPED = "its process is stopped, as by SIGSTOP"
_NOT_LISTENING = "nothing listens on its $PORT"


class Monitor(ABC):
    def __init__(self, process: Process, ready: bool, changed: Callable[[], None]) -> None:
        """`ready` is for an adopted pod that was ready."""
        self.traffic = PodTraffic()
        self._process, self._started, self._changed = process, ready, changed
        self._stopped_ticks = 0
        self._tasks: list[asyncio.Task[None]] = []

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    @property
    @abstractmethod
    def problem(self) -> str:
        """Why it is not ready; empty if it is."""

    @abstractmethod
    def is_doubtful(self) -> bool:
        """Whether there is any sign of trouble, even one too young to act on."""

    @property
    def stays_stopped(self) -> bool:
        return self._stopped_ticks >= KILL_STOPPED_TICKS

    @property
    def may_be_busy(self) -> bool:
        return False


class WorkerMonitor(Monitor):
    """A pod with no port is ready once it has run for `settle_s`, and for as long as it is not stopped."""

    def __init__(self, process: Process, ready: bool, changed: Callable[[], None], settle_s: float) -> None:
        super().__init__(process, ready, changed)
        self._tasks.append(asyncio.create_task(self._watch(settle_s)))

    @property
    def problem(self) -> str:
        if self._stopped_ticks >= STOPPED_TICKS:
            return STOPPED
        return "" if self._started else "it has yet to show that it keeps running"

    def is_doubtful(self) -> bool:
        return bool(self.problem) or self._process.is_main_stopped()

    async def _watch(self, settle_s: float) -> None:
        await asyncio.sleep(settle_s)
        self._started = True
        self._changed()
        for tick in itertools.count():
            # Finding its children means reading every process of the machine, so it is done only as it starts up.
            if tick in (0, KILL_STOPPED_TICKS):
                self._process.find_children()
            self._stopped_ticks = self._stopped_ticks + 1 if self._process.is_main_stopped() else 0
            await asyncio.sleep(TICK_S)


class ServerMonitor(Monitor):
    def __init__(
        self,
        process: Process,
        record: PodRecord,
        ready_path: str | None,
        on_first_pass: Callable[[], Awaitable[None]],
        changed: Callable[[], None],
    ) -> None:
        """Unless the pod is ready already, `on_first_pass` runs before it becomes so."""
        super().__init__(process, record.state == "ready", changed)
        self._record, self._port, self._path = record, record.port, ready_path
        self._on_first_pass = on_first_pass
        self._http = KeepAliveClient()
        # Why the last failed check failed, and how many have failed in a row.
        self._failure, self._failures = SILENT, 0
        self._checking = False
        self._answers = 0
        # For how many ticks it has left a check unanswered, and has left all requests unanswered.
        self._silent_ticks = self._stalled_ticks = 0
        self._longest_stall = 0
        self._ask_at_stall = ASK_AFTER_TICKS
        self._tasks += asyncio.create_task(self._keep_checking()), asyncio.create_task(self._count_ticks())

    @property
    def problem(self) -> str:
        if self._stopped_ticks >= STOPPED_TICKS:
            return STOPPED
        if self._silent_ticks >= SILENT_TICKS:
            return SILENT if self._path else "it answers no request"
        if self._failures >= FAILED_CHECKS or not self._started:
            return self._failure
        if self._is_stalled():
            return "it passes its checks, but answers no caller"
        return ""

    @property
    def may_be_busy(self) -> bool:
        return self.traffic.callers > 0 and not (self._stopped_ticks or self._failures)

    def is_doubtful(self) -> bool:
        return bool(self.problem or self._failures or self._silent_ticks > 1) or self._process.is_stopped(self._port)

    def _is_stalled(self) -> bool:
        # A server that has taken long before, as for a long poll, may take as long again.
        patience = max(STALLED_TICKS, self._longest_stall + ASK_AFTER_TICKS)
        if self.traffic.given_up >= GIVEN_UP:
            return self._stalled_ticks >= patience
        # One caller that left proves little, but its request may hold the pod's only slot.
        return self.traffic.given_up > 0 and self._stalled_ticks >= max(patience, self._record.drain_timeout / TICK_S)

    async def _count_ticks(self) -> None:
        known_ready = False
        while True:
            await asyncio.sleep(TICK_S)
            if self.traffic.answers != self._answers:
                self._answers = self.traffic.answers
                self._longest_stall = max(self._longest_stall, self._stalled_ticks)
                self._silent_ticks = self._stalled_ticks = 0
                self._ask_at_stall = ASK_AFTER_TICKS
            else:
                if self._checking:
                    self._silent_ticks += 1
                if self.traffic.unanswered > 0:
                    self._stalled_ticks += 1
            # Finding its children means reading every process of the machine, so it is not done on each tick.
            if known_ready != self._started or self._silent_ticks % ASK_AFTER_TICKS == 2:
                known_ready = self._started
                self._process.find_children()
            self._stopped_ticks = self._stopped_ticks + 1 if self._process.is_stopped(self._port) else 0

    async def _keep_checking(self) -> None:
        for count in itertools.count():
            self._checking = True
            failure = await self._check_until_answered()
            self._checking = False
            self._silent_ticks = 0
            if failure:
                self._failure = failure
                self._failures += 1
            else:
                self._failures = 0
            if not (failure or self._started):
                await self._on_first_pass()
                self._started = True
                self._changed()
            if self._started:
                await asyncio.sleep(TICK_S)
            else:
                # A caller may be waiting for the start, so its first 150 × 20 ms = 3 s are watched closely.
                await asyncio.sleep(0.02 if count < 150 else 0.2)

    async def _check_until_answered(self) -> str:
        patience = iter(_CHECK_TIMEOUT_TICKS)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(next(patience, _CHECK_TIMEOUT_TICKS[-1]) * TICK_S):
                    return await self._check()

    async def _check(self) -> str:
        """Why it fails; empty if it passes."""
        caller_has_waited = self._stalled_ticks >= self._ask_at_stall
        try:
            if self._path:
                request = Request.of(f"{HOST}:{self._port}", self._path, {}, _MAX_ANSWER_BYTES, keep=False)
                answer = await get(self._http, request)
                return "" if answer.status < 400 else f"{self._path} answers {answer.status}"
            if self._started and (caller_has_waited or self._silent_ticks):
                await self._ask_server()
                self._ask_at_stall = self._stalled_ticks + ASK_AFTER_TICKS
            elif not (self._started and is_bound(self._port)):
                _, writer = await asyncio.open_connection(HOST, self._port)
                writer.close()
        except (Unreachable, ConnectionRefusedError):
            return _NOT_LISTENING
        except TooLong:
            return f"{self._path} answers with more than {_MAX_ANSWER_BYTES} bytes"
        except OSError:
            return "it drops the readiness check"
        return ""

    async def _ask_server(self) -> None:
        """`OPTIONS *` is HTTP's ping (RFC 9110, 9.3.7). It names no resource, and any reaction shows a free worker."""
        reader, writer = await asyncio.open_connection(HOST, self._port)
        try:
            writer.write(f"OPTIONS * HTTP/1.1\r\nHost: {HOST}:{self._port}\r\nConnection: close\r\n\r\n".encode())
            with suppress(ConnectionError):
                await reader.read(1)
                # Closing on an answer half written would leave a traceback in the server's log.
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_S):
                        while await reader.read(65536):
                            pass
        finally:
            writer.close()
