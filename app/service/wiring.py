"""How the roles fit together. This is the one place where they are given their clock, store, bus and platform.

Roles talk to each other through the bus, so they can share one process or, with Kafka, each have their own:

    watcher, scraper, prober   observe the platform, and report what they see
    poller                     reads the named signals, in each process that has a watcher
    gateway, stats, pools      take traffic, and report its load
    collector                  passes on the reports of gateways that have no bus
    decider                    turns those observations into events in the log
    relay                      publishes the events, and the commands that follow from them
    executor                   applies the commands to the platform, and reports the results
    compactor                  repacks the log, and drops what is past retention

Within one process, an urgent sample also goes straight to the decider, a commit to the relay, and its commands to the
executor.
Nothing is started here: `process.py` runs what `wire` returns.
"""

import asyncio
import itertools
import re
import socket
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from random import Random

from tidebook.app.config.address import Address
from tidebook.app.config.workloads import Config
from tidebook.app.service.admin import Admin
from tidebook.app.service.gateway_wiring import Drain, GatewayWiring
from tidebook.app.service.options import CollectorOptions, Options
from tidebook.app.web.callers import cluster_callers
from tidebook.app.web.server import listen
from tidebook.consumers.collector.client import CollectorClient
from tidebook.consumers.collector.server import Collector
from tidebook.consumers.collector.silence import SilentGateways
from tidebook.consumers.compactor import Compactor
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.executor import Executor
from tidebook.consumers.poller.poller import Poller
from tidebook.consumers.pools.server import PoolServer
from tidebook.consumers.prober import Prober
from tidebook.consumers.relay import Relay
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Role
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.consumers.shortcut import Shortcut
from tidebook.consumers.stats import StatsServer
from tidebook.consumers.watcher import Watcher
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.base import Bus
from tidebook.infra.bus.kafka import KafkaBus
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.fission.signing import Signer
from tidebook.infra.kubernetes import peers
from tidebook.infra.kubernetes.api import ROUTES, STATUSES
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.platform import KubernetesPlatform
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.runtime.tokens import private_folder, token
from tidebook.infra.signals.clients import connect
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer

# How long a frozen database is waited for before it counts as unavailable.
PATIENCE_S = 30


@dataclass(frozen=True)
class Wired:
    # By the name that health checks show: the roles that were asked for, and the background work that they need.
    roles: dict[str, Role]
    # To be awaited in this order when the process stops.
    drains: list[Drain]
    platform: Platform | None = None


async def wire(options: Options, stack: AsyncExitStack, admin: Admin, clock: Clock) -> Wired:
    """Whatever it opens is closed with `stack`."""
    if options.report_to:
        return await _wire_gateway_alone(options, options.report_to, stack, clock)
    database = options.database
    database.limit_waits(PATIENCE_S)
    stack.callback(database.close)
    instance = _instance_name(options, stack)
    bus: Bus = KafkaBus(options.kafka, instance, clock) if options.kafka else await _memory_bus(database, clock)
    stack.push_async_callback(bus.aclose)

    if options.platform is None:
        roles = _log_roles(options, Relay(Outbox(database), bus), bus, clock, instance, None)
        return Wired({name: roles[name] for name in options.roles}, [])

    # The ports come first, so that one that is taken stops the process before it has touched a pod.
    gateway = GatewayWiring(options.gateway, stack) if "gateway" in options.roles else None
    addresses = {role: address for role, address in options.traffic_addresses.items() if role != "gateway"}
    listeners = {role: stack.enter_context(listen(role, *address)) for role, address in addresses.items()}
    platform, background = await _open_platform(options.platform, options.roles, stack, clock)
    if isinstance(options.platform, ClusterSettings) and isinstance(platform, KubernetesPlatform):
        callers = cluster_callers(options.platform, platform.autoscaler_kind)
        admin.take_kubernetes_tokens(await stack.enter_async_context(callers))
    admin.take_overrides(platform)
    admin.take_samples(platform, bus)
    shortcut = Shortcut(clock)
    reporter = Reporter(bus, shortcut.offer)
    stack.push_async_callback(_flush, reporter)
    executor = Executor(platform, bus, reporter, clock)
    roles = _log_roles(options, Relay(Outbox(database), bus, executor.offer), bus, clock, instance, shortcut)
    roles |= _observer_roles(platform, bus, reporter, clock) | {"executor": executor.run}

    drains: list[Drain] = []
    leader = None
    # On one machine every gateway also runs a pool leader, which the others call as Fission's router would.
    if "gateway" in options.roles and isinstance(options.platform, Config):
        listeners["pools"] = stack.enter_context(listen("pools", "127.0.0.1", 0))
    if "pools" in listeners:
        pool_server = _pool_server(options, platform, reporter, clock, listeners["pools"])
        leader = pool_server.leader
        roles["pools"] = pool_server.run
        # Health checks and metrics know the pool leader by this name.
        background["keeper"] = partial(leader.take_share, bus)
        if isinstance(options.platform, Config):
            background["pools"] = partial(_once_there_are_pools, platform, pool_server.run)
            background["keeper"] = partial(_once_there_are_pools, platform, background["keeper"])
        drains.append(pool_server.drain)
    if gateway:
        wired = await gateway.wire(platform, reporter, clock, instance, leader)
        background |= wired.roles
        roles |= wired.roles
        # The pool server drains last, as the gateway needs it.
        drains = wired.drains + drains
    if isinstance(platform, KubernetesPlatform) and "stats" in listeners:
        admits = partial(_may_report_stats, options, platform)
        stats = StatsServer(platform, reporter, clock, instance, listeners["stats"], options.pass_stats_to, admits)
        roles["stats"] = stats.run
    if isinstance(platform, KubernetesPlatform) and options.collector and "collector" in listeners:
        silent = SilentGateways(partial(peers.gateway_pods, platform.context), platform.inventory, reporter, clock)
        stack.push_async_callback(silent.aclose)
        roles["collector"] = Collector(bus, silent, options.collector.secret_file, listeners["collector"]).run

    # No service can do without a watcher. So a list of roles that was written before it had signals gets them polled.
    if "watcher" in options.roles:
        background["poller"] = Poller(platform, bus, reporter, clock, Random(), connect).run
    background["reports"] = reporter.run
    return Wired(background | {name: roles[name] for name in options.roles}, drains, platform)


