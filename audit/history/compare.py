"""Where a shadow's count differed from the live one, and why."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tidebook.audit import units
from tidebook.audit.explain.workload import SHADOW_BLIND_SPOT, explain_state
from tidebook.audit.gaps import gaps_in, known_parts, left_out, missing_seconds
from tidebook.audit.history import words
from tidebook.audit.replay.rewind import Dropped, checkpoint_before, dropped_samples, inputs_after, timers_until
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Declaration
from tidebook.domain.stream import Stream
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status


class Difference(Struct):
    start: float
    end: float
    # The counts where they were furthest apart.
    at: float
    live: int
    shadow: int
    cause: str
    why: list[str]


class Comparison(Struct):
    workload: str
    seconds: float = 0.0
    # With ready pods and no recent sample of their load. A count that is only held agrees with nothing.
    seconds_blind: float = 0.0
    seconds_equal: float = 0.0
    seconds_within_one: float = 0.0
    live_pod_seconds: float = 0.0
    shadow_pod_seconds: float = 0.0
    differences: list[Difference] = []
    # Says so, if the stretch that was asked for begins before the samples that are kept.
    dropped: str | None = None
    # Says so, with the cause, if it was blind for most of the time.
    mostly_blind: str | None = None
    # The log has no record of this much of the range, which is no part of `seconds`; and the words for that.
    seconds_missing: float = 0.0
    missing: list[str] = []


class ComparisonReport(Struct):
    workloads: list[Comparison]
    cannot_see: str = SHADOW_BLIND_SPOT


class _Moment(NamedTuple):
    at: float
    # None while nobody watched.
    live: int | None
    shadow: int
    cause: str
    why: list[str]
    # Why it has no samples, while it is blind.
    blind: str = ""


def compare(
    reader: Reader, workload: str | None, since: float, until: float, pods: int, seconds: float
) -> ComparisonReport:
    """Lists the stretches of at least `seconds` in which the counts were more than `pods` apart."""
    statuses = [reader.status(workload)] if workload else reader.statuses()
    if not (shadowed := [status for status in statuses if status.executor == "shadow"]):
        what = f"{workload} was not" if workload else "Nothing in this log was"
        raise BadInput(
            f"{what} shadowed. Start with `tidebook run --shadow`, whose output names each resource that it skips."
        )
    return ComparisonReport([_compare(reader, status, since, until, pods, seconds) for status in shadowed])


def _compare(reader: Reader, status: Status, since: float, until: float, pods: int, seconds: float) -> Comparison:
    result, current, blind = Comparison(status.workload), None, ""
    kept = reader.kept(status.workload)
    if dropped := dropped_samples(kept, until):
        raise Dropped(f"{dropped} Nothing can be compared without them.")
    result.dropped = dropped_samples(kept, since)
    begins = kept.samples_from or next(reader.entries(status.workload, dated=True)).at
    gaps = gaps_in(reader, status.workload, max(since, begins), until)
    result.seconds_missing, result.missing = missing_seconds(gaps), left_out(gaps)
    parts = (
        (moment, *part)
        for moment, following in pairwise(_moments(reader, status, kept.samples_from))
        for part in known_parts(gaps, max(moment.at, since), min(following.at, until))
    )
    for moment, start, end in parts:
        if moment.live is None:
            current = None
            continue
        apart = abs(moment.live - moment.shadow)
        result.seconds += end - start
        if moment.blind:
            result.seconds_blind, blind = result.seconds_blind + end - start, moment.blind
        else:
            result.seconds_equal += (end - start) * (apart == 0)
            result.seconds_within_one += (end - start) * (apart <= 1)
        result.live_pod_seconds += (end - start) * moment.live
        result.shadow_pod_seconds += (end - start) * moment.shadow
        if apart <= pods:
            current = None
            continue
        if current is None or current.end < start:
            result.differences.append(current := Difference(start, end, start, moment.live, moment.live, "", []))
        current.end = end
        if apart >= abs(current.live - current.shadow):
            current.at, current.live, current.shadow = start, moment.live, moment.shadow
            current.cause, current.why = moment.cause, moment.why
    result.differences = [each for each in result.differences if each.end - each.start >= seconds]
    if result.seconds_blind > result.seconds / 2:
        share = f"{units.span(result.seconds_blind)} of {units.span(result.seconds)}"
        result.mostly_blind = f"The shadow did not know the load of {status.workload} for {share}. {blind}."
    elif gaps and not result.seconds:
        result.mostly_blind = f"The log has no record of {status.workload} in that time, so nothing was compared."
    return result


def _moments(reader: Reader, status: Status, start: float) -> Iterator[_Moment]:
    """Decides again, beside a twin under Knative's own policy. The live pods do not depend on either."""
    ours, twin = (checkpoint_before(reader, status, start) for _ in range(2))
    if state := twin.autoscaler:
        state.evolve(replace(state.config, settings=_as_knative(state.settings)), twin.version, twin.now)
    for item in inputs_after(reader, status, ours):
        yield from _timers(ours, twin, timers_until(item))
        ours.step(seen := item.observation, item.now)
        twin.step(replace(seen, settings=_as_knative(seen.settings)) if type(seen) is Declaration else seen, item.now)
        yield _moment(ours, twin, item.now)
    end = reader.heads()[status.partition].clock
    yield from _timers(ours, twin, end)
    yield _moment(ours, twin, end)


