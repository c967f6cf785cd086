"""HAProxy as the gateway's proxy. Tidebook gives it the routes and reads its counts, and touches no request.

One loop does both. In each round it sends every worker what has changed, and takes its report.
"""

import asyncio
import socket
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic, thread_time
from weakref import WeakSet

from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.consumers.gateway.haproxy_tables import FUNCTIONS, Tables
from tidebook.consumers.gateway.proxy import Proxy, Route
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.role import cancel, log
from tidebook.domain.autoscaler import setting_keys
from tidebook.infra.haproxy.master import Absent, NoAnswer
from tidebook.infra.haproxy.process import HAProxy
from tidebook.infra.haproxy.worker import Report, RouteCounts, Worker, record
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.runtime import telemetry

# While there are requests, the counts are read this often. Otherwise HAProxy calls when the first one comes.
BUSY_S = 0.1
# With many busy workloads they are read less often, so that it takes no more than this share of a core.
_CPU_SHARE = 0.02
_IDLE_S = 1.0
_RETRY_S = 0.05
# A report of load does not wait longer than this for fresh counts.
_REFRESH_S = 0.5
# A drain is over after this long with no request.
_QUIET_S = 0.25
_LOOPBACK = "127.0.0.1"


class HAProxyProxy(Proxy):
    def __init__(self, haproxy: HAProxy, leader: PoolLeader | None = None) -> None:
        self._haproxy = haproxy
        self.peer_address = haproxy.peer_address
        self._leader = leader
        self._due = asyncio.Event()
        self._tables = Tables(self._due.set)
        # A removed workload's counts stay until HAProxy has no more of its requests.
        self._counts: dict[str, RequestCounts] = {}
        # The workloads that the last reports covered.
        self._busy: set[str] = set()
        # The pods of each workload that HAProxy may still choose, as it has not been told yet that they are unready.
        self._leaving: defaultdict[str, set[str]] = defaultdict(set)
        self._informed: WeakSet[Worker] = WeakSet()
        self._retired: WeakSet[Worker] = WeakSet()
        # Each is done at the end of the next round that begins.
        self._settling: list[asyncio.Future[None]] = []
        self._open_requests = 0
        self._releases: list[str] = []
        self._problem = "HAProxy has not been reached yet"

    @asynccontextmanager
    async def serving(self, router: Router) -> AsyncIterator[None]:
        self._router = router
        async with AsyncExitStack() as stack:
            await self._serve_own_requests(stack)
            bell = await asyncio.start_unix_server(self._on_bell, self._haproxy.folder.bell)
            stack.callback(bell.close)
            self._informed.clear()
            self._rounds = asyncio.create_task(self._keep_in_step())
            stack.push_async_callback(cancel, self._rounds)
            await self.refresh()
            yield

    def set_route(self, route: Route, counts: RequestCounts) -> None:
        name = route.workload.name
        self._counts[name] = counts
        self._note_leaving(name, route.workload.ready)
        self._tables.set_route(name, route)

    def remove_route(self, name: str) -> None:
        self._note_leaving(name, ())
        self._tables.set_route(name, None)

    def set_host(self, host: str, name: str | None) -> None:
        self._tables.set_host(host, name)

    def set_peers(self, ips: frozenset[str]) -> None:
        self._tables.set_peers(ips)

    async def settle(self) -> None:
        settled = asyncio.get_running_loop().create_future()
        self._settling = [*(future for future in self._settling if not future.done()), settled]
        self._due.set()
        await settled

    async def refresh(self) -> None:
        if self._rounds.done():
            self._rounds.result()
        try:
            async with asyncio.timeout(_REFRESH_S):
                await self.settle()
        except TimeoutError:
            self._problem = self._problem or "HAProxy's counts cannot be read: it is slow to answer"

    async def drain(self, timeout_s: float) -> None:
        await self._haproxy.close_ports()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                quiet_since = monotonic()
                while monotonic() - quiet_since < _QUIET_S and not self._haproxy.is_gone:
                    if not await self._is_idle():
                        quiet_since = monotonic()
                    await asyncio.sleep(_RETRY_S)

    def problem(self) -> str:
        return self._problem

    async def _is_idle(self) -> bool:
        try:
            async with asyncio.timeout(_REFRESH_S):
                await self.settle()
        except TimeoutError:
            return False
        return not (self._open_requests or self._busy) and self._haproxy.is_up_to_date

    async def _serve_own_requests(self, stack: AsyncExitStack) -> None:
        """HAProxy passes calls of functions, and the questions of other gateways, to a built-in proxy."""
        functions, reports = (stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(2))
        self._reports_port = reports.getsockname()[1]
        address = f"{_LOOPBACK}:{functions.getsockname()[1]}"
        builtin = BuiltinProxy(functions, self._leader, reports)
        builtin.set_peers(frozenset([_LOOPBACK]))
        await stack.enter_async_context(builtin.serving(self._router))
        # Each function has a timeout of its own.
        settings = setting_keys.parse({"response-start-timeout": "0s"})
        workload = Workload(name=FUNCTIONS, settings=settings, ready=(Pod("tidebook", address, address, 0),))
        self._tables.set_route(FUNCTIONS, Route(workload))

    def _on_bell(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.close()
        self._due.set()

    def _note_leaving(self, name: str, ready: tuple[Pod, ...]) -> None:
        """A pod must not be stopped as idle while HAProxy can still send it a request."""
        if old := self._tables.routes.get(name):
            self._leaving[name] |= {pod.name for pod in old.workload.ready} - {pod.name for pod in ready}
            self._show_leaving_as_busy(name)

    def _show_leaving_as_busy(self, name: str) -> None:
        in_flight = self._counts[name].in_flight
        for pod in self._leaving.get(name, ()):
            in_flight[pod] = max(1, in_flight[pod])

    async def _keep_in_step(self) -> None:
        while True:
            self._due.clear()
            settling, self._settling = self._settling, []
            try:
                pause_s = await self._round()
            except (NoAnswer, Absent) as error:
                self._settling += [future for future in settling if not future.done()]
                problem = f"HAProxy's counts cannot be read: {str(error) or 'it is not running'}"
                if problem != self._problem:
                    log.warning(problem)
                self._problem = problem
                await asyncio.sleep(_RETRY_S)
                continue
            self._problem = ""
            for future in settling:
                if not future.done():
                    future.set_result(None)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._due.wait()

    async def _round(self) -> float:
        """Returns how long the next may wait."""
        *old_workers, worker = await self._haproxy.workers()
        leaving = {name: set(pods) for name, pods in self._leaving.items()}
        try:
            changes = self._tables.changes()
            # Old workers give up their slots first. So what they have in the pods can only fall after it is read.
            reports = [await self._exchange(old, changes + self._releases, retire=True) for old in old_workers]
            changes += self._tables.set_taken(_requests_in_pods(reports))
            reports.append(await self._exchange(worker, changes))
        except BaseException:
            self._informed.clear()
            raise
        self._releases = [record("release", number) for number in reports[-1].retried]
        for name, pods in leaving.items():
            self._leaving[name] -= pods
            if not self._leaving[name]:
                del self._leaving[name]
        began_s = thread_time()
        self._take(reports, leaving)
        if not self._open_requests and not self._busy:
            return _IDLE_S
        return min(_IDLE_S, max(BUSY_S, (thread_time() - began_s) / _CPU_SHARE))

    async def _exchange(self, worker: Worker, changes: list[str], retire: bool = False) -> Report:
        records = changes
        if worker not in self._informed:
            completes = int(self._router.platform.has_short_hosts)
            reset = record("reset", worker.session, completes, _LOOPBACK, self._reports_port)
            records = [reset, *self._tables.everything()]
        if retire and worker not in self._retired:
            records = [*records, record("retire")]
        try:
            report = await worker.exchange(records)
        except NoAnswer:
            self._haproxy.forget(worker)
            raise
        self._informed.add(worker)
        if retire:
            self._retired.add(worker)
        if report.overdue:
            await worker.cut(report.overdue)
        return report

    def _take(self, reports: list[Report], left: dict[str, set[str]]) -> None:
        """`left` has the workloads whose pods have been shown as busy."""
        self._open_requests = sum(report.open for report in reports)
        by_name: defaultdict[str, list[RouteCounts]] = defaultdict(list)
        period_s = reports[0].period_s
        for report in reports:
            for route in report.routes:
                # Each worker is read at its own moment, so their periods differ a little.
                scale = period_s / report.period_s if report.period_s else 1.0
                route.seconds = route.seconds[0] * scale, route.seconds[1] * scale, route.seconds[2] * scale
                by_name[route.name].append(route)
            for cause, number in report.errors.items():
                telemetry.GATEWAY_ERRORS.labels(cause).inc(number)
            for caller in report.asked:
                self._tables.set_suffix(caller, self._router.platform.full_host("a", caller)[1:])
        for name in {*self._busy, *by_name, *left} & self._counts.keys():
            _observe(self._counts[name], by_name.get(name, []), period_s)
            self._show_leaving_as_busy(name)
            if name not in self._tables.routes and name not in by_name and name not in self._leaving:
                del self._counts[name]
        self._busy = set(by_name)


def _requests_in_pods(reports: list[Report]) -> dict[str, Counter[str]]:
    in_pods: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for report in reports:
        for route in report.routes:
            in_pods[route.name].update({pod.name: pod.requests for pod in route.pods})
    return in_pods


def _observe(counts: RequestCounts, routes: list[RouteCounts], period_s: float) -> None:
    """`routes` has what each worker reports of one workload."""
    pods = [pod for route in routes for pod in route.pods]
    in_pods: Counter[str] = Counter()
    for pod in pods:
        in_pods[pod.name] += pod.requests
    counts.observe(
        waiting=sum(route.waiting for route in routes),
        in_pods=in_pods,
        passed=sum(route.passed for route in routes),
        arrived=sum(route.arrived for route in routes),
        sent=sum(route.sent for route in routes),
        timed_out=sum(route.timed_out for route in routes),
        overflowed=sum(route.overflowed for route in routes),
        seconds=(
            sum(route.seconds[0] for route in routes),
            sum(route.seconds[1] for route in routes),
            sum(route.seconds[2] for route in routes),
        ),
        period_s=period_s,
    )
    for traffic in counts.traffic.values():
        traffic.callers = traffic.unanswered = 0
    for pod in pods:
        traffic = counts.traffic[pod.name]
        traffic.callers += pod.requests
        traffic.unanswered += pod.unanswered
        traffic.answers += pod.answers
        traffic.given_up = pod.given_up
