"""What kept a workload from zero over a period, such as last night."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, takewhile
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain_events, explain_state
from tidebook.audit.gaps import gaps_in, known_parts, left_out, missing_seconds
from tidebook.audit.hpas.explain import explain_hpa
from tidebook.audit.replay.rewind import (
    after_event,
    dropped_events,
    dropped_samples,
    from_events,
    inputs_after,
    rewind,
    timers_until,
)
from tidebook.audit.status.lag import behind_within
from tidebook.audit.units import moment, pods, span
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import Sample
from tidebook.domain.stream import Stream
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status

# The causes are worked out after every event, and also at this many evenly spaced moments.
_EVEN_CHECKS = 2000
# These wait for every other cause to end, so they count only once they are all that is left.
_LAST_STEPS = ("stable_window", "activator_probe", "grace_period", "retention_period")


class Cause(Struct):
    code: str
    seconds: float
    # A moment at which it held, and what `explain` says of it then.
    at: float
    text: str
    # The named signal that it is about.
    signal: str | None = None


class PeriodExplanation(Struct):
    workload: str
    start: float
    end: float
    # The time in which it was being scaled, and the part of that with no pod.
    seconds: float = 0.0
    seconds_at_zero: float = 0.0
    # The log has no record of this much of the range. It is no part of `seconds`.
    seconds_missing: float = 0.0
    # By signal: the part of `seconds_at_zero` in which it was silent, and so could not have woken the workload.
    seconds_silent_at_zero: dict[str, float] = {}
    # The longest first. Several can hold at once.
    causes: list[Cause] = []
    # The sources that reported requests, and the median time from one such report to the next.
    sources: list[str] = []
    load_every_seconds: float | None = None
    notes: list[str] = []


class _Key(NamedTuple):
    """What tells one cause from another."""

    code: str
    signal: str | None = None
    # Each silent signal, and why. One outage's time must not be put down to the cause of another.
    silences: tuple[tuple[str, str | None], ...] = ()


class _Check(NamedTuple):
    """What holds from a moment on."""

    # The text of each cause. Empty at zero.
    causes: dict[_Key, str]
    silent_at_zero: Sequence[str] = ()


# None while nothing is being scaled.
_Causes = _Check | None


def explain_period(reader: Reader, status: Status, since: float, until: float) -> PeriodExplanation:
    name = status.workload
    kept = reader.kept(name)
    log_ends = reader.heads()[status.partition].clock
    begins = kept.events_from or next(reader.entries(name, dated=True)).at
    period = PeriodExplanation(name, max(since, begins), min(until, log_ends))
    if period.start >= period.end:
        extent = f"It has {name} from {moment(begins)} to {moment(log_ends)}, when it had {pods(status.desired)}."
        raise BadInput(dropped_events(kept, until) or f"The log has nothing of that time. {extent}")
    gaps = gaps_in(reader, name, period.start, period.end)
    period.seconds_missing = missing_seconds(gaps)
    period.notes += filter(None, [dropped_events(kept, since), *left_out(gaps)])
    period.notes += behind_within(reader, status.partition, period.start, period.end)
    sampled_from = min(max(period.start, kept.samples_from), period.end)
    checks: list[Iterable[tuple[float, _Causes]]] = []
    if period.start < sampled_from:
        period.notes.append(f"{dropped_samples(kept, since)} Up to there, the events name only the cause of the count.")
        checks.append(_causes_from_events(reader, name, period.start, sampled_from))
    if sampled_from < period.end:
        checks.append(_causes_from_samples(reader, status, sampled_from, period))
    _add_up(period, chain(*checks, [(period.end, None)]), gaps)
    for signal, seconds in period.seconds_silent_at_zero.items():
        blind = f"For {span(seconds)} of the time at zero, the signal {signal} was silent and could not have woken it."
        period.notes.append(blind)
    if unscaled := round(period.end - period.start - period.seconds - period.seconds_missing):
        period.notes.append(f"It was not being scaled for {span(unscaled)} of this time, which is left out.")
    return period


def _add_up(period: PeriodExplanation, checks: Iterable[tuple[float, _Causes]], gaps: Sequence[Gap]) -> None:
    causes: dict[_Key, Cause] = {}
    longest: dict[_Key, float] = {}
    for (checked_at, in_force), (next_check_at, _) in pairwise(checks):
        if in_force is None:
            continue
        for start, end in known_parts(gaps, checked_at, next_check_at):
            seconds = end - start
            period.seconds += seconds
            if not in_force.causes:
                period.seconds_at_zero += seconds
            for name in in_force.silent_at_zero:
                period.seconds_silent_at_zero[name] = period.seconds_silent_at_zero.get(name, 0.0) + seconds
            for key, text in in_force.causes.items():
                cause = causes.setdefault(key, Cause(key.code, 0, start, text, key.signal))
                cause.seconds += seconds
                # The example comes from the longest part, as a cause's first and last moments are the least typical.
                if seconds >= longest.get(key, 0):
                    longest[key] = seconds
                    cause.at = start
                    cause.text = text
    period.causes = sorted(causes.values(), key=lambda cause: -cause.seconds)


def _causes_from_events(reader: Reader, name: str, since: float, until: float) -> Iterator[tuple[float, _Causes]]:
    state = from_events(reader, name, since)
    yield since, _causes_at(name, state, since, explain_events)
    version = max((entry.version for entry in reader.latest_entries(name, 1, until=since)), default=0)
    for entry in takewhile(lambda entry: entry.at < until, reader.entries(name, version, dated=True)):
        state = after_event(state, entry)
        yield entry.at, _causes_at(name, state, entry.at, explain_events)


def _causes_from_samples(
    reader: Reader, status: Status, since: float, period: PeriodExplanation
) -> Iterator[tuple[float, _Causes]]:
    """On its way, it notes in `period` where the load came from."""
    stream = rewind(reader, status, since)
    checked_at = since
    version = stream.version
    loaded_at: list[float] = []
    sources: set[str] = set()
    yield since, _causes_at(stream.name, stream.workload, since, explain_state)
    for now, observation in _steps(reader, status, stream, period.end):
        state = stream.autoscaler
        if state and type(observation) is Sample and _has_requests(observation, state):
            loaded_at.append(now)
            sources.add(observation.source)
        if stream.version != version or now >= checked_at + (period.end - since) / _EVEN_CHECKS:
            checked_at = now
            version = stream.version
            yield now, _causes_at(stream.name, stream.workload, now, explain_state)
    period.sources = sorted(sources)
    if len(loaded_at) > 1:
        period.load_every_seconds = median(later - earlier for earlier, later in pairwise(loaded_at))


def _has_requests(sample: Sample, state: Autoscaler) -> bool:
    return any((sample.load(metric) or 0) > 0 for metric in state.settings.request_metrics)


def _steps(reader: Reader, status: Status, stream: Stream, until: float) -> Iterator[tuple[float, object]]:
    """Takes the stream through each timer and input."""

    def timers(end: float) -> Iterator[tuple[float, None]]:
        while (due := stream.deadline) is not None and due <= end:
            stream.advance(due)
            yield due, None

    for item in inputs_after(reader, status, stream, until):
        yield from timers(timers_until(item))
        stream.step(item.observation, item.now)
        yield item.now, item.observation
    yield from timers(until)


def _causes_at(
    name: str,
    state: Autoscaler | RecordedHpa | None,
    now: float,
    explain: Callable[[str, Autoscaler, float], Explanation],
) -> _Causes:
    if isinstance(state, RecordedHpa):
        return None if state.removed or state.pods is None else _causes_of_hpa(name, state, now)
    # Until its pods are first reported, it is not known to be at zero.
    if state is None or state.removed or not state.target.epoch:
        return None
    if not (state.replicas or _left_over(state)):
        return _Check({}, _silent_wakers(state))
    if state.behind:
        return _Check({_Key("behind"): "Tidebook was behind with its samples, and lowered no count meanwhile."})
    explanation = explain(name, state, now)
    if not state.replicas:
        text = f"Zero was ordered, and it still had {pods(_left_over(state))}."
        return _Check({_Key("not_applied"): " ".join([text, *explanation.notes])})
    earlier_steps = [blocker for blocker in explanation.keeps_from_zero if blocker.code not in _LAST_STEPS]
    blockers = earlier_steps or explanation.keeps_from_zero
    silences = tuple((each.name, each.problem) for each in explanation.signals if each.silent_since is not None)
    in_force = {
        _Key(blocker.code, blocker.signal, silences if blocker.code == "silent_signal" else ()): blocker.text
        for blocker in blockers
    }
    if not in_force:
        signal = explanation.deciding_signal if state.settings.names_signals else None
        in_force = {_Key(explanation.reason, signal): explanation.summary}
    # The notes name the pods, scrapes or signals that are in trouble.
    for key in in_force:
        if key.code in ("no_data", "partial_data", "activating", "silent_signal"):
            in_force[key] = " ".join([in_force[key], *explanation.notes])
    return _Check(in_force)


def _causes_of_hpa(name: str, state: RecordedHpa, now: float) -> _Check:
    """An HPA never reaches zero, so this is what settled its count."""
    explanation = explain_hpa(name, state, now)
    if explanation.desired == 0:
        return _Check({})
    text = " ".join([explanation.summary, *explanation.why_this_count[:1]])
    return _Check({_Key(explanation.reason, explanation.deciding_signal): text})


def _silent_wakers(state: Autoscaler) -> list[str]:
    return [
        tracker.signal.name
        for tracker in state.assessment.trackers
        if tracker.readings and tracker.readings.health in ("silent", "fallback") and not tracker.signal.from_pods
    ]


def _left_over(state: Autoscaler) -> int:
    return state.pods.latest.replicas if state.pods.latest and state.config.executor != "shadow" else 0
