"""What `tidebook run` is asked to do: which roles, on which platform, at which addresses."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from tidebook.app.config.address import Address
from tidebook.app.config.workloads import Config
from tidebook.app.service.gateway_wiring import GatewayOptions
from tidebook.consumers.compactor import Ages
from tidebook.infra.bus.kafka import KafkaSettings
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.store.database import Database

# These roles work only on the log, so a process that has no others needs no platform.
LOG_ROLES = ("decider", "relay", "compactor")


def roles_for(
    gateway: bool = True, stats: bool = False, pools: bool = False, shadow: bool = False, collector: bool = False
) -> tuple[str, ...]:
    """All the roles of a service that has these servers. With a collector, the gateways are other processes."""
    if shadow:
        return "decider", "compactor", "watcher", "scraper"
    roles = [*LOG_ROLES, "executor", "watcher"]
    if gateway or stats:
        roles += ["scraper", "prober"]
    if gateway:
        roles.append("collector" if collector else "gateway")
    if stats:
        roles.append("stats")
    if pools:
        roles.append("pools")
    return tuple(roles)


@dataclass(frozen=True)
class CollectorOptions:
    """Where the role `collector` listens, or where a gateway on its own finds it."""

    address: Address
    secret_file: Path


@dataclass(frozen=True)
class Options:
    roles: Collection[str]
    database: Database
    # None if the process has only LOG_ROLES.
    platform: Config | ClusterSettings | None
    kafka: KafkaSettings | None
    admin: Address | None
    gateway: GatewayOptions
    stats: Address
    pools: Address
    collector: CollectorOptions | None
    # If set, the process is only a gateway, and has neither the log nor the bus.
    report_to: CollectorOptions | None
    # Where reports on the stats socket may come from, besides the activators' pods.
    stats_from: tuple[IPv4Network | IPv6Network, ...]
    advertise: str | None
    pass_stats_to: str | None
    instance: str | None
    ages: Ages

    @property
    def traffic_addresses(self) -> dict[str, Address]:
        """Where each of this process's roles that takes traffic listens."""
        addresses = {"gateway": self.gateway.address, "stats": self.stats, "pools": self.pools}
        if self.collector:
            addresses["collector"] = self.collector.address
        return {role: address for role, address in addresses.items() if role in self.roles}
