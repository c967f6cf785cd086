"""Which workloads need a look, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import DecodeError, Struct

from tidebook.audit.history import signal_words
from tidebook.audit.hpas.words import cause as hpa_cause
from tidebook.audit.pools.words import failed_start
from tidebook.audit.status.senders import StoppedSender, StoppedSenderFinder
from tidebook.audit.units import plural, pods, span
from tidebook.domain.autoscaler.events import Adopted, Drifted, PhaseChanged, PodsChanged, RequestsRefused, ScaleDecided
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.chain import StoredEvent
from tidebook.domain.events import Event
from tidebook.domain.hpa.events import HpaScaled
from tidebook.domain.observations import RECORDED
from tidebook.domain.pool.events import PodTroubled, PoolChanged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import READY_UNKNOWN, PartitionHead, SignalProblem, Status

Level = Literal["trouble", "watch", "note"]
LEVELS: tuple[Level, ...] = ("trouble", "watch", "note")
RECENT_S = 600
# Pods that take longer than this to be ready are more than a cold start.
SLOW_START_S = 60
# These bound the work: how many of a partition's last events are searched, and how many queries look for causes.
_LOOK_BACK = 5000
_MAX_QUERIES = 300
_MISHAPS = "RequestsRefused", "Drifted", "ClaimEnded", "LoadChanged"
_OVERRIDES = {"pin": "Pinned by an operator", "pause": "Paused by an operator", "schedule": "On a scheduled minimum"}


class Concern(Struct):
    level: Level
    code: str
    text: str


class ConcernFinder:
    def __init__(self, reader: Reader, heads: Iterable[PartitionHead], now: float) -> None:
        self._reader = reader
        self._now = now
        self._queries = 0
        self._stopped_senders = StoppedSenderFinder(reader)
        self._mishaps: dict[str, list[Event | None]] = defaultdict(list)
        self._damaged: set[str] = set()
        for head in heads:
            for entry in reader.entries_past(head.partition, head.position - _LOOK_BACK, _LOOK_BACK, _MISHAPS).values():
                if now - entry.at <= RECENT_S:
                    self._mishaps[entry.workload].append(self._read(entry))

    def concerns(self, status: Status) -> list[Concern]:
        """The gravest first."""
        concerns: list[Concern] = []
        if status.phase != "Removed":
            concerns += self._recent(status)
            concerns += self._of_pool(status) if status.policy == "pool" else self._of_pods(status)
            concerns += self._of_signals(status)
            concerns += _of_hpa(status) if status.executor in RECORDED else _from_status_row(status)
        if status.workload in self._damaged:
            concerns.append(Concern("trouble", "damaged", "An event of it cannot be read; `tidebook replay` names it"))
        return sorted(concerns, key=lambda concern: LEVELS.index(concern.level))

    def _read(self, entry: StoredEvent) -> Event | None:
        """One workload's damaged event must not hide the others."""
        try:
            return entry.event()
        except DecodeError:
            self._damaged.add(entry.workload)
            return None

    def _recent(self, status: Status) -> Iterator[Concern]:
        mishaps = self._mishaps.get(status.workload)
        if not mishaps:
            return
        lately = f"in the last {span(RECENT_S)}"
        refused = sum(event.timed_out + event.overflowed for event in mishaps if isinstance(event, RequestsRefused))
        if refused:
            yield Concern("trouble", "refused", f"{plural(refused, 'request', ',')} failed {lately}")
        causes = list(filter(None, map(failed_start, mishaps)))
        if causes:
            text = f"{plural(len(causes), 'start', ',')} of a function failed {lately}"
            yield Concern("trouble", "failed_starts", f"{text}: {causes[-1]}")
        if any(isinstance(event, Drifted) for event in mishaps):
            yield Concern("watch", "drift", f"Something else changed the count {lately}")

    def _latest(self, status: Status, count: int, *kinds: str) -> list[StoredEvent]:
        self._queries += 1
        if self._queries > _MAX_QUERIES:
            return []
        return self._reader.latest_entries(status.workload, count, kind=kinds)

    def _of_pool(self, status: Status) -> Iterator[Concern]:
        if status.phase_reason == "Troubled":
            of_pool: dict[str, str] = {}
            of_pods: dict[str, str] = {}
            for entry in *self._latest(status, 1, "PoolChanged"), *self._latest(status, 20, "PodTroubled"):
                match event := self._read(entry):
                    case PoolChanged():
                        of_pool = event.problems
                    case PodTroubled():
                        # The latest problem goes first, as only the first is shown.
                        of_pods.pop(event.pod, None)
                        of_pods = {event.pod: event.problem} | of_pods
            yield Concern("trouble", "troubled", _because("The pool or its pods are in trouble", of_pool or of_pods))
        if status.desired and not status.ready:
            yield Concern("watch", "empty", "No pod is warm")

    def _of_pods(self, status: Status) -> Iterator[Concern]:
        if status.phase_reason == "TimedOut":
            timeouts = map(self._read, self._latest(status, 1, "PhaseChanged"))
            problems = next((event.problems for event in timeouts if isinstance(event, PhaseChanged)), {})
            yield Concern("trouble", "timed_out", _because("Its pods did not become ready in time", problems))
        short = status.ready < status.desired
        if not (short or status.troubled) or status.executor == "shadow":
            return
        since, problems = self._shortage(status)
        level: Level = "watch" if status.ready else "trouble"
        if not short:
            yield Concern("watch", "troubled", _because("Its pods are ready, but not well", problems))
        elif problems or self._now - since > SLOW_START_S:
            text = f"{status.ready} of {pods(status.desired)} ready, after {span(self._now - since)}"
            yield Concern(level, "short", _because(text, problems))

    def _of_signals(self, status: Status) -> Iterator[Concern]:
        try:
            problems = status.problems_of_signals()
        except DecodeError:
            self._damaged.add(status.workload)
            return
        for each in problems:
            yield _of_signal(each, status, self._now)
        for sender in self._stopped_senders.of(status):
            yield _of_sender(sender, self._now)

    def _shortage(self, status: Status) -> tuple[float, dict[str, str]]:
        """Since when it has had too few ready pods, and what is wrong with them."""
        since = ordered = None
        ready = 0
        problems: dict[str, str] = {}
        for entry in self._latest(status, 50, "PodsChanged", "ScaleDecided", "Adopted", "HpaScaled"):
            match event := self._read(entry):
                case PodsChanged():
                    problems, ready = event.problems, event.ready
                    ordered = event.replicas if ordered is None else ordered
                case ScaleDecided() | Adopted() | HpaScaled():
                    ordered = event.replicas
            since = (since or entry.at) if ready < (ordered or 0) else None
        return since or status.updated_at, problems


