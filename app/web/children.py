"""The child processes that read the log, so that no question holds up a gateway on the same event loop and GIL."""

import asyncio
import os
import signal
import struct
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, json, msgpack

# A question's length; an answer's status and length.
ASKED, ANSWERED = struct.Struct("!I"), struct.Struct("!HI")
QUICK_S, HEAVY_S, IDLE_S = 30, 300, 120


class Question(Struct):
    name: str
    # It can hold a password, so it goes through the pipe and not the command line.
    db: str
    path: dict[str, str]
    query: list[tuple[str, str]]


class ApiAnswer(NamedTuple):
    status: int
    body: bytes


def refusal(status: int, message: str) -> ApiAnswer:
    return ApiAnswer(status, json.encode({"error": message}))


class Children:
    """They start with the first question, and end when none has come for a while."""

    def __init__(self, count: int, most_waiting: int, limit_s: float, end_if_unwanted: bool = False) -> None:
        self._turns, self._room = asyncio.Semaphore(count), count + most_waiting
        self._limit_s, self._end_if_unwanted = limit_s, end_if_unwanted
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._jobs: set[asyncio.Task[ApiAnswer]] = set()
        self._ending: set[asyncio.Task[object]] = set()

    async def ask(self, question: Question) -> ApiAnswer:
        if not self._room:
            return refusal(429, "Too many such questions are waiting. Try again in a moment.")
        self._room -= 1
        try:
            await self._turns.acquire()
            self._jobs.add(job := asyncio.create_task(self._ask(question)))
            job.add_done_callback(self._done)
            # To start another child takes longer than a quick answer that nobody waits for.
            return await (job if self._end_if_unwanted else asyncio.shield(job))
        finally:
            self._room += 1

    async def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        for child in list(self._idle):
            self._end(child)
        await asyncio.gather(*self._ending)

    def _done(self, job: "asyncio.Task[ApiAnswer]") -> None:
        self._jobs.remove(job)
        self._turns.release()

    async def _ask(self, question: Question) -> ApiAnswer:
        child = answer = None
        try:
            async with asyncio.timeout(self._limit_s):
                child = await self._take()
                return (answer := await _exchange(child, msgpack.encode(question)))
        except TimeoutError:
            return refusal(422, f"That took more than {self._limit_s:g} s. Ask about a shorter range, or use the CLI.")
        except (OSError, asyncio.IncompleteReadError):
            return refusal(503, "The process that reads the log ended, or did not start. It may be short of memory.")
        finally:
            if child and answer:
                self._idle[child] = asyncio.get_running_loop().call_later(IDLE_S, self._end, child)
            elif child:
                self._end(child)

    async def _take(self) -> Process:
        while self._idle:
            child, timer = self._idle.popitem()
            timer.cancel()
            if child.returncode is None:
                return child
        # -P: a file in the working directory must not stand in for a module.
        command = sys.executable, "-P", "-m", "tidebook.app.web.child"
        # NumPy would reserve memory for a thread on each core.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True)

    def _end(self, child: Process) -> None:
        if timer := self._idle.pop(child, None):
            timer.cancel()
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        self._ending.add(ending := asyncio.create_task(child.communicate()))
        ending.add_done_callback(self._ending.discard)


async def _exchange(child: Process, question: bytes) -> ApiAnswer:
    if not (child.stdin and child.stdout):
        raise BrokenPipeError
    child.stdin.write(ASKED.pack(len(question)) + question)
    status, length = ANSWERED.unpack(await child.stdout.readexactly(ANSWERED.size))
    return ApiAnswer(status, await child.stdout.readexactly(length))
