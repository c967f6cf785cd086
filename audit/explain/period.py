"""What kept a workload from zero over a stretch of time, such as last night."""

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

# The state is looked at after every event, and so many times besides.
_LOOKS = 2000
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


# The causes that hold from a moment on: none at zero, and None while it is not being scaled.
_Holding = dict[str, str] | None


def awake(reader: Reader, status: Status, since: float, until: float) -> PeriodExplanation:
    name, kept, log_ends = status.workload, reader.kept(status.workload), reader.heads()[status.partition].clock
    begins = kept.events_from or next(reader.entries(name, dated=True)).at
    found = PeriodExplanation(name, max(since, begins), min(until, log_ends))
    if found.start >= found.end:
        has = f"It has {name} from {moment(begins)} to {moment(log_ends)}, when it had {pods(status.desired)}."
        raise BadInput(dropped_events(kept, until) or f"The log has nothing of that time. {has}")
    gaps = gaps_in(reader, name, found.start, found.end)
    found.seconds_missing = missing_seconds(gaps)
    found.notes += filter(None, [dropped_events(kept, since), *left_out(gaps)])
    sampled_from = min(max(found.start, kept.samples_from), found.end)
    looks: list[Iterable[tuple[float, _Holding]]] = []
    if found.start < sampled_from:
        found.notes.append(f"{dropped_samples(kept, since)} Up to there, the events name only the cause of the count.")
        looks.append(_looks_at_events(reader, name, found.start, sampled_from))
    if sampled_from < found.end:
        looks.append(_looks_at_samples(reader, status, sampled_from, found))
    _add_up(found, chain(*looks, [(found.end, None)]), gaps)
    if unscaled := round(found.end - found.start - found.seconds - found.seconds_missing):
        found.notes.append(f"It was not being scaled for {span(unscaled)} of this time, which is left out.")
    return found


def _add_up(found: PeriodExplanation, looks: Iterable[tuple[float, _Holding]], gaps: Sequence[Gap]) -> None:
    causes, longest = dict[str, Cause](), dict[str, float]()
    for (looked_at, holding), (next_look, _) in pairwise(looks):
        if holding is None:
            continue
        for start, end in known_parts(gaps, looked_at, next_look):
            seconds = end - start
            found.seconds += seconds
            found.seconds_at_zero += seconds * (not holding)
            for code, text in holding.items():
                cause = causes.setdefault(code, Cause(code, 0, start, text))
                cause.seconds += seconds
                # Its first and last moments are the least typical.
                if seconds >= longest.get(code, 0):
                    longest[code], cause.at, cause.text = seconds, start, text
    found.causes = sorted(causes.values(), key=lambda cause: -cause.seconds)


def _looks_at_events(reader: Reader, name: str, since: float, until: float) -> Iterator[tuple[float, _Holding]]:
    state = from_events(reader, name, since)
    yield since, _holding(name, state, since, explain_events)
    version = max((entry.version for entry in reader.latest_entries(name, 1, until=since)), default=0)
    for entry in takewhile(lambda entry: entry.at < until, reader.entries(name, version, dated=True)):
        state = after_event(state, entry)
        yield entry.at, _holding(name, state, entry.at, explain_events)


def _looks_at_samples(
    reader: Reader, status: Status, since: float, found: PeriodExplanation
) -> Iterator[tuple[float, _Holding]]:
    """On its way, it notes in `found` where the load came from."""
    stream = rewind(reader, status, since)
    looked_at, version, loaded_at, sources = since, stream.version, list[float](), set[str]()
    yield since, _holding(stream.name, stream.autoscaler, since, explain_state)
    for now, seen in _steps(reader, status, stream, found.end):
        state = stream.autoscaler
        if state and type(seen) is Sample and (seen.load(state.settings.metric) or 0) > 0:
            loaded_at.append(now)
            sources.add(seen.source)
        if stream.version != version or now >= looked_at + (found.end - since) / _LOOKS:
            looked_at, version = now, stream.version
            yield now, _holding(stream.name, state, now, explain_state)
    found.sources = sorted(sources)
    if len(loaded_at) > 1:
        found.load_every_seconds = median(later - earlier for earlier, later in pairwise(loaded_at))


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


def _holding(
    name: str, state: Autoscaler | None, now: float, explain: Callable[[str, Autoscaler, float], Explanation]
) -> _Holding:
    # Until its pods are first reported, it is not known to be at zero.
    if state is None or state.removed or not state.target.epoch:
        return None
    if not (state.replicas or _left_over(state)):
        return {}
    if state.behind:
        return {"behind": "Nothing was being decided: Tidebook was down, or behind its inputs."}
    then = explain(name, state, now)
    if not state.replicas:
        text = f"Zero was ordered, and it still had {pods(_left_over(state))}."
        return {"not_applied": " ".join([text, *then.notes])}
    blockers = [each for each in then.keeps_from_zero if each.code not in _LAST_STEPS] or then.keeps_from_zero
    holding = {each.code: each.text for each in blockers} or {then.reason: then.summary}
    # The notes name the pods or scrapes that are in trouble.
    for code in holding.keys() & ("no_data", "partial_data", "activating"):
        holding[code] = " ".join([holding[code], *then.notes])
    return holding


def _left_over(state: Autoscaler) -> int:
    return state.pods.latest.replicas if state.pods.latest and state.config.executor != "shadow" else 0
