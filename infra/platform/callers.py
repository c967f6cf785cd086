"""Who may call a workload through the gateway."""

import asyncio
from collections.abc import Callable, Iterable
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address

from tidebook.infra.platform.networks import Networks

# A new pod can call, and another gateway can pass on a request for a new workload, before the platform has reported
# either here. So both proxies refuse such a request only after this long.
WATCH_LAG_S = 3.0
_POLL_S = 0.1


class Callers:
    """One object is shared by all workloads with the same rules, and is changed in place as pods come and go.

    So a caller's coming changes no workload. Other rules give another object, with another name.
    """

    def __init__(self, name: str, networks: Iterable[IPv4Network | IPv6Network] = ()) -> None:
        # Lower-case letters and digits. Equal rules have the same name in every process.
        self.name = name
        # They never change. Exceptions have been cut out of them.
        self.networks = Networks(networks)
        # Those of pods, as `str(ip_address(...))` writes them.
        self.addresses: set[str] = set()
        # Each is called with an address, and with whether it is now in `addresses`.
        self.listeners: list[Callable[[str, bool], None]] = []

    def update(self, address: str, admitted: bool) -> None:
        if admitted == (address in self.addresses):
            return
        if admitted:
            self.addresses.add(address)
        else:
            self.addresses.remove(address)
        for listener in self.listeners:
            listener(address, admitted)

    def admits(self, address: str | None) -> bool:
        """Takes a connection's peer, as the socket gives it."""
        if address in self.addresses:
            return True
        try:
            ip = ip_address(address or "")
        except ValueError:
            return False
        if isinstance(ip, IPv6Address):
            # That is how a socket of both families shows a caller that uses IPv4.
            ip = ip.ipv4_mapped or ip
        return str(ip) in self.addresses or ip in self.networks

    async def admits_soon(self, address: str | None) -> bool:
        """Like `admits`, but gives a caller that is not admitted `WATCH_LAG_S` to become known."""
        for _ in range(round(WATCH_LAG_S / _POLL_S)):
            if self.admits(address):
                return True
            await asyncio.sleep(_POLL_S)
        return self.admits(address)