def _as_knative(settings: Settings) -> Settings:
    return replace(settings, policy="knative", departures=())


def _timers(ours: Stream, twin: Stream, until: float) -> Iterator[_Moment]:
    while (due := ours.deadline) is not None and due <= until:
        ours.advance(due)
        twin.advance(due)
        yield _moment(ours, twin, due)


def _moment(ours: Stream, twin: Stream, now: float) -> _Moment:
    state = ours.autoscaler
    if state is None or state.removed or state.behind or state.pods.latest is None or state.config.executor != "shadow":
        return _Moment(now, None, 0, "", [])
    live, blind = state.pods.latest.replicas, ""
    if state.ready and (
        state.evidence.measured_at is None or now - state.evidence.measured_at > state.settings.stale_after
    ):
        blind = (
            words.describe(state.evidence.scrapes)
            if state.evidence.scrapes and state.evidence.scrapes.error
            else "No complete sample came"
        )
    if live == state.replicas:
        return _Moment(now, live, live, "", [], blind)
    cause, text = _cause(state, live, twin.autoscaler.replicas if twin.autoscaler else None)
    explained = explain_state(ours.name, state, now)
    why = [text, f"The shadow: {explained.summary}", *explained.why_this_count]
    return _Moment(now, live, state.replicas, cause, why, blind)


def _cause(state: Autoscaler, live: int, knative: int | None) -> tuple[str, str]:
    if live > state.replicas and not state.ready:
        return "unseen_requests", f"No pod was ready, so there was nothing to scrape. {SHADOW_BLIND_SPOT}"
    if state.evidence.hold in ("no_data", "partial_data", "new_pods"):
        trouble = (
            f" {words.describe(state.evidence.scrapes)}."
            if state.evidence.scrapes and state.evidence.scrapes.error
            else ""
        )
        return "no_data", f"The shadow lacked samples of the pods' load, so it held its count.{trouble}"
    if knative == live:
        return (
            "policy",
            f"Knative's policy gives the live count on these samples, so {state.settings.policy} departs from it here.",
        )
    text = f"Knative's policy gives {knative} here, so the live scaler saw other load or has other settings."
    if live and state.assessment.advice and state.assessment.advice.observed_stable:
        each = units.number(state.assessment.advice.observed_stable / live)
        text += f" Its count comes to {each} a pod, against the target of {units.number(state.settings.target)}."
    return "inputs", text
