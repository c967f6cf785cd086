"""Makes the routes by which several gateways keep one hard limit: one admits a workload, and the others pass it on.

There are no sockets here, and no time but the loop's, so it also runs in a simulation.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable

from tidebook.consumers.gateway.agreement import LOST_S, SPLIT_S, Agreement, NoReport, Ownership, PeerReport
from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.consumers.gateway.proxy import Peer, Proxy, Route
from tidebook.consumers.role import cancel, log, wait
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.runtime import telemetry

# How often each other gateway is asked, and how often while requests are held or slots are kept for a handover.
ASK_S = 0.25
HURRIED_ASK_S = 0.02
# While no workload has a hard limit, nothing depends on the answers.
IDLE_ASK_S = 1.0
# After a stall of this length, a gateway assumes that the others have given it up.
STALL_S = LOST_S / 2
# A lone proxy is taken to know the pods that were ready here for this long before its last report.
KNOWN_POD_S = 0.5

# Asks the gateway at that address for its report. It returns within a second.
Ask = Callable[[str], Awaitable[PeerReport | NoReport]]


def route_alone(workload: Workload) -> Route:
    """The route of a gateway that has the workload's pods to itself."""
    limit = workload.settings.container_concurrency
    return Route(workload, {pod.name: limit for pod in workload.ready} if limit else None)


