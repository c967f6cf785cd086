"""`tidebook run`: the one place where roles are given their clock, store, bus and platform."""

import asyncio
import gc
import itertools
import logging
import re
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

import structlog
from prometheus_client import REGISTRY

from tidebook.app.config.address import Address
from tidebook.app.config.workloads import Config
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import TRAFFIC, Health
from tidebook.app.web.access import private_folder, token
from tidebook.app.web.server import listen
from tidebook.consumers.compactor import Ages, Compactor
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.executor import Executor
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.consumers.pools.server import ExecutorServer
from tidebook.consumers.prober import Prober
from tidebook.consumers.relay import Relay
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock, Role, cancel, log
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.consumers.stats import StatsServer
from tidebook.consumers.watcher import Watcher
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.base import Bus
from tidebook.infra.bus.kafka import KafkaBus, KafkaSettings
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.fission.signing import Signer
from tidebook.infra.kubernetes.api import ROUTES, STATUSES
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.platform import KubernetesPlatform
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.clock import SteadyClock
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer

Drain = Callable[[], Awaitable[None]]
BOOK_ROLES = ("decider", "relay", "compactor")
# How long a database that has frozen is waited for, while running and while stopping.
PATIENCE_S, STOPPING_PATIENCE_S = 30, 3
DEFAULT_ADMIN = Address("127.0.0.1", 9091)


def roles_for(gateway: bool = True, stats: bool = False, pools: bool = False, shadow: bool = False) -> tuple[str, ...]:
    if shadow:
        return "decider", "compactor", "watcher", "scraper"
    serving = ["gateway"] * gateway + ["stats"] * stats + ["pools"] * pools
    return *BOOK_ROLES, "executor", "watcher", *["scraper", "prober"] * (gateway or stats), *serving


@dataclass(frozen=True)
class Options:
    roles: Collection[str]
    database: Database
    # None for roles that never see a pod.
    platform: Config | ClusterSettings | None
    kafka: KafkaSettings | None
    admin: Address | None
    gateway: Address
    stats: Address
    pools: Address
    advertise: str | None
    pass_stats_to: str | None
    instance: str | None
    ages: Ages


