"""The latest load on a workload or pool beside what it can take, and how many callers wait for it."""

from collections.abc import Iterator
from typing import Literal

from msgspec import DecodeError, Struct
from msgspec.structs import replace

from tidebook.audit.replay.latest import LatestStates
from tidebook.audit.timeline.signal_timeline import SignalLabel
from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import MAX_VALUE, Signal
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import Sample, rounded
from tidebook.domain.pool.observations import PREFIX
from tidebook.domain.pool.stages import Stage
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

# `stale-after` can be an hour. Reading that far back for each row of a list would take seconds.
_LOOK_BACK_S = 120
_IN_USE = Stage.CLAIMED, Stage.SPECIALIZING, Stage.SERVING


class Utilization(Struct, kw_only=True):
    # A pool's load is the pods that functions use, and its capacity is those and the warm ones.
    # With `signal`, the figures are in that signal's unit. A workload that has only schedules has `none`.
    unit: Literal["concurrency", "rps", "pods", "signal", "none"]
    # If it names its signals, the one that is shown: that which sets the count, or else that which needs most pods.
    signal: SignalLabel | None = None
    # Null if no source has reported lately, as for a workload that sleeps.
    load: float | None
    # Some pods were not measured, so the true load may be higher.
    partial: bool = False
    # What the ready pods can take, and the share of that which scaling aims for. A signal's target is all that is known
    # of its capacity. Null where there is no target.
    capacity: float | None
    target: float | None = None
    # Requests that are held in a gateway. For a pool, the starts of functions that have not ended.
    waiting: int


class UtilizationCache:
    """Reads each one when it is first asked for."""

    def __init__(self, reader: Reader, now: float) -> None:
        self._reader = reader
        self._now = now
        self._states = LatestStates(reader)
        self.read: dict[str, Utilization | None] = {}

    def of(self, status: Status) -> Utilization | None:
        """None for one that is not being scaled, or whose record cannot be read."""
        if status.phase in ("Removed", "Faulted"):
            return None
        if status.workload not in self.read:
            measure = self._of_pool if status.workload.startswith(PREFIX) else self._of_workload
            try:
                self.read[status.workload] = measure(status)
            except (BadInput, Damaged, DecodeError):
                # One damaged record must not hide the rest of the fleet. The workload's own page names the damage.
                self.read[status.workload] = None
        return self.read[status.workload]

    def _of_workload(self, status: Status) -> Utilization | None:
        entries = self._reader.latest_entries(status.workload, 1, kind="Configured")
        config = entries[0].event() if entries else None
        if not isinstance(config, Configured):
            return None
        settings = config.settings
        by_signal = [self._of_requests(status, settings, each) for each in settings.all_signals if each.in_requests]
        if not settings.names_signals:
            return by_signal[0][1]
        waiting = max((shown.waiting for _, shown in by_signal), default=0)
        by_signal += self._of_readings(status)
        if not by_signal:
            return Utilization(unit="none", load=None, capacity=None, waiting=0)

        def rank(pair: tuple[Signal, Utilization]) -> tuple[bool, bool, float]:
            signal, shown = pair
            return shown.load is not None, signal.name == status.deciding_signal, (shown.load or 0.0) / signal.target

        signal, shown = max(by_signal, key=rank)
        return replace(shown, signal=SignalLabel.of(signal), waiting=waiting)

    def _of_requests(self, status: Status, settings: Settings, signal: Signal) -> tuple[Signal, Utilization]:
        samples = self._latest_samples(status, signal.metric, self._now - min(settings.stale_after, _LOOK_BACK_S))
        pods_unmeasured = status.hold in ("no_data", "partial_data", "new_pods")
        load = sum(max(0.0, sample.load(signal.metric) or 0.0) for sample in samples)
        has_target = signal.kind != "requests"
        return signal, Utilization(
            unit=signal.metric,
            load=rounded(load) if samples else None,
            partial=pods_unmeasured or any(sample.partial for sample in samples),
            capacity=rounded(status.ready * settings.for_signal(signal).total) if has_target else None,
            target=rounded(status.ready * signal.target) if has_target else None,
            waiting=round(sum(sample.queued or 0.0 for sample in samples)),
        )

    def _of_readings(self, status: Status) -> Iterator[tuple[Signal, Utilization]]:
        """From the decider's state, as a signal's last sample may be an hour back, or one of many senders'."""
        state = self._states.of(status).workload
        if state is None:
            raise BadInput("its state cannot be rebuilt")
        for signal, value, partial in _latest_values(state, self._now):
            capacity = rounded(status.ready * signal.target, MAX_VALUE)
            load = None if value is None else rounded(value, MAX_VALUE)
            shown = Utilization(
                unit="signal", load=load, partial=partial, capacity=capacity, target=capacity, waiting=0
            )
            yield signal, shown

    def _latest_samples(self, status: Status, metric: str, since: float) -> list[Sample]:
        """One for each source. A sample that came late counts at the time it was taken."""
        samples = [
            item.observation
            for item in self._reader.inputs_between(status, since)
            if isinstance(item.observation, Sample)
        ]
        fresh = [sample for sample in samples if sample.at >= since and sample.load(metric) is not None]
        return list({sample.source: sample for sample in sorted(fresh, key=lambda sample: sample.at)}.values())

    def _of_pool(self, status: Status) -> Utilization | None:
        pool = self._states.of(status).pool
        if pool is None:
            return None
        used = {name for name, pod in pool.pods.items() if pod.stage in _IN_USE}
        usable = used | {name for name, _ in pool.available()}
        return Utilization(unit="pods", load=len(used), capacity=len(usable), waiting=len(pool.claims))


def _latest_values(state: Autoscaler | RecordedHpa, now: float) -> Iterator[tuple[Signal, float | None, bool]]:
    """Of each signal that is not in requests: its value, and whether that is partial."""
    if isinstance(state, RecordedHpa):
        values = {ask.name: ask.value for ask in state.verdict.sync.asks} if state.verdict and state.is_watched else {}
        yield from ((signal, values.get(signal.name), False) for signal in state.settings.all_signals)
        return
    for tracker in state.assessment.trackers:
        if readings := tracker.readings:
            yield tracker.signal, readings.value if tracker.has_data(state, now) else None, readings.partial
