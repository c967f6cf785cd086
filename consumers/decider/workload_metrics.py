"""Each workload's Prometheus metrics. They are worked out when they are read, so a sample costs nothing here.

The text is written directly, and in slices. For a large fleet, prometheus_client would hold up the decider.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tidebook.consumers.decider.partition import Partition
from tidebook.domain.autoscaler.events import RequestsRefused
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.chain import StoredEvent
from tidebook.domain.observations import Sample
from tidebook.domain.pool.events import ClaimEnded
from tidebook.domain.quick_stream import QuickStream

# The workloads in one step of a scrape: about 10 ms. With many more steps, a busy decider would make it time out.
_SLICE = 250
_DOUBTFUL_HOLDS = "no_data", "partial_data", "silent_source", "silent_signal"
_COUNTED_EVENTS = "RequestsRefused", "ClaimEnded"


class Family(NamedTuple):
    type: str
    help: str
    # Those beside `workload`.
    labels: tuple[str, ...] = ()


FAMILIES = {
    "tidebook_replicas": Family("gauge", "Pods that are ordered, and that are ready", ("state",)),
    "tidebook_load_in_doubt": Family("gauge", "1 while a workload's load is not known", ("cause",)),
    "tidebook_signal_silent": Family("gauge", "1 while a named signal has no data", ("signal",)),
    "tidebook_requests_per_second": Family("gauge", "Requests a second, by the latest samples"),
    "tidebook_requests_in_flight": Family("gauge", "Requests that are being served or are waiting"),
    "tidebook_requests_waiting": Family("gauge", "Requests that wait for a pod"),
    "tidebook_requests_refused_total": Family("counter", "Requests that found the queue full, or waited too long"),
    "tidebook_cold_starts_total": Family("counter", "Starts from zero that have led to a ready pod"),
    "tidebook_cold_start_seconds_total": Family("counter", "The time that those starts took"),
    "tidebook_capped_seconds_total": Family("counter", "Time in which the load wanted more pods than max-scale"),
}

# A family's name, the labels that come before `workload`, and the value.
_Line = tuple[str, str, float]


@dataclass(slots=True)
class _Tally:
    """What has been counted of one workload since this process took over its partition."""

    partition: Partition
    stream: QuickStream
    # Its name as a label's value.
    label: str
    ordered: int
    refused: int = 0
    cold_starts: int = 0
    cold_start_s: float = 0.0
    starting_since: float | None = None
    capped_s: float = 0.0
    capped_since: float | None = None

    def follow(self, state: Autoscaler, at: float) -> None:
        if self.starting_since is not None and state.ready:
            self.cold_starts += 1
            self.cold_start_s += max(0.0, at - self.starting_since)
        if state.ready or not state.replicas:
            self.starting_since = None
        elif not self.ordered and state.config.executor != "shadow":
            self.starting_since = at
        self.ordered = state.replicas

        self.capped_s = self.capped_until(at)
        self.capped_since = at if state.is_capped else None

    def capped_until(self, now: float) -> float:
        return self.capped_s if self.capped_since is None else self.capped_s + max(0.0, now - self.capped_since)


class WorkloadMetrics:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}

    def show(self, partition: Partition, names: Iterable[str]) -> None:
        """Call it for each workload of a partition that is taken over, and for each that has had events."""
        for name in names:
            stream = partition.streams[name].stream
            if not stream.state or stream.state.removed:
                self.hide([name])
                continue
            tally = self._tallies.get(name)
            if tally is None or tally.stream is not stream:
                label = name.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
                tally = self._tallies[name] = _Tally(partition, stream, label, stream.state.replicas)
            if stream.autoscaler:
                # A scrape counts up to the partition's time too, so a counter that has been read never goes back.
                tally.follow(stream.autoscaler, partition.now)

    def count(self, entries: Iterable[StoredEvent]) -> None:
        for entry in entries:
            if entry.type not in _COUNTED_EVENTS or entry.workload not in self._tallies:
                continue
            tally = self._tallies[entry.workload]
            match event := entry.event():
                case RequestsRefused():
                    tally.refused += event.timed_out + event.overflowed
                case ClaimEnded(outcome="served"):
                    tally.cold_starts += 1
                    tally.cold_start_s += max(0.0, entry.at - event.asked_at)

    def hide(self, names: Iterable[str]) -> None:
        for name in names:
            self._tallies.pop(name, None)

    def slices(self) -> Iterator[bytes]:
        """Prometheus's text format, in steps between which other work may run.

        The lines of one family must stand together, so the first steps only collect them, and give nothing.
        """
        lines: dict[str, list[str]] = {name: [] for name in FAMILIES}
        for number, tally in enumerate(list(self._tallies.values()), 1):
            for name, labels, value in _lines(tally):
                lines[name].append(f'{name}{{{labels}workload="{tally.label}"}} {value}\n')
            if number % _SLICE == 0:
                yield b""
        for name, family in FAMILIES.items():
            yield f"# HELP {name} {family.help}\n# TYPE {name} {family.type}\n{''.join(lines[name])}".encode()


def _lines(tally: _Tally) -> Iterator[_Line]:
    stream = tally.stream
    if not stream.state:
        return
    yield "tidebook_replicas", 'state="ordered",', stream.state.replicas
    if not stream.hpa or stream.hpa.pods_report:
        yield "tidebook_replicas", 'state="ready",', stream.state.ready
    if stream.hpa:
        yield from (("tidebook_signal_silent", f'signal="{name}",', 1) for name in stream.hpa.silent)
        return
    # Counters are shown at zero too, or `increase` would miss their first step.
    yield "tidebook_cold_starts_total", "", tally.cold_starts
    yield "tidebook_cold_start_seconds_total", "", round(tally.cold_start_s, 3)
    if stream.pool:
        yield "tidebook_requests_waiting", "", len(stream.pool.claims)
    state = stream.autoscaler
    if state is None:
        return
    now = tally.partition.now
    yield "tidebook_capped_seconds_total", "", round(tally.capped_until(now), 3)
    if state.settings.serves:
        yield "tidebook_requests_refused_total", "", tally.refused
        yield from _requests(_latest_samples(stream, since=now - state.settings.stale_after))
    if state.evidence.hold in _DOUBTFUL_HOLDS:
        yield "tidebook_load_in_doubt", f'cause="{state.evidence.hold}",', 1
    if state.evidence.gauge == "stuck":
        yield "tidebook_load_in_doubt", 'cause="stuck_gauge",', 1
    for tracker in state.assessment.trackers:
        if tracker.readings and tracker.readings.health in ("silent", "fallback"):
            yield "tidebook_signal_silent", f'signal="{tracker.signal.name}",', 1


def _latest_samples(stream: QuickStream, since: float) -> list[Sample]:
    """Of requests, one for each source that has not fallen silent."""
    latest = stream.latest | stream.leap.sources if stream.leap else stream.latest
    return [heard.last for heard in latest.values() if heard.heard_at >= since and not heard.last.signal]


def _requests(samples: list[Sample]) -> Iterator[_Line]:
    """A figure that is not known is left out, since a zero would say that there are no requests."""
    if any(sample.partial and sample.gateway for sample in samples):
        # A gateway is silent, and may have any load.
        return
    for family, metric in ("tidebook_requests_per_second", "rps"), ("tidebook_requests_in_flight", "concurrency"):
        loads = [load for sample in samples if (load := sample.load(metric)) is not None]
        if samples and len(loads) == len(samples):
            yield family, "", round(max(0.0, sum(loads)), 3)
    queued = [sample.queued for sample in samples if sample.queued is not None]
    if queued:
        yield "tidebook_requests_waiting", "", round(sum(queued), 3)
