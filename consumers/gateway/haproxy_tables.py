"""The routes, hosts and allowed callers that HAProxy is to have, and the records that bring a worker up to date."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from ipaddress import ip_address

from tidebook.consumers.gateway.proxy import Route
from tidebook.consumers.role import log
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.haproxy.worker import record
from tidebook.infra.platform.callers import Callers
from tidebook.infra.platform.workloads import Workload

# The route that leads to the built-in proxy, which serves the pools' functions.
FUNCTIONS = "functions"
_PEER = "@peer"
# HAProxy's timers can run for 24 days.
_NO_LIMIT_MS = 24 * 86_400_000


class Tables:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.routes: dict[str, Route] = {}
        self._hosts: dict[str, str] = {}
        self._peers: frozenset[str] = frozenset()
        # For each set of allowed callers, by its name: the set, how many routes have it, and our listener.
        self._callers: dict[str, Callers] = {}
        self._callers_uses: Counter[str] = Counter()
        self._listeners: dict[str, partial[None]] = {}
        # The requests that old workers still have in each pod, by workload. The new worker has that many slots fewer.
        self._taken: Mapping[str, Mapping[str, int]] = {}
        # What has changed since `changes` was last called. Only the last record for a key counts.
        self._changed_routes: set[str] = set()
        self._changed: dict[tuple[str, ...], str] = {}
        self._on_change = on_change

    def set_route(self, name: str, route: Route | None) -> None:
        old = self.routes.pop(name, None)
        if route:
            self.routes[name] = route
            if route.workload.callers:
                self._use_callers(route.workload.callers)
        if old and old.workload.callers:
            self._release_callers(old.workload.callers.name)
        self._changed_routes.add(name)
        self._on_change()

    def set_host(self, host: str, name: str | None) -> None:
        if name is None:
            self._hosts.pop(host, None)
            self._note(("host", host), record("host", host))
        else:
            self._hosts[host] = FUNCTIONS if name.startswith(PREFIX) else name
            self._note(("host", host), record("host", host, self._hosts[host]))

    def set_peers(self, ips: frozenset[str]) -> None:
        self._peers = ips
        self._note(("peers",), record("peers", *ips))

    def set_suffix(self, caller: str, suffix: str) -> None:
        self._note(("suffix", caller), record("suffix", caller, suffix))

    def set_taken(self, taken: Mapping[str, Mapping[str, int]]) -> list[str]:
        """Returns the records that tell the new worker."""
        names = [name for name in {*taken, *self._taken} if taken.get(name) != self._taken.get(name)]
        self._taken = taken
        return list(map(self._route_record, names))

    def changes(self) -> list[str]:
        """The records for a worker that has had all earlier ones."""
        records = [*self._changed.values(), *map(self._route_record, self._changed_routes)]
        self._changed.clear()
        self._changed_routes.clear()
        return records

    def everything(self) -> Iterator[str]:
        yield record("peers", *self._peers)
        for callers in self._callers.values():
            yield from _callers_records(callers)
        yield from map(self._route_record, self.routes)
        for host, name in self._hosts.items():
            yield record("host", host, name)

    def _note(self, key: tuple[str, ...], text: str) -> None:
        # It goes to the end, so that the records stay in the order of their last changes.
        self._changed.pop(key, None)
        self._changed[key] = text
        self._on_change()

    def _use_callers(self, callers: Callers) -> None:
        name = callers.name
        self._callers_uses[name] += 1
        if self._callers.get(name) is callers:
            return
        self._stop_listening(name)
        self._callers[name] = callers
        self._listeners[name] = partial(self._caller_changed, name)
        callers.listeners.append(self._listeners[name])
        self._note(("callers", name), "|".join(_callers_records(callers)))

    def _release_callers(self, name: str) -> None:
        self._callers_uses[name] -= 1
        if not self._callers_uses[name]:
            del self._callers_uses[name]
            self._stop_listening(name)
            self._note(("callers", name), record("forget_callers", name))

    def _stop_listening(self, name: str) -> None:
        if callers := self._callers.pop(name, None):
            callers.listeners.remove(self._listeners.pop(name))

    def _caller_changed(self, name: str, address: str, admitted: bool) -> None:
        self._note(("caller", name, address), record("caller", name, address, int(admitted)))

    def _route_record(self, name: str) -> str:
        if name not in self.routes:
            return record("remove", name)
        workload, slots, peer = self.routes[name]
        settings = workload.settings
        taken = self._taken.get(name, {})
        pods: list[object] = []
        for pod in workload.ready:
            free = "" if slots is None else max(0, slots.get(pod.name, 0) - taken.get(pod.name, 0))
            pods += _pod_fields(workload, pod.name, pod.address, free)
        if peer:
            pods += _pod_fields(workload, _PEER, peer.address, "" if peer.slots is None else peer.slots)
        digest = hashlib.sha1(record(name).encode(), usedforsecurity=False).hexdigest().upper()
        return record(
            *(
                "route",
                name,
                digest,
                workload.protocol,
                settings.queue_depth,
                settings.queue_timeout,
                *_timeouts(settings),
            ),
            *(int(not workload.scaled), workload.callers.name if workload.callers else "", int(bool(workload.ready))),
            *pods,
        )


def _callers_records(callers: Callers) -> Iterator[str]:
    # They come in order, and do not overlap.
    bounds = [ip for network in callers.networks for ip in (network.network_address, network.broadcast_address)]
    yield record("callers", callers.name, *(f"{ip.version}{ip.packed.hex()}" for ip in bounds))
    # One record for all, as no request moves while a worker reads a message.
    yield record("admitted", callers.name, *callers.addresses)


def _pod_fields(workload: Workload, name: str, address: str, slots: int | str) -> list[object]:
    host, _, port = address.rpartition(":")
    try:
        return [name, ip_address(host.strip("[]")), int(port), slots]
    except ValueError:
        log.warning("HAProxy needs an IP address to send requests to", workload=workload.name, address=address)
        return []


def _timeouts(settings: Settings) -> tuple[int, int, float]:
    """How long a pod may be silent, in milliseconds, and the same for a stream. Then the seconds for the whole."""
    start_s, idle_s, whole_s = settings.timeouts

    def limit_ms(seconds: float) -> int:
        return math.ceil(min((seconds or math.inf) * 1000, (whole_s or math.inf) * 1000, _NO_LIMIT_MS))

    return limit_ms(max(start_s, idle_s)), limit_ms(idle_s), whole_s
