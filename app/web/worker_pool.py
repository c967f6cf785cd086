"""The API reads the log in worker processes, so that no question delays a gateway on the same event loop and GIL."""

import asyncio
import os
import signal
import struct
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, json, msgpack

from tidebook.app.web.visible import Visible

# The length of the question that follows.
QUESTION_HEADER = struct.Struct("!I")
# The HTTP status, and the length of the body that follows.
ANSWER_HEADER = struct.Struct("!HI")
QUICK_LIMIT_S = 30
HEAVY_LIMIT_S = 300
IDLE_S = 120
# The status with which a worker asks for the caller's rights to be reviewed first. The body lists the log's areas.
UNREVIEWED = 428


class Question(Struct):
    # A function in `answers`, or "openapi".
    name: str
    # It can hold a password, so it goes through the pipe and not the command line.
    db: str
    # NAMESPACE/NAME from the path, if it has one.
    subject: str
    query: list[tuple[str, str]]
    visible: Visible


class ApiAnswer(NamedTuple):
    status: int
    body: bytes


def refusal(status: int, message: str) -> ApiAnswer:
    return ApiAnswer(status, json.encode({"error": message}))


class WorkerPool:
    """Up to `count` workers. Each starts when a question needs it, and ends after IDLE_S without one."""

    def __init__(self, count: int, most_waiting: int, limit_s: float, kill_if_abandoned: bool = False) -> None:
        self._free_workers = asyncio.Semaphore(count)
        self._places_left = count + most_waiting
        self._limit_s = limit_s
        self._kill_if_abandoned = kill_if_abandoned
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._jobs: set[asyncio.Task[ApiAnswer]] = set()
        self._reaping: set[asyncio.Task[object]] = set()

    async def ask(self, question: Question) -> ApiAnswer:
        if not self._places_left:
            return refusal(429, "Too many such questions are waiting. Try again in a moment.")
        self._places_left -= 1
        try:
            await self._free_workers.acquire()
            job = asyncio.create_task(self._ask(question))
            self._jobs.add(job)
            job.add_done_callback(self._done)
            if self._kill_if_abandoned:
                return await job
            # If the caller hangs up, finishing a quick answer costs less than starting a new worker.
            return await asyncio.shield(job)
        finally:
            self._places_left += 1

    async def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        for worker in list(self._idle):
            self._kill(worker)
        await asyncio.gather(*self._reaping)

    def _done(self, job: "asyncio.Task[ApiAnswer]") -> None:
        self._jobs.remove(job)
        self._free_workers.release()

    async def _ask(self, question: Question) -> ApiAnswer:
        worker = answer = None
        try:
            async with asyncio.timeout(self._limit_s):
                worker = await self._take()
                answer = await _exchange(worker, msgpack.encode(question))
                return answer
        except TimeoutError:
            return refusal(422, f"That took more than {self._limit_s:g} s. Ask about a shorter range, or use the CLI.")
        except (OSError, asyncio.IncompleteReadError):
            return refusal(503, "The process that reads the log ended, or did not start. It may be short of memory.")
        finally:
            if worker and answer:
                self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_S, self._kill, worker)
            elif worker:
                self._kill(worker)

    async def _take(self) -> Process:
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.returncode is None:
                return worker
        # -P: a file in the working directory must not stand in for a module.
        command = sys.executable, "-P", "-m", "tidebook.app.web.worker"
        # NumPy would reserve memory for a thread on each core.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True)

    def _kill(self, worker: Process) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        if worker.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        reaping = asyncio.create_task(worker.communicate())
        self._reaping.add(reaping)
        reaping.add_done_callback(self._reaping.discard)


async def _exchange(worker: Process, question: bytes) -> ApiAnswer:
    if not (worker.stdin and worker.stdout):
        raise BrokenPipeError
    worker.stdin.write(QUESTION_HEADER.pack(len(question)) + question)
    status, length = ANSWER_HEADER.unpack(await worker.stdout.readexactly(ANSWER_HEADER.size))
    return ApiAnswer(status, await worker.stdout.readexactly(length))
