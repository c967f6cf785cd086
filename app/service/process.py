"""The life of a `tidebook run` process: it starts its roles, keeps them running, and drains them on a signal."""

import asyncio
import gc
import resource
import signal
import socket
from contextlib import AsyncExitStack, suppress
from functools import partial

from tidebook.app.config.address import Address
from tidebook.app.service.admin import Admin
from tidebook.app.service.gateway_wiring import Drain
from tidebook.app.service.hangup import Hangups
from tidebook.app.service.health import Health
from tidebook.app.service.options import LOG_ROLES, Options
from tidebook.app.service.reload import ConfigFile, SourcesFile, keep_reloading
from tidebook.app.service.wiring import wire
from tidebook.app.web.server import listen
from tidebook.consumers.role import cancel, log
from tidebook.domain.errors import BadInput
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.runtime.clock import SteadyClock

DEFAULT_ADMIN = Address("127.0.0.1", 9091)
# How long a frozen database is waited for once the process is stopping.
STOPPING_PATIENCE_S = 3


async def run(options: Options, file: ConfigFile | SourcesFile | None) -> None:
    """Runs until a signal. A second signal cuts the draining short. `kill -HUP` has it read the file again."""
    if options.kafka and options.database.embedded and set(options.roles) & set(LOG_ROLES):
        raise BadInput(
            "With --kafka, the decider, the relay and the compactor need Postgres: give --db postgresql://..."
        )
    _raise_file_limit()
    signals = _catch_stop_signals()
    reload_asked = asyncio.Event()
    hangups = Hangups(stop=partial(signals.put_nowait, signal.SIGHUP), reload=reload_asked.set)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(cancel, asyncio.create_task(hangups.watch_terminal()))
        clock = SteadyClock()
        health = Health()
        # Health checks are answered from the start, since opening a platform can take a while.
        admin = Admin(health, clock, _log_to_show(options))
        admin_listener = stack.enter_context(_listen_for_admin(options.admin))
        await stack.enter_async_context(admin.serving(admin_listener))

        signalled = asyncio.create_task(signals.get())
        wiring = asyncio.create_task(wire(options, stack, admin, clock))
        await _wait_for_first(signalled, wiring)
        if not wiring.done():
            await cancel(wiring)
            return
        service = wiring.result()

        # Otherwise the collector walks every workload's windows many times a second, and each walk can delay a wake.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        urls = {role: f"http://{address}" for role, address in options.traffic_addresses.items()}
        log.info("Running", roles=",".join(options.roles), admin=f"http://{Address.of(admin_listener)}", **urls)
        tasks = [asyncio.create_task(health.keep_running(name, role)) for name, role in service.roles.items()]
        tasks.append(asyncio.create_task(keep_reloading(reload_asked, file, service.platform)))
        if isinstance(file, SourcesFile):
            tasks.append(asyncio.create_task(file.watch(reload_asked)))
        stack.push_async_callback(cancel, *tasks)
        stack.callback(options.database.limit_waits, STOPPING_PATIENCE_S)
        await _wait_for_first(signalled, *tasks)

        log.info("Stopping")
        health.stopping = True
        signalled_again = asyncio.create_task(signals.get())
        platform = service.platform
        if isinstance(platform, LocalPlatform):
            signalled_again.add_done_callback(lambda _: platform.hurry())
        # All roles keep running during the drain, because a waiting request may still need its pod started.
        await _wait_for_first(signalled_again, asyncio.create_task(_drain(service.drains)))
    log.info("Stopped")


def _raise_file_limit() -> None:
    """Each request through the gateway takes two sockets, and the usual soft limit is 1,024."""
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _catch_stop_signals() -> asyncio.Queue[int]:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


def _listen_for_admin(address: Address | None) -> socket.socket:
    """If the default port is taken, any free one will do, so that several processes can share a machine."""
    if address is not None:
        return listen("admin", *address)
    try:
        return listen("admin", *DEFAULT_ADMIN)
    except BadInput:
        return listen("admin", DEFAULT_ADMIN.host, 0)


def _log_to_show(options: Options) -> str | None:
    """The URL that the API reads. With Kafka the log is in Postgres, so an SQLite file here is some other log."""
    database = options.database
    if options.report_to:
        return None
    if database.embedded:
        return None if options.kafka else database.name
    return database.url.render_as_string(hide_password=False)


async def _wait_for_first(*tasks: asyncio.Task[object]) -> None:
    """Waits until one task ends, and raises its error if it failed."""
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


async def _drain(drains: list[Drain]) -> None:
    for drain in drains:
        await drain()
