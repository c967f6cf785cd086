"""The socket of HAProxy's master process, through which its workers are reached too."""

import asyncio
import re
from pathlib import Path
from typing import NamedTuple

PATIENCE_S = 5.0


class Absent(Exception):
    """No HAProxy runs."""


class NoAnswer(Exception):
    """HAProxy is starting, reloading or frozen, or the worker has ended."""


class Processes(NamedTuple):
    master: int
    # How often it has reloaded, or tried to.
    reloads: int
    worker: int
    # Those from before a reload, which still finish their requests.
    old_workers: tuple[int, ...]


class Master:
    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def ask(self, command: str) -> str:
        try:
            async with asyncio.timeout(PATIENCE_S):
                reader, writer = await asyncio.open_unix_connection(self._socket)
                try:
                    writer.write(command.encode() + b"\n")
                    writer.write_eof()
                    return (await reader.read()).decode(errors="replace").strip()
                finally:
                    writer.close()
        except (FileNotFoundError, ConnectionRefusedError):
            raise Absent from None
        except TimeoutError:
            raise NoAnswer(f"it has not answered for {PATIENCE_S:g} s") from None
        except OSError as error:
            raise NoAnswer(str(error)) from None

    async def ask_worker(self, pid: int, command: str) -> str:
        return await self.ask(f"@!{pid} {command}")

    async def processes(self) -> Processes:
        current, _, old = (await self.ask("show proc")).partition("# old workers")
        master = re.search(r"^(\d+) +master +(\d+)", current, re.MULTILINE)
        workers = _workers(current)
        if not master or not workers:
            raise NoAnswer("it has no worker")
        return Processes(int(master[1]), int(master[2]), workers[0], _workers(old))


def _workers(listing: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"^(\d+) +worker ", listing, re.MULTILINE)))
