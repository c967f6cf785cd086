"""The talk with the scripts in one HAProxy worker. files/control.lua is the other end."""

import re
import secrets
from collections.abc import Iterable
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tidebook.infra.haproxy.master import Master, NoAnswer

# A command must fit the smallest buffer that the master may have.
_PART_LENGTH = 12_000


class PodCounts(Struct, array_like=True):
    name: str
    requests: int
    unanswered: int
    # Since the last report.
    answers: int
    given_up: int


class RouteCounts(Struct, array_like=True):
    name: str
    waiting: int = 0
    passed: int = 0
    # These are since the last report.
    arrived: int = 0
    sent: int = 0
    timed_out: int = 0
    overflowed: int = 0
    # Request-seconds in the queue, in pods and with another gateway.
    seconds: tuple[float, float, float] = (0.0, 0.0, 0.0)
    # Those that have requests, or have had any since the last report.
    pods: list[PodCounts] = []


class Report(Struct):
    # Since its last report.
    period_s: float
    # The requests that the worker has, of any kind.
    open: int
    # Only those that have requests, or have had any since the last report.
    routes: list[RouteCounts]
    # By cause.
    errors: dict[str, int]
    # The addresses of callers that use a short host.
    asked: list[str]
    # The caller's port and HAProxy's number, for each stream that is past its `request-timeout`.
    overdue: list[tuple[int, int]]
    # The tickets of old workers that still hold a slot, although their requests have come here to be sent again.
    retried: list[int]


_decode = msgspec.json.Decoder(Report).decode


def record(*fields: object) -> str:
    """Whatever the fields hold, they stay data: nothing is left that HAProxy, Lua or JSON gives a meaning."""
    return ",".join(quote(str(field), safe="/:*[]@") for field in fields)


class Worker:
    def __init__(self, master: Master, pid: int, version: str) -> None:
        self._master = master
        self.pid = pid
        # Of its configuration.
        self.version = version
        # A later worker may have the same process id. It does not know this word, and says so.
        self.session = secrets.token_hex(8)

    @classmethod
    async def meet(cls, master: Master, pid: int) -> "Worker":
        version = await master.ask_worker(pid, "tidebook version")
        if not re.fullmatch(r"v[0-9a-f]+", version):
            raise NoAnswer(f"its worker answers {version[:200]!r}")
        return cls(master, pid, version)

    async def exchange(self, records: Iterable[str]) -> Report:
        """Puts the records in force, all at one moment, and returns the counts of the moment after."""
        message = "|".join(records)
        for start in range(0, len(message), _PART_LENGTH):
            answer = await self._ask(f"tidebook {'more' if start else 'begin'} {message[start : start + _PART_LENGTH]}")
            if answer != "ok":
                raise NoAnswer(f"its worker answers {answer[:200]!r}")
        answer = await self._ask(f"tidebook {'apply' if message else 'report'} {self.session}")
        try:
            return _decode(answer)
        except msgspec.DecodeError:
            raise NoAnswer(f"its worker answers {answer[:200]!r}") from None

    async def cut(self, streams: Iterable[tuple[int, int]]) -> None:
        """Takes a report's `overdue`."""
        ports, numbers = zip(*streams, strict=True)
        # Only the details of a stream have its number. One that has been retried comes from a Unix socket.
        streams_to_pods = r"^(0x\w+): .* src=(\S+):(\d+) .* be=(?:pod|limited)_"
        listed = re.findall(streams_to_pods, await self._ask("show sess"), re.MULTILINE)
        for stream, host, port in listed:
            if host == "unix" or int(port) in ports:
                details = re.search(r" id=(\d+) ", await self._ask(f"show sess {stream}"))
                if details and int(details[1]) in numbers:
                    await self._ask(f"shutdown session {stream}")

    async def _ask(self, command: str) -> str:
        return await self._master.ask_worker(self.pid, command)