class Sharing:
    def __init__(
        self, own_id: str, proxy: Proxy, list_gateways: Callable[[], Collection[str] | None], ask: Ask
    ) -> None:
        """`list_gateways` gives the addresses of the peer ports, or None if they are not known yet."""
        self._proxy = proxy
        self._list_gateways = list_gateways
        self._ask = ask
        self._time = asyncio.get_running_loop().time
        self._agreement = Agreement(own_id, self._time())
        # What the routes were last made from.
        self._ownership = Ownership()
        self._leftovers: dict[str, Counter[str]] = {}
        self._leftovers_changed_at = 0.0
        self._ran_at = self._time()
        # For each workload with a hard limit, since when each of its pods has been ready.
        self._ready_since: dict[str, dict[str, float]] = {}
        self._reroute: Callable[[str], None] = lambda name: None
        self._peer_ips: frozenset[str] = frozenset()
        # The addresses of the gateways that have been warned of.
        self._lost: set[str] = set()
        self._changed = asyncio.Event()
        self._agreed = asyncio.Event()
        self._announced = asyncio.Event()
        proxy.is_stalled = self._is_stalled

    def route(self, workload: Workload) -> Route:
        name = workload.name
        limit = workload.settings.container_concurrency
        if not limit:
            self.forget(name)
            return Route(workload)
        before = self._ready_since.get(name, {})
        ready_since = self._ready_since[name] = {pod.name: before.get(pod.name, self._time()) for pod in workload.ready}
        if self._is_stalled():
            return Route(workload, {})
        if not self._admits(name):
            address = self._ownership.address_of(self._ownership.owner(name))
            return Route(workload, {}, Peer(address) if address else None)
        taken = self._leftovers.get(name, Counter())
        slots = {pod: max(0, limit - taken[pod]) for pod in ready_since}
        lone_proxy = self._ownership.lone_proxy_for(name)
        if lone_proxy is None:
            return Route(workload, slots)
        # Nothing can stop it from admitting its own callers, so the pods that it knows are reached through it.
        its_pods = {pod for pod, since in ready_since.items() if since <= lone_proxy.heard_at - KNOWN_POD_S}
        peer = Peer(lone_proxy.address, limit * len(its_pods)) if its_pods else None
        return Route(workload, {pod: free for pod, free in slots.items() if pod not in its_pods}, peer)

    def forget(self, name: str) -> None:
        self._ready_since.pop(name, None)

    def report(self, awake: Iterable[RequestCounts]) -> PeerReport:
        leftovers = {}
        for counts in awake:
            name = counts.workload.name
            if counts.in_flight and name in self._ready_since and not self._admits(name):
                leftovers[name] = dict(counts.in_flight)
        agreement = self._agreement
        return PeerReport(agreement.id, agreement.leaving, agreement.announced, agreement.agreed, leftovers)

    def prepare(self, reroute: Callable[[str], None]) -> None:
        """Call it before the proxy serves: one that is adopted must go on taking the requests of other gateways.

        `reroute` is called with the name of each workload whose route may have changed.
        """
        self._reroute = reroute
        self._follow_platform()

    async def run(self) -> None:
        asking: dict[str, asyncio.Task[None]] = {}
        announcing = asyncio.create_task(self._keep_announcing())
        try:
            while True:
                self._follow_platform()
                self._lost.intersection_update(self._agreement.peer_addresses)
                telemetry.LOST_PEERS.set(len(self._lost))
                for address, task in list(asking.items()):
                    if task.done():
                        asking.pop(address).result()
                for address in self._agreement.peer_addresses:
                    if address not in asking:
                        asking[address] = asyncio.create_task(self._keep_asking(address))
                await asyncio.wait([announcing], timeout=ASK_S)
                if announcing.done():
                    announcing.result()
        finally:
            await cancel(announcing, *asking.values())

    async def leave(self) -> None:
        """Hands this gateway's workloads to the others. From then on it passes their requests on."""
        self._agreement.leaving = True
        self._advance()
        if self._ready_since:
            await wait(self._agreed, SPLIT_S)

    def _admits(self, name: str) -> bool:
        owner = self._ownership.owner(name)
        return owner == self._agreement.id or (owner is None and self._ownership.split)

    def _is_stalled(self) -> bool:
        return self._time() - self._ran_at > STALL_S

    def _follow_platform(self) -> None:
        self._notice_stall()
        listed = self._list_gateways()
        if listed is not None:
            self._agreement.list_gateways(listed)
            addresses = {*listed, *self._agreement.peer_addresses}
            ips = frozenset(address.rpartition(":")[0].strip("[]") for address in addresses)
            if ips != self._peer_ips:
                self._peer_ips = ips
                self._proxy.set_peers(ips)
        self._advance()

    def _notice_stall(self) -> None:
        if self._is_stalled():
            self._agreement.forget(self._time())
        self._ran_at = self._time()

    async def _keep_asking(self, address: str) -> None:
        agreement = self._agreement
        fine_at = self._time()
        while address in agreement.peer_addresses:
            asked_in = agreement.round
            asked_at = self._time()
            answer = await self._ask(address)
            self._notice_stall()
            # A question that was open during a stall says nothing of the other gateway.
            if self._time() - asked_at <= STALL_S:
                agreement.hear(address, answer, asked_in, asked_at, self._time())
            self._advance()
            # A gateway that refuses connections has ended, or has not begun, and both are ordinary.
            if isinstance(answer, PeerReport) or answer is NoReport.REFUSED:
                if address in self._lost and isinstance(answer, PeerReport):
                    log.info("Another gateway answers again", gateway=address)
                fine_at = self._time()
                self._lost.discard(address)
            elif address not in self._lost and self._time() - fine_at >= LOST_S + ASK_S:
                log.warning("Going on without another gateway", gateway=address, cause=answer.value)
                self._lost.add(address)
            if agreement.round == asked_in:
                await wait(self._announced, self._pause_s())

    def _pause_s(self) -> float:
        if not self._ready_since:
            return IDLE_ASK_S
        if not self._agreement.agreed and not self._ownership.split:
            return HURRIED_ASK_S
        # A stream may stay in its pod for hours, so the hurry does not last.
        if self._leftovers and self._time() - self._leftovers_changed_at < SPLIT_S:
            return HURRIED_ASK_S
        return ASK_S

    async def _keep_announcing(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            change = self._agreement.change
            await self._proxy.settle()
            self._agreement.announce(change)
            # Only an answer to a new question counts, so the others are asked at once.
            self._announced.set()
            self._announced.clear()
            self._advance()

    def _advance(self) -> None:
        """Brings the routes in line with what is known of the others."""
        agreement = self._agreement
        agreement.advance(self._time())
        ownership = agreement.ownership
        leftovers = agreement.leftovers()
        changed = {name for name in (*leftovers, *self._leftovers) if leftovers.get(name) != self._leftovers.get(name)}
        if changed:
            self._leftovers_changed_at = self._time()
        if ownership.split and not self._ownership.split:
            log.warning("The gateways do not all reach each other, so container-concurrency may be exceeded")
        everything = ownership != self._ownership
        self._ownership = ownership
        self._leftovers = leftovers
        for name in [name for name in self._ready_since if everything or name in changed]:
            self._reroute(name)
        if agreement.announcement_is_due:
            self._changed.set()
        if agreement.agreed:
            self._agreed.set()
        else:
            self._agreed.clear()
