"""What kept a workload from zero over a period, such as last night."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, takewhile
from statistics import median

from msgspec import Struct

from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain_events, explain_state
from tidebook.audit.gaps import gaps_in, known_parts, left_out, missing_seconds
from tidebook.audit.replay.rewind import (
    after_event,
    dropped_events,
    dropped_samples,
    from_events,
    inputs_after,
    rewind,
    timers_until,
)
from tidebook.audit.units import moment, pods, span
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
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


class PeriodExplanation(Struct):
    workload: str
    start: float
    end: float
    # The time in which it was being scaled, and the part of that with no pod.
    seconds: float = 0.0
    seconds_at_zero: float = 0.0
    # The log has no record of this much of the range. It is no part of `seconds`.
    seconds_missing: float = 0.0
    # The longest first. Several can hold at once.
    causes: list[Cause] = []
    # The sources that reported load, and the median time from one such report to the next.
    sources: list[str] = []
    load_every_seconds: float | None = None
    notes: list[str] = []


# The text of each cause that holds from a moment on. It is empty at zero, and None while nothing is being scaled.
_Causes = dict[str, str] | None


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
    sampled_from = min(max(period.start, kept.samples_from), period.end)
    checks: list[Iterable[tuple[float, _Causes]]] = []
    if period.start < sampled_from:
        period.notes.append(f"{dropped_samples(kept, since)} Up to there, the events name only the cause of the count.")
        checks.append(_causes_from_events(reader, name, period.start, sampled_from))
    if sampled_from < period.end:
        checks.append(_causes_from_samples(reader, status, sampled_from, period))
    _add_up(period, chain(*checks, [(period.end, None)]), gaps)
    if unscaled := round(period.end - period.start - period.seconds - period.seconds_missing):
        period.notes.append(f"It was not being scaled for {span(unscaled)} of this time, which is left out.")
    return period


def _add_up(period: PeriodExplanation, checks: Iterable[tuple[float, _Causes]], gaps: Sequence[Gap]) -> None:
    causes: dict[str, Cause] = {}
    longest: dict[str, float] = {}
    for (checked_at, in_force), (next_check_at, _) in pairwise(checks):
        if in_force is None:
            continue
        for start, end in known_parts(gaps, checked_at, next_check_at):
            seconds = end - start
            period.seconds += seconds
            if not in_force:
                period.seconds_at_zero += seconds
            for code, text in in_force.items():
                cause = causes.setdefault(code, Cause(code, 0, start, text))
                cause.seconds += seconds
                # The example comes from the longest part, as a cause's first and last moments are the least typical.
                if seconds >= longest.get(code, 0):
                    longest[code] = seconds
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
    yield since, _causes_at(stream.name, stream.autoscaler, since, explain_state)
    for now, observation in _steps(reader, status, stream, period.end):
        state = stream.autoscaler
        if state and type(observation) is Sample and (observation.load(state.settings.metric) or 0) > 0:
            loaded_at.append(now)
            sources.add(observation.source)
        if stream.version != version or now >= checked_at + (period.end - since) / _EVEN_CHECKS:
            checked_at = now
            version = stream.version
            yield now, _causes_at(stream.name, state, now, explain_state)
    period.sources = sorted(sources)
    if len(loaded_at) > 1:
        period.load_every_seconds = median(later - earlier for earlier, later in pairwise(loaded_at))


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
    name: str, state: Autoscaler | None, now: float, explain: Callable[[str, Autoscaler, float], Explanation]
) -> _Causes:
    # Until its pods are first reported, it is not known to be at zero.
    if state is None or state.removed or not state.target.epoch:
        return None
    if not (state.replicas or _left_over(state)):
        return {}
    if state.behind:
        return {"behind": "Nothing was being decided: Tidebook was down, or behind its inputs."}
    explanation = explain(name, state, now)
    if not state.replicas:
        text = f"Zero was ordered, and it still had {pods(_left_over(state))}."
        return {"not_applied": " ".join([text, *explanation.notes])}
    earlier_steps = [blocker for blocker in explanation.keeps_from_zero if blocker.code not in _LAST_STEPS]
    blockers = earlier_steps or explanation.keeps_from_zero
    in_force = {blocker.code: blocker.text for blocker in blockers} or {explanation.reason: explanation.summary}
    # The notes name the pods or scrapes that are in trouble.
    for code in in_force.keys() & ("no_data", "partial_data", "activating"):
        in_force[code] = " ".join([in_force[code], *explanation.notes])
    return in_force


def _left_over(state: Autoscaler) -> int:
    return state.pods.latest.replicas if state.pods.latest and state.config.executor != "shadow" else 0
