"""A workload's inputs, with the statuses of a recorded HPA turned into samples, as if Tidebook had polled its metrics.

A status stands until the next, so each gives one sample of every metric in each sync period.
"""

from collections.abc import Generator, Iterator, Sequence

from msgspec.structs import replace

from tidebook.audit.gaps import gaps_in, is_missing
from tidebook.audit.replay.rewind import inputs_after, rewind
from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import POLLER, RECORDED, Sample
from tidebook.domain.stream import Input
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status

# Enough to be above any activation threshold that it is added to.
_A_LITTLE = 0.001


def inputs_with_samples(reader: Reader, status: Status, since: float, until: float) -> Iterator[Input]:
    name = status.workload
    configs = reader.latest_entries(name, 1, until=since, kind="Configured")
    configs += reader.latest_entries(name, None, since, until, "Configured")
    events = (entry.event() for entry in configs)
    if not any(isinstance(event, Configured) and event.executor in RECORDED for event in events):
        return reader.inputs_between(status, since, until)
    since = max(since, reader.kept(name).samples_from)
    until = min(until, reader.heads()[status.partition].clock)
    return _with_samples(reader, status, since, until) if since <= until else iter(())


def _with_samples(reader: Reader, status: Status, since: float, until: float) -> Iterator[Input]:
    stream = rewind(reader, status, since)
    gaps = gaps_in(reader, status.workload, since, until)
    standing, due = _readings(stream.name, stream.hpa), since
    period = stream.hpa.hpa.sync_period if stream.hpa else 1.0
    for item in inputs_after(reader, status, stream, until):
        # The sync that has written a new status is not also one that repeats the old.
        due = yield from _repeated(standing, due, item.now - period / 2, period, gaps)
        yield item
        stream.step(item.observation, item.now)
        readings = _readings(stream.name, stream.hpa)
        if readings != standing:
            standing, period = readings, stream.hpa.hpa.sync_period if stream.hpa else period
            due = yield from _repeated(standing, item.now, item.now, period, gaps)
    yield from _repeated(standing, due, until, period, gaps)


def _repeated(
    samples: Sequence[Sample], first: float, last: float, period: float, gaps: Sequence[Gap]
) -> Generator[Input, None, float]:
    """Returns when the next is due."""
    at = first
    while samples and at <= last:
        if not is_missing(gaps, at):
            yield from (Input(0, at, replace(sample, at=at)) for sample in samples)
        at = round(at + period, 3)
    return at


def _readings(name: str, state: RecordedHpa | None) -> list[Sample]:
    if state is None or state.removed:
        return []
    keda = state.keda.state if state.keda else None
    asks = {ask.name: ask for ask in state.verdict.sync.asks} if state.verdict else {}
    samples = []
    for signal in state.settings.all_signals:
        value = asks[signal.name].value if signal.name in asks else None
        if keda in ("idle", "cooldown", "active") and not state.count and not signal.from_pods:
            # An HPA reads nothing at zero. KEDA's status tells only which side of their thresholds the triggers are on.
            value = signal.activation + _A_LITTLE if keda == "active" else 0.0
        problem = state.silent[signal.name][1] if signal.name in state.silent else ""
        value = value if state.is_watched else None
        samples.append(Sample(workload=name, at=0.0, source=POLLER, signal=signal.name, value=value, problem=problem))
    return samples