def _because(text: str, problems: dict[str, str]) -> str:
    cause = next(filter(None, problems.values()), None)
    return f"{text}: {cause}" if cause else text


def _of_signal(each: SignalProblem, status: Status, now: float) -> Concern:
    subject = f"The signal {each.signal}"
    # In a row of notes, each ends with no full stop.
    cause = each.problem.removesuffix(".")
    if each.silent_since is not None:
        silent = f"{subject} has been silent for {span(max(0.0, now - each.silent_since))}"
        cause = cause or "no value comes"
        if not status.desired:
            return Concern("trouble", "silent_signal", f"{silent}, so it cannot wake the workload: {cause}")
        effect = "and asks for its fallback" if each.health == "fallback" else "so no signal may lower the count"
        return Concern("watch", "silent_signal", f"{silent}, {effect}: {cause}")
    if each.health == "partial":
        return Concern("watch", "partial_signal", f"{subject} is incomplete, so no signal may lower the count: {cause}")
    return Concern("watch", "signal_problem", f"{subject} has a problem: {cause}")


def _of_sender(sender: StoppedSender, now: float) -> Concern:
    stopped = f"{sender.name!r} has not sent the signal {sender.signal.name} for {span(max(0.0, now - sender.sent_at))}"
    value = signal_words.amount(sender.signal, sender.value)
    return Concern("watch", "stopped_sender", f"{stopped}, and its last value, {value}, still counts")


def _of_hpa(status: Status) -> Iterator[Concern]:
    hold = status.hold
    if hold == "unwatched":
        yield Concern("trouble", hold, "Tidebook cannot watch the cluster, so this may be out of date")
    elif status.capped:
        yield Concern("watch", "capped", "Its metrics want more pods than its maximum")
    elif hold not in ("", "tolerance", "min_scale") and not (hold == "silent_signal" and status.silent_signals):
        levels: dict[str, Level] = {"cannot_scale": "trouble", "silent_signal": "watch"}
        yield Concern(levels.get(hold, "note"), hold, f"Held by {hpa_cause(hold, None, recorded=True)}")
    if status.override:
        yield Concern("note", status.override, "The ScaledObject is paused")
    if status.phase_reason == READY_UNKNOWN:
        yield Concern("note", "ready_unknown", "How many of its pods are ready is not known")
    yield Concern("note", "recorded", f"Scaled by {'KEDA' if status.executor == 'keda' else 'its HPA'}")


def _from_status_row(status: Status) -> Iterator[Concern]:
    if status.phase == "Faulted":
        yield Concern("trouble", "faulted", "Its state was dropped, and it is not being scaled")
    if status.hold == "silent_source":
        yield Concern("trouble", status.hold, "Its source of load is silent, so no request can wake it")
    if status.stuck_gauge:
        yield Concern("watch", "stuck_gauge", "Its pods' gauge has long stood still above zero, and may be stuck")
    if status.capped:
        yield Concern("watch", "capped", "The load wants more pods than max-scale")
    if status.hold in ("no_data", "partial_data", "behind", "was_behind"):
        yield Concern("watch", status.hold, f"Held, because of {reason(status.hold)}")
    if status.panic:
        yield Concern("watch", "panic", "In panic")
    if status.override:
        yield Concern("note", status.override, _OVERRIDES[status.override])
    if status.executor == "shadow":
        yield Concern("note", "shadow", "A shadow: nothing is applied")
