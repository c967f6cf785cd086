"""A set of IP addresses of both families, held as ranges, so that a policy with thousands of them stays cheap."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, summarize_address_range

# All addresses are numbered in one row. The gap keeps a range from running from one family into the other.
_FIRST_IPV6 = 2**33


def _number(address: IPv4Address | IPv6Address) -> int:
    return int(address) + (_FIRST_IPV6 if address.version == 6 else 0)


class Networks:
    def __init__(self, networks: Iterable[IPv4Network | IPv6Network] = ()) -> None:
        # The first number of each range and the one after its last, in order.
        self._edges: list[int] = []
        for first, size in sorted((_number(each.network_address), each.num_addresses) for each in networks):
            if self._edges and first <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], first + size)
            else:
                self._edges += first, first + size

    def __contains__(self, address: IPv4Address | IPv6Address) -> bool:
        return self._has(_number(address))

    def __iter__(self) -> Iterator[IPv4Network | IPv6Network]:
        """The fewest networks that make it up."""
        for first, end in zip(self._edges[::2], self._edges[1::2], strict=True):
            if first < _FIRST_IPV6:
                yield from summarize_address_range(IPv4Address(first), IPv4Address(end - 1))
            else:
                yield from summarize_address_range(IPv6Address(first - _FIRST_IPV6), IPv6Address(end - 1 - _FIRST_IPV6))

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __sub__(self, other: "Networks") -> "Networks":
        rest = Networks()
        for edge in sorted({*self._edges, *other._edges}):
            is_inside = self._has(edge) and not other._has(edge)
            was_inside = len(rest._edges) % 2 == 1
            if is_inside != was_inside:
                rest._edges.append(edge)
        return rest

    def __and__(self, other: "Networks") -> "Networks":
        return self - (self - other)

    def _has(self, number: int) -> bool:
        return bisect_right(self._edges, number) % 2 == 1
