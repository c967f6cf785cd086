"""Which workload or pool a request's host leads to."""

import asyncio
from collections.abc import Callable, Collection, Iterator

from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.callers import WATCH_LAG_S

# The longest name that DNS allows.
MAX_HOST_LENGTH = 253
_POLL_S = 0.1


def patterns_for(host: str) -> Iterator[str]:
    """The hosts that match, best first: `a.b.c` itself, `*.b.c`, `*.c` and `*`."""
    yield host
    domain = host if len(host) <= MAX_HOST_LENGTH else ""
    while domain := domain.partition(".")[2]:
        yield f"*.{domain}"
    yield "*"


class Hosts:
    def __init__(self, platform: Platform, on_change: Callable[[str, str | None], None]) -> None:
        self._platform = platform
        self._on_change = on_change
        self._owners: dict[str, str] = {}
        self._hosts_of: dict[str, frozenset[str]] = {}

    def find(self, host: str, caller: str | None) -> tuple[str, str] | None:
        """The best match for a host in lower case and with no port, and the name of its workload or pool."""
        for pattern in patterns_for(self._platform.full_host(host, caller)):
            if name := self._owners.get(pattern):
                return pattern, name
        return None

    async def find_soon(self, host: str, caller: str | None) -> tuple[str, str] | None:
        """Like `find`, but a caller whose namespace would complete the host has `WATCH_LAG_S` to become known."""
        for _ in range(round(WATCH_LAG_S / _POLL_S)):
            found = self.find(host, caller)
            if found or not self._platform.has_short_hosts or "." in self._platform.full_host(host, caller):
                return found
            await asyncio.sleep(_POLL_S)
        return self.find(host, caller)

    def update(self, name: str, hosts: Collection[str]) -> None:
        for host in self._hosts_of.pop(name, frozenset()).difference(hosts):
            # Another may have taken the host over already.
            if self._owners.get(host) == name:
                del self._owners[host]
                self._on_change(host, None)
        if hosts:
            self._hosts_of[name] = frozenset(hosts)
        for host in hosts:
            if self._owners.get(host) != name:
                self._owners[host] = name
                self._on_change(host, name)
