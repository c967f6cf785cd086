"""Keeps one workload's processes at its count: start, readiness, replacement and drain.

A pod goes from starting to ready, and at the end through draining to stopping. One that fails its monitor is unready,
and gets no requests. If that lasts it is suspect: another is started beside it. A hung pod looks just like a busy one
with one worker, so a suspect is ended only once no caller is on it, or its processes are seen to be stopped.
A worker has no callers, so it goes on to stopping at once, and finishes its job there.
"""

import asyncio
import secrets
import signal
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

import structlog

from tidebook.domain.observations import printable
from tidebook.infra.local.crashes import Crashes
from tidebook.infra.local.files import PodRecord, PodSet, PodState
from tidebook.infra.local.logs import Logs
from tidebook.infra.local.monitor import Monitor, ServerMonitor, WorkerMonitor
from tidebook.infra.local.process import HOST, Process, free_port
from tidebook.infra.local.template import Template
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.scraping.endpoint import PodFailure
from tidebook.infra.scraping.scrape_client import ScrapeClient

# A flood of requests must not become a flood of processes.
MAX_PODS = 100
STOP_GRACE_S = 10
# A start that takes longer than MENTION_START_S is logged, and one longer than SLOW_START_S is reported as a problem.
MENTION_START_S, SLOW_START_S = 3, 60
# An unready pod becomes suspect after this long.
REPLACE_AFTER_S = 10
# A suspect with no caller waits this long for its replacement, which may need its GPU or its lock to start.
AWAIT_REPLACEMENT_S = 20
# A pod that is adopted while it drains may have requests from an HAProxy, which the gateway has yet to read.
ADOPTED_DRAIN_S = 10
# A longer text would make the whole report a dead letter.
MAX_PROBLEM_LENGTH = 1000
_LIVE = ("starting", "ready", "unready")

log = structlog.get_logger()


@dataclass(eq=False)
class _Pod:
    record: PodRecord
    process: Process
    # Monotonic times: when it was started or adopted, and when it entered its state.
    added_at: float
    state_since: float
    monitor: Monitor
    slow_start_logged: bool = False
    children_told: bool = False
    adopted_draining: bool = False

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def state(self) -> PodState:
        return self.record.state

    @property
    def time_in_state_s(self) -> float:
        return monotonic() - self.state_since

    @property
    def requests(self) -> int:
        return max(self.monitor.traffic.callers, self.monitor.traffic.unanswered)

    def set_state(self, state: PodState) -> None:
        self.record.state = state
        self.state_since = monotonic()
        if state == "ready" and not self.record.ready_since:
            self.record.ready_since = self.state_since