async def _wire_gateway_alone(
    options: Options, collector: CollectorOptions, stack: AsyncExitStack, clock: Clock
) -> Wired:
    if options.platform is None:
        raise ValueError("A gateway needs a platform.")
    gateway = GatewayWiring(options.gateway, stack)
    client = CollectorClient(str(collector.address), collector.secret_file)
    stack.push_async_callback(client.aclose)
    platform, background = await _open_platform(options.platform, options.roles, stack, clock)
    reporter = Reporter(client)
    stack.push_async_callback(_flush, reporter)
    wired = await gateway.wire(platform, reporter, clock, _instance_name(options, stack), None)
    return Wired(background | wired.roles | {"reports": reporter.run}, wired.drains, platform)


def _may_report_stats(options: Options, platform: KubernetesPlatform, ip: str) -> bool:
    is_named = any(ip_address(ip) in network for network in options.stats_from)
    return is_named or peers.is_activator(platform.context, ip)


def _log_roles(
    options: Options, relay: Relay, bus: Bus, clock: Clock, instance: str, shortcut: Shortcut | None
) -> dict[str, Role]:
    database = options.database
    writer = Writer(database, relay.publishes)
    # A process with no relay sends no commands, not even to its own executor.
    on_events = relay.take if "relay" in options.roles else lambda _: None
    read = partial(reading, database)
    return {
        # Each attempt gets a new decider, so that only the log outlives a failure.
        "decider": lambda beat: Decider(writer, read, bus, clock, instance, on_events, shortcut).run(beat),
        "relay": relay.run,
        "compactor": Compactor(database, options.ages, clock).run,
    }


def _observer_roles(platform: Platform, bus: Bus, reporter: Reporter, clock: Clock) -> dict[str, Role]:
    return {
        "watcher": Watcher(platform.inventory, bus, reporter, clock).run,
        "scraper": Scraper(platform, bus, reporter, clock, Random()).run,
        "prober": Prober(platform.inventory, bus, reporter, clock).run,
    }


def _pool_server(
    options: Options, platform: Platform, reporter: Reporter, clock: Clock, listener: socket.socket
) -> PoolServer:
    """It answers the API of Fission's executor. Calls are signed with Fission's secrets, or else with our token."""
    fission = options.platform.fission if isinstance(options.platform, ClusterSettings) else None
    signer = Signer(fission.secrets if fission else [token().encode()], "executor")
    address = Address.of(listener).reachable
    if fission and options.advertise:
        address = address._replace(host=options.advertise)
    return PoolServer(platform, reporter, clock, str(address), signer, listener)


async def _once_there_are_pools(platform: Platform, role: Role, beat: Beat) -> None:
    """A reload may bring the first pool."""
    while not platform.inventory.pools:
        beat()
        await asyncio.sleep(0.5)
    await role(beat)


async def _open_platform(
    settings: Config | ClusterSettings, roles: Collection[str], stack: AsyncExitStack, clock: Clock
) -> tuple[Platform, dict[str, Role]]:
    """Returns the platform, and the background work that keeps it up to date."""
    if isinstance(settings, Config):
        supervise = "gateway" in roles or "executor" in roles
        local = LocalPlatform(settings.state_folder, settings.declared, clock, supervise)
        await local.open()
        stack.push_async_callback(local.close)
        return local, {"pods": local.run, "disk": local.check_disk}

    writes = None
    if "executor" in roles:
        writes = STATUSES
    elif "gateway" in roles:
        # Gateways also write the endpoints, so that traffic depends on no other process.
        writes = ROUTES
    cluster = KubernetesPlatform(settings, clock, writes)
    stack.push_async_callback(cluster.close)
    await cluster.open()
    return cluster, {"pods": cluster.run, "cluster": cluster.check_connection}


async def _memory_bus(database: Database, clock: Clock) -> MemoryBus:
    """The bus gets as many partitions as the log has, since the log may have been started with Kafka."""
    bus = MemoryBus(clock)
    with suppress(Unavailable):
        database.check(create=True)
        # Taking the decider's lock here stops a second copy of the service before it touches the first one's pods.
        with database.deciding(alone=True), reading(database) as reader:
            bus.partitions = len(reader.heads()) or bus.partitions
    return bus


async def _flush(reporter: Reporter) -> None:
    with suppress(Unavailable, BadInput, TimeoutError):
        async with asyncio.timeout(1):
            await reporter.flush()


def _instance_name(options: Options, stack: AsyncExitStack) -> str:
    """A name for this process that no other has, and that it gets again after a restart."""
    if options.instance:
        return options.instance
    if not (options.kafka or options.report_to):
        # Only one process writes to such a log, so any fixed name will do.
        return "gateway"
    roles = ".".join(sorted(role[:3] for role in options.roles))
    folder = private_folder()
    prefix = options.kafka.prefix if options.kafka else "tidebook"
    # The lowest number that no running process on this machine has locked.
    for number in itertools.count():
        if lock := try_lock(folder / f"{prefix}.{roles}.{number}"):
            stack.enter_context(lock)
            break
    host = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())
    return f"{host}-{roles}-{number}"
