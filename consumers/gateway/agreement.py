"""How the gateways agree on which of them admits each workload that has a hard limit. There is no I/O or clock here.

Each gateway keeps asking all others for their reports. The *members* are the gateways that answer and are not
leaving, and a workload belongs to the member that ranks highest for its name. When the members change, a gateway:

1. holds the requests of each workload that changes hands;
2. announces the new members in its report, once its proxy is holding those;
3. goes on when every other gateway has announced the same, in answer to a question asked after step 2.

So the old gateway has stopped admitting, and the others have stopped passing requests to it, before the new one
begins. No two gateways admit a workload at once, and no requests are passed in a circle.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

# A gateway that has not answered for this long is taken to be gone.
LOST_S = 3.0
# One that refuses connections has ended. Its pods get this long to finish or drop the requests that it had sent.
ENDED_S = 1.0
# Gateways that cannot agree for this long, as when only some of them reach a third, stop holding requests for it.
SPLIT_S = 5.0

# The ids of gateways.
Members = frozenset[str]


class PeerReport(Struct, frozen=True):
    # Made anew each time that the gateway starts.
    id: str
    leaving: bool = False
    # Empty until it has announced any.
    members: Members = frozenset()
    # Whether it has gone on with those members, and holds no requests for a handover.
    agreed: bool = False
    # The requests that it still has in pods, by workload and pod, of the workloads that it does not admit.
    leftovers: dict[str, dict[str, int]] = {}


class NoReport(Enum):
    SILENT = "it does not answer"
    UNKNOWN_CALLER = "it does not know this gateway's address as a gateway's"
    REFUSED = "it refuses connections"
    ONLY_PROXY = "only its proxy is running"


class LoneProxy(NamedTuple):
    """A proxy whose Tidebook has died. It goes on admitting its workloads to the pods that it knew."""

    address: str
    id: str
    # It admits a workload that is its own among each of these.
    lineups: frozenset[Members]
    heard_at: float


class Ownership(NamedTuple):
    """All that the routes depend on, apart from the workloads themselves and the leftovers."""

    # Each set of members since the last agreement. Empty if nothing from before can be relied on.
    lineups: frozenset[Members] = frozenset()
    # The address of each gateway whose proxy is answering, by its id.
    addresses: frozenset[tuple[str, str]] = frozenset()
    lone_proxies: frozenset[LoneProxy] = frozenset()
    split: bool = False

    def owner(self, workload: str) -> str | None:
        """None while the workload is changing hands."""
        return _common_owner(workload, self.lineups)

    def address_of(self, gateway: str | None) -> str | None:
        return min((address for each, address in self.addresses if each == gateway), default=None)

    def lone_proxy_for(self, workload: str) -> LoneProxy | None:
        return next((lone for lone in self.lone_proxies if _common_owner(workload, lone.lineups) == lone.id), None)


def _common_owner(workload: str, lineups: Collection[Members]) -> str | None:
    owners = {max(members, key=lambda member: _rank(member, workload)) for members in lineups}
    return owners.pop() if len(owners) == 1 else None


def _rank(gateway: str, workload: str) -> bytes:
    """This is rendezvous hashing: a gateway that comes or goes moves only its own workloads."""
    return blake2b(f"{gateway} {workload}".encode(), digest_size=8).digest()


@dataclass
class _Peer:
    # Its latest, unless it is lost.
    report: PeerReport | None = None
    heard_at: float = 0.0
    # The `Agreement.round` in which that report was asked for, or in which it was last found lost.
    round: int = -1
    # Why the last question had no answer.
    trouble: NoReport | None = None
    # When it will be given up, if it is failing to answer.
    lost_at: float = math.inf
    lost: bool = False
    lone_proxy: LoneProxy | None = None


class Agreement:
    """One gateway's side. Call `advance` after each change, apply `ownership`, and then `announce` if it is due."""

    def __init__(self, own_id: str, now: float) -> None:
        self.id = own_id
        self.leaving = False
        self.agreed = False
        # The number of the latest change of members, and that of the latest one that has been announced.
        self.change = 0
        self.round = -1
        self.members: Members = frozenset()
        self.announced: Members = frozenset()
        self._lineups: set[Members] = set()
        self._has_routes = False
        self._changed_at = now
        self._split = False
        # None until the platform has given them.
        self._listed: frozenset[str] | None = None
        self._own_addresses: set[str] = set()
        self._peers: dict[str, _Peer] = {}

    @property
    def peer_addresses(self) -> Collection[str]:
        """Those to ask. A gateway that is no longer listed is among them for as long as it answers."""
        return self._peers.keys()

    @property
    def announcement_is_due(self) -> bool:
        return self.round != self.change

    @property
    def ownership(self) -> Ownership:
        answering = {
            (peer.report.id, address)
            for address, peer in self._peers.items()
            if peer.report and peer.trouble in (None, NoReport.ONLY_PROXY)
        }
        return Ownership(
            frozenset(self._lineups if self._has_routes else ()),
            frozenset(answering),
            frozenset(peer.lone_proxy for peer in self._peers.values() if peer.lone_proxy),
            self._split,
        )

    def leftovers(self) -> dict[str, Counter[str]]:
        """The requests that other gateways have in each pod, by workload."""
        leftovers: dict[str, Counter[str]] = {}
        # A gateway with two addresses counts once.
        for report in {report.id: report for report in self._reports()}.values():
            for workload, in_pods in report.leftovers.items():
                leftovers.setdefault(workload, Counter()).update(in_pods)
        return leftovers

    def list_gateways(self, addresses: Collection[str]) -> None:
        """Takes the peer ports that the platform knows of. This gateway's own may be among them."""
        self._listed = frozenset(addresses)
        self._own_addresses &= self._listed
        for address in sorted(self._listed - self._own_addresses):
            self._peers.setdefault(address, _Peer())
        for address, peer in list(self._peers.items()):
            if peer.lost and not peer.lone_proxy and address not in self._listed:
                del self._peers[address]

    def hear(self, address: str, answer: PeerReport | NoReport, asked_in: int, asked_at: float, now: float) -> None:
        """Takes the answer to a question that was asked in that round, and at that time."""
        if address not in self._peers:
            return
        if isinstance(answer, NoReport):
            self._miss(address, answer, asked_in, asked_at, now)
        elif answer.id == self.id:
            self._own_addresses.add(address)
            del self._peers[address]
        elif answer.members:
            self._peers[address] = _Peer(answer, asked_at, asked_in)
        else:
            # It is starting, and may have adopted a proxy that still has the routes from before.
            self._miss(address, NoReport.ONLY_PROXY, asked_in, asked_at, now)

    def forget(self, now: float) -> None:
        """This gateway has been stalled for so long that the others may have given it up."""
        self._has_routes = False
        self._split = False
        self._begin_change(self.members, now)
        for address, peer in self._peers.items():
            self._peers[address] = _Peer(trouble=peer.trouble, lost=peer.lost, lone_proxy=peer.lone_proxy)

    def advance(self, now: float) -> None:
        members = self._present_members()
        if members != self.members:
            self._begin_change(members, now)
        if self.agreed:
            return
        if not self.announcement_is_due and self._listed is not None and all(map(self._agrees, self._peers.values())):
            self.agreed = self._has_routes = True
            self._lineups = {members}
            self._split = False
        elif now - self._changed_at >= SPLIT_S:
            self._split = True

    def announce(self, change: int) -> None:
        """Call it once the proxy has the routes of the `ownership` that followed that change."""
        if change == self.change:
            self.announced = self.members
            self.round = change

    def _reports(self) -> Iterator[PeerReport]:
        return (peer.report for peer in self._peers.values() if peer.report)

    def _present_members(self) -> Members:
        is_leaving = {report.id: report.leaving for report in self._reports()} | {self.id: self.leaving}
        # If all are leaving, their last requests still need a gateway to admit them.
        return frozenset(gateway for gateway in is_leaving if not is_leaving[gateway]) or frozenset(is_leaving)

    def _begin_change(self, members: Members, now: float) -> None:
        self.members = members
        self.agreed = False
        self.change += 1
        self._changed_at = now
        if self._split:
            # Without an agreement, the set of lineups could otherwise grow for ever.
            self._lineups.clear()
            self._has_routes = False
        self._lineups.add(members)

    def _agrees(self, peer: _Peer) -> bool:
        if peer.lost:
            # One that refused may have started since, and have found this gateway not yet listening.
            return peer.trouble is not NoReport.REFUSED or peer.round == self.round
        return peer.report is not None and peer.round == self.round and peer.report.members == self.members

    def _miss(self, address: str, cause: NoReport, asked_in: int, asked_at: float, now: float) -> None:
        peer = self._peers[address]
        report = peer.report
        peer.trouble = cause
        if cause is NoReport.ONLY_PROXY and peer.lone_proxy:
            peer.lost_at = math.inf
            return
        if cause is not NoReport.REFUSED:
            patience_s = LOST_S
        elif peer.lone_proxy or (report and (report.id in self.members or report.leftovers)):
            patience_s = ENDED_S
        else:
            patience_s = 0.0
        peer.lost_at = min(peer.lost_at, asked_at + patience_s)
        if now < peer.lost_at:
            return
        lone_proxy = None
        if cause is NoReport.ONLY_PROXY and report and report.agreed:
            lone_proxy = LoneProxy(address, report.id, frozenset({report.members, *self._lineups}), peer.heard_at)
        self._peers[address] = _Peer(round=asked_in, trouble=cause, lost=True, lone_proxy=lone_proxy)