class ReplicaSet:
    def __init__(
        self,
        name: str,
        template: Template | None,
        record: PodSet,
        logs: Path,
        save: Callable[[], None],
        changed: Callable[[], None],
    ) -> None:
        """Adopts the record's pods. A workload that has been removed from tidebook.yaml has no template."""
        self.name, self.record, self._template = name, record, template
        self._logs, self._save, self._changed = Logs(logs), save, changed
        self._digest = template.digest if template else ""
        self._crashes = Crashes()
        self._pods: list[_Pod] = []
        recorded = record.pods
        record.pods = []
        record.problems = {}
        for pod in recorded:
            if process := Process.find(pod.pid, pod.started_at, pod.identity):
                self._add(pod, process).adopted_draining = pod.state == "draining"

    def set_template(self, template: Template | None) -> None:
        self._template = template
        digest = template.digest if template else ""
        if digest != self._digest:
            # The new command may be the cure, so it does not wait out the old one's crashes.
            self._digest = digest
            self._crashes = Crashes()
        if template:
            for pod in self.record.pods:
                pod.drain_timeout = template.drain_timeout

    def leave_as_is(self) -> None:
        """Starts and stops no pod, and only notes those that have ended."""
        for pod in list(self._pods):
            self._reap(pod, {})

    def reconcile(self, count: int, traffic: Mapping[str, PodTraffic], taken: Mapping[str, bool]) -> None:
        """`traffic` has every pod that a gateway may still use.

        `taken` has the pods that have left a pool, and whether each is to stay. The pool decides when they end.
        """
        wanted = min(count, MAX_PODS) if self._template else 0
        for pod in list(self._pods):
            pod.monitor.traffic = traffic.get(pod.name, PodTraffic())
            self._reap(pod, taken)
        members = [pod for pod in self._pods if pod.name not in taken]
        for pod in self._pods:
            self._follow_monitor(pod, members, wanted)
        kept = self._choose(members, wanted)
        kept += [pod for pod in self._pods if taken.get(pod.name) and pod.state in _LIVE]
        all_ready = sum(pod.state == "ready" for pod in members) >= wanted
        for pod in self._pods:
            if pod.state == "suspect" and wanted and pod.name not in taken:
                self._end_suspect(pod, all_ready, known_to_gateway=pod.name in traffic)
            elif pod not in kept:
                self._retire(pod, in_use=pod.name in traffic)
        if not wanted:
            self._crashes = Crashes()
        self._record_problems(count, all_ready)

    def _record_problems(self, count: int, all_ready: bool) -> None:
        problems = {"limit": f"at most {MAX_PODS} local pods run for one workload"} if count > MAX_PODS else {}
        problems |= self._crashes.problems(all_ready, monotonic())
        for pod in self._pods:
            if problem := self._problem(pod):
                problems[pod.name] = problem
        self.record.problems = {name: printable(text, MAX_PROBLEM_LENGTH) for name, text in list(problems.items())[:16]}

    def kill_workers(self) -> None:
        for pod in self._pods:
            if not pod.record.serves:
                pod.process.signal(signal.SIGKILL)

    def trim_logs(self) -> None:
        for pod in self._pods:
            self._logs.trim(pod.name)

    def close(self) -> None:
        for pod in self._pods:
            pod.monitor.close()

    def _reap(self, pod: _Pod, taken: Mapping[str, bool]) -> None:
        how = pod.process.ended()
        if not how:
            if pod.monitor.stays_stopped and not taken.get(pod.name):
                # Its callers can get no answer from it. The gateway repeats the requests that are safe to repeat.
                pod.process.signal(signal.SIGKILL)
                # Its monitor would take a dying process for one that has been continued.
                pod.monitor.close()
            return
        if pod.state == "stopping" and not pod.record.serves and pod.process.has_survivors():
            # A wrapper such as `sh -c` dies of SIGTERM and does not pass it on. The worker under it gets its time too.
            if not pod.children_told:
                pod.children_told = True
                pod.process.signal(signal.SIGTERM)
            return
        if pod.monitor.stays_stopped:
            how = "was stopped, as by SIGSTOP, and has been killed"
        self._remove(pod)
        if pod.state not in ("draining", "stopping") and pod.name not in taken:
            self._crashed(pod.name, f"{how}; its output is in {self._logs.path(pod.name)}", pod.added_at)

    def _follow_monitor(self, pod: _Pod, members: list[_Pod], wanted: int) -> None:
        problem = pod.monitor.problem
        if pod.state in ("starting", "unready") and not problem:
            pod.set_state("ready")
        elif pod.state == "starting" and pod.time_in_state_s > MENTION_START_S and not pod.slow_start_logged:
            pod.slow_start_logged = True
            log.info("A pod is not ready yet", workload=self.name, pod=pod.name, cause=problem)
        elif pod.state == "ready" and problem:
            log.warning("A pod is no longer ready", workload=self.name, pod=pod.name, cause=problem)
            pod.set_state("unready")
        elif pod.state == "unready" and pod.time_in_state_s >= REPLACE_AFTER_S and pod in members:
            log.warning("A pod is being replaced", workload=self.name, pod=pod.name, cause=problem)
            pod.set_state("suspect")
        elif pod.state == "suspect" and not pod.monitor.is_doubtful():
            # It was only busy. It comes back unless a pod with requests would have to drain to make room.
            busy = sum(other.state == "ready" and other.requests > 0 for other in members)
            if busy < wanted or not pod.requests:
                pod.set_state("ready")

    def _choose(self, members: list[_Pod], wanted: int) -> list[_Pod]:
        """The pods to keep, after starting those that are missing."""
        current = [pod for pod in members if pod.record.spec_digest == self._digest]
        live = [pod for pod in current if pod.state in _LIVE]
        # A pod that is still draining is quicker to take back than a new one is to start.
        for pod in current:
            if pod.state == "draining" and len(live) < wanted and not pod.monitor.is_doubtful():
                pod.set_state("ready")
                live.append(pod)
        # If each replacement is soon as busy as the pod before it, the count must not run away. It may double,
        # and grow again only when a suspect has held its caller for a whole drain-timeout.
        suspects = sum(
            pod.state == "suspect" and pod.time_in_state_s < max(pod.record.drain_timeout, SLOW_START_S)
            for pod in members
        )
        room = min(wanted, 2 * wanted - suspects, MAX_PODS - sum(pod.state == "suspect" for pod in members))
        while self._template and len(live) < room and monotonic() >= self._crashes.start_after:
            live += self._start(self._template)
        if len(live) > wanted > 0:
            self._rank(live, wanted)
        # Pods of an earlier command serve until new ones are ready.
        outdated = [pod for pod in members if pod not in current and pod.state == "ready"]
        return live[:wanted] + outdated[: max(0, wanted - sum(pod.state == "ready" for pod in live))]

    def _rank(self, live: list[_Pod], wanted: int) -> None:
        """Broken pods go first, then those that are starting. Of the others, the busiest and oldest are kept."""
        doubtful = [pod for pod in live if pod.state != "starting" and pod.monitor.is_doubtful()]
        live.sort(key=lambda pod: (pod in doubtful, pod.state != "ready", -pod.requests, pod.added_at))
        for pod in live[wanted:]:
            # It may be only busy, and would then have been kept. So it is not held to the drain-timeout.
            if pod in doubtful and pod.requests:
                pod.set_state("suspect")

    def _start(self, template: Template) -> list[_Pod]:
        name = f"{self.name.partition('/')[2][:50]}-{secrets.token_hex(3)}"
        program = template.program
        pod = None
        try:
            used = [port for other in self.record.pods for port in (other.port, other.metrics_port)]
            port = free_port(used)
            metrics_port = free_port([*used, port]) if program.separate_metrics_port else port
            self._logs.prune({other.name for other in self._pods})
            with self._logs.open(name) as output:
                process = Process.prepare(program, name, port, metrics_port, output)
            record = PodRecord(
                name=name,
                pid=process.pid,
                started_at=process.started_at,
                identity=process.identity,
                port=port,
                metrics_port=metrics_port,
                spec_digest=self._digest,
                drain_timeout=template.drain_timeout,
                state="starting",
                serves=template.serves,
            )
            pod = self._add(record, process)
            self._save()
        except OSError as error:
            if pod:
                self._remove(pod)
            place = f": {error.filename}" if error.filename else ""
            self._crashed(name, f"could not be started: {error.strerror or error}{place}", monotonic())
            return []
        process.release()
        return [pod]

    def _add(self, record: PodRecord, process: Process) -> _Pod:
        pod = _Pod(record, process, monotonic(), monotonic(), self._monitor(record, process))
        self._pods.append(pod)
        self.record.pods.append(record)
        return pod

    def _monitor(self, record: PodRecord, process: Process) -> Monitor:
        if not record.serves:
            return WorkerMonitor(process, record.state == "ready", self._changed, self._crashes.settle_s(monotonic()))
        # A pod of an earlier command need not have today's ready-path.
        template = self._template if record.spec_digest == self._digest else None
        return ServerMonitor(
            process,
            record,
            template.program.ready_path if template else None,
            on_first_pass=partial(_note_idle_gauge, record, template.metrics if template else None),
            changed=self._changed,
        )

    def _remove(self, pod: _Pod) -> None:
        # Its own children would be left as orphans.
        pod.process.signal(signal.SIGKILL)
        pod.monitor.close()
        self._pods.remove(pod)
        self.record.pods.remove(pod.record)

    def _end_suspect(self, pod: _Pod, all_ready: bool, known_to_gateway: bool) -> None:
        # A gateway that lists it with no request has not yet seen that it is not ready, and may still send it one.
        has_caller = pod.monitor.traffic.callers or (known_to_gateway and not pod.requests)
        if not has_caller and (all_ready or pod.time_in_state_s >= AWAIT_REPLACEMENT_S):
            self._crashes.start_after = 0
            self._stop(pod)

    def _retire(self, pod: _Pod, in_use: bool) -> None:
        if pod.state == "draining":
            in_use = in_use or (pod.adopted_draining and pod.time_in_state_s < ADOPTED_DRAIN_S)
            if not in_use or pod.time_in_state_s >= pod.record.drain_timeout:
                self._stop(pod)
        elif pod.state == "stopping":
            # A server has had its drain-timeout by now. Only a worker itself knows when its job is done.
            if pod.time_in_state_s >= (STOP_GRACE_S if pod.record.serves else pod.record.drain_timeout):
                pod.process.signal(signal.SIGKILL)
        else:
            # This state is saved first, so that the gateways stop choosing the pod before it is checked for use.
            pod.set_state("draining")

    def _stop(self, pod: _Pod) -> None:
        pod.set_state("stopping")
        pod.monitor.close()
        if pod.record.serves:
            pod.process.signal(signal.SIGTERM)
        else:
            pod.process.terminate_first()
        # A stopped process handles no signal until it is continued.
        pod.process.signal(signal.SIGCONT)

    def _crashed(self, pod: str, cause: str, started: float) -> None:
        log.warning("A pod failed", workload=self.name, pod=pod, cause=cause)
        self._crashes.add(pod, cause, started, monotonic())

    def _problem(self, pod: _Pod) -> str:
        cause = pod.monitor.problem
        if pod.state in ("ready", "draining", "stopping") or not cause:
            return ""
        # The cause must be on record by the time that the start times out, so it is given a second earlier.
        normal_start_s = min(SLOW_START_S, self._template.start_timeout - 1) if self._template else SLOW_START_S
        if pod.state == "starting" and pod.time_in_state_s < normal_start_s:
            return ""
        what = "being replaced" if pod.state == "suspect" else "not ready"
        if pod.monitor.may_be_busy:
            cause += "; it may only be busy, and is not ended under a caller"
        return f"{what}: {cause}; its output is in {self._logs.path(pod.name)}"


async def _note_idle_gauge(pod: PodRecord, metrics: MetricSource | None) -> None:
    """No caller can have reached a pod that has never been ready, so a gauge of 1 is the scrape itself."""
    if metrics and metrics.concurrency and pod.metrics_port == pod.port and pod.state == "starting":
        with suppress(PodFailure, TimeoutError):
            async with aclosing(ScrapeClient(monotonic)) as client, asyncio.timeout(1):
                stat = await client.load_of(metrics, f"{HOST}:{pod.port}").get()
                pod.counts_scrape = stat.concurrency == 1