def configure_logging(as_json: bool) -> None:
    renderer = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        if as_json
        else [
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback)
        ]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *renderer],
        logger_factory=lambda *_: logging.getLogger("tidebook"),
    )
    # A line that cannot be written, as on a full disk, is dropped. It must not fail the work that it tells of.
    logging.raiseExceptions = False
    own = logging.getLogger("tidebook")
    own.handlers, own.propagate = [logging.StreamHandler(sys.stderr)], False
    own.setLevel(logging.DEBUG)
    # These log each retry and each caller that hangs up. The roles say once what matters.
    for name in ("aiokafka", "aiohttp", "psycopg", "sqlalchemy"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


async def run(options: Options) -> None:
    """Until it is signalled."""
    if options.kafka and options.database.embedded and set(options.roles) & set(BOOK_ROLES):
        raise BadInput(
            "With --kafka, the decider, the relay and the compactor need Postgres: give --db postgresql://..."
        )
    # Each request through the gateway takes two sockets, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signals: asyncio.Queue[int] = asyncio.Queue()
    # A terminal that closes must not leave pods behind, unless nohup has said to go on.
    for number in signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with AsyncExitStack() as stack:
        clock, health, listener = SteadyClock(), Health(), stack.enter_context(_listen_for_admin(options.admin))
        await stack.enter_async_context((admin := Admin(health, clock, _log_to_show(options))).serving(listener))
        stopping, wiring = asyncio.create_task(signals.get()), asyncio.create_task(_wire(options, stack, admin, clock))
        await _first(stopping, wiring)
        if not wiring.done():
            return await cancel(wiring)
        roles, drains = wiring.result()
        # Collections would otherwise walk every workload's windows many times a second, and stall a wake for as long.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        listening = {name: f"http://{getattr(options, name)}" for name in TRAFFIC if name in options.roles}
        log.info(
            "Running",
            roles=",".join(options.roles),
            admin=f"http://{Address(*listener.getsockname()[:2])}",
            **listening,
        )
        tasks = [asyncio.create_task(health.keep_running(name, role)) for name, role in roles.items()]
        stack.push_async_callback(cancel, *tasks)
        stack.callback(options.database.limit_waits, STOPPING_PATIENCE_S)
        await _first(stopping, *tasks)
        log.info("Stopping")
        health.stopping = True
        # The other roles go on meanwhile: a waiting request may still need its pod started.
        await _first(asyncio.create_task(signals.get()), asyncio.create_task(_drain(drains)))
    log.info("Stopped")
    return None


async def _drain(drains: list[Drain]) -> None:
    for drain in drains:
        await drain()


def _log_to_show(options: Options) -> str | None:
    """With Kafka the log is in Postgres, so an SQLite file that happens to be here is some other log."""
    database = options.database
    if database.embedded:
        return None if options.kafka else database.name
    return database.url.render_as_string(hide_password=False)


async def _first(*tasks: "asyncio.Task[object]") -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


async def _wire(
    options: Options, stack: AsyncExitStack, admin: Admin, clock: Clock
) -> tuple[dict[str, Role], list[Drain]]:
    database, wanted = options.database, options.roles
    database.limit_waits(PATIENCE_S)
    stack.callback(database.close)
    # Without Kafka only one process writes to a log, so any lasting name will do.
    instance = options.instance or (
        _claim_instance_name(options.kafka.prefix, wanted, stack) if options.kafka else "gateway"
    )
    bus: Bus = KafkaBus(options.kafka, instance, clock) if options.kafka else await _memory_bus(database, clock)
    stack.push_async_callback(bus.aclose)
    outbox, read = Outbox(database), partial(reading, database)
    roles: dict[str, Role] = {
        # A new one for each attempt, so that nothing outlives a failure but the log.
        "decider": lambda beat: Decider(Writer(database), read, bus, clock, instance, outbox.ring).run(beat),
        "relay": Relay(outbox, bus).run,
        "compactor": Compactor(database, options.ages, clock).run,
    }
    if options.platform is None:
        return {name: roles[name] for name in wanted}, []

    listeners = {name: stack.enter_context(listen(name, *getattr(options, name))) for name in TRAFFIC if name in wanted}
    platform, background = await _open_platform(options.platform, wanted, stack, clock)
    admin.take_overrides(platform)
    reporter, leader = Reporter(bus), None
    drains: list[Drain] = []
    stack.push_async_callback(_flush, reporter)
    roles |= {
        "executor": Executor(platform, bus, reporter, clock).run,
        "watcher": Watcher(platform.inventory, bus, reporter, clock).run,
        "scraper": Scraper(platform, bus, reporter, clock, Random()).run,
        "prober": Prober(platform.inventory, bus, reporter, clock).run,
    }
    # On one machine the gateways keep the pools' slots, and reach each other as Fission's router would.
    if "gateway" in wanted and isinstance(options.platform, Config) and platform.inventory.pools:
        listeners["pools"] = stack.enter_context(listen("pools", *options.pools._replace(host="127.0.0.1", port=0)))
    if listener := listeners.get("pools"):
        fission = options.platform.fission if isinstance(options.platform, ClusterSettings) else None
        signer = Signer(fission.secrets if fission else [token().encode()], "executor")
        address = Address(*listener.getsockname()[:2]).reachable
        address = address._replace(host=(fission and options.advertise) or address.host)
        server = ExecutorServer(platform, reporter, clock, str(address), signer, listener)
        roles["pools"], leader = server.run, server.leader
        background |= {"pools": server.run, "keeper": partial(leader.take_share, bus)}
        drains.append(server.drain)
    if "gateway" in wanted:
        roles["gateway"] = (gateway := Gateway(platform, reporter, clock, instance, listeners["gateway"], leader)).run
        # Until no Service leads here any more, callers go on arriving.
        drains[:0] = partial(platform.wait_until_unrouted, listeners["gateway"]), gateway.drain
        REGISTRY.register(telemetry.InFlight(gateway.in_flight))
        REGISTRY.register(telemetry.Traffic(lambda: platform.hooks.traffic() if platform.hooks.traffic else {}))
    if "stats" in wanted:
        roles["stats"] = StatsServer(platform, reporter, clock, instance, listeners["stats"], options.pass_stats_to).run
    return background | {"reports": reporter.run} | {name: roles[name] for name in wanted}, drains


async def _open_platform(
    chosen: Config | ClusterSettings, roles: Collection[str], stack: AsyncExitStack, clock: Clock
) -> tuple[Platform, dict[str, Role]]:
    """The platform, and the roles that it needs itself."""
    if isinstance(chosen, Config):
        supervise = "gateway" in roles or "executor" in roles
        pools = list(chosen.pools.values())
        local = LocalPlatform(
            chosen.state_folder, chosen.workloads, chosen.programs, clock, supervise, pools, chosen.code
        )
        await local.open()
        stack.push_async_callback(local.close)
        return local, {"pods": local.run, "disk": local.check_disk}
    # Gateways keep the endpoints right too, so that traffic needs no other process.
    cluster = KubernetesPlatform(
        chosen, clock, STATUSES if "executor" in roles else ROUTES if "gateway" in roles else None
    )
    stack.push_async_callback(cluster.close)
    await cluster.open()
    return cluster, {"pods": cluster.run, "cluster": cluster.check_connection}


async def _memory_bus(database: Database, clock: Clock) -> MemoryBus:
    """It has as many partitions as the log, which may have been begun on Kafka."""
    bus = MemoryBus(clock)
    with suppress(Unavailable):
        database.check(create=True)
        # Before any pod is touched: a second copy of the service must leave the first one's alone.
        with database.deciding(alone=True), reading(database) as reader:
            bus.partitions = len(reader.heads()) or bus.partitions
    return bus


async def _flush(reporter: Reporter) -> None:
    with suppress(Unavailable, BadInput, TimeoutError):
        async with asyncio.timeout(1):
            await reporter.flush()


def _claim_instance_name(prefix: str, wanted: Collection[str], stack: AsyncExitStack) -> str:
    """The first name that no running process on this machine has, so a restarted one gets its old name back."""
    roles, folder = ".".join(sorted(role[:3] for role in wanted)), private_folder()
    for number in itertools.count():
        if lock := try_lock(folder / f"{prefix}.{roles}.{number}"):
            stack.enter_context(lock)
            break
    return f"{re.sub(r'[^A-Za-z0-9._-]', '-', socket.gethostname())}-{roles}-{number}"


def _listen_for_admin(address: Address | None) -> socket.socket:
    """Unless an address is given, several processes on one machine must not be in each other's way."""
    if address is None:
        with suppress(BadInput):
            return listen("admin", *DEFAULT_ADMIN)
    return listen("admin", *(address or DEFAULT_ADMIN._replace(port=0)))
