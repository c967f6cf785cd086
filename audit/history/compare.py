"""Where a shadow's count differed from the live one, and why."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tidebook.audit import units
from tidebook.audit.explain.workload import SHADOW_BLIND_SPOT, explain_state
from tidebook.audit.gaps import gaps_in, known_parts, left_out, missing_seconds
from tidebook.audit.history import signal_words, words
from tidebook.audit.replay.rewind import Dropped, checkpoint_before, dropped_samples, inputs_after, timers_until
from tidebook.domain.autoscaler.events import SignalChanged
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
    # The time with a silent signal, or with ready pods and no recent sample. A count that is held is no agreement.
    seconds_blind: float = 0.0
    seconds_equal: float = 0.0
    seconds_within_one: float = 0.0
    live_pod_seconds: float = 0.0
    shadow_pod_seconds: float = 0.0
    differences: list[Difference] = []
    # A note, if the range that was asked for begins before the samples that are kept.
    dropped: str | None = None
    # A note with the cause, if the shadow lacked samples for most of the time.
    mostly_blind: str | None = None
    # The log has no record of this much of the range, which is no part of `seconds`; and the words for that.
    seconds_missing: float = 0.0
    missing: list[str] = []


class ComparisonReport(Struct):
    workloads: list[Comparison]
    cannot_see: str = SHADOW_BLIND_SPOT


class _Moment(NamedTuple):
    at: float
    # None while the shadow was not watching.
    live: int | None
    shadow: int
    cause: str
    why: list[str]
    # Why it has no samples, while it is blind.
    blind: str = ""


def compare(
    reader: Reader, workload: str | None, since: float, until: float, pods: int, seconds: float
) -> ComparisonReport:
    """Lists the periods of at least `seconds` in which the counts were more than `pods` apart."""
    statuses = [reader.status(workload)] if workload else reader.statuses()
    shadowed = [status for status in statuses if status.executor == "shadow"]
    if not shadowed:
        what = f"{workload} was not" if workload else "Nothing in this log was"
        raise BadInput(
            f"{what} shadowed. Start with `tidebook run --shadow`, whose output names each resource that it skips."
        )
    return ComparisonReport([_compare(reader, status, since, until, pods, seconds) for status in shadowed])


def _compare(reader: Reader, status: Status, since: float, until: float, pods: int, seconds: float) -> Comparison:
    name = status.workload
    kept = reader.kept(name)
    if dropped := dropped_samples(kept, until):
        raise Dropped(f"{dropped} Nothing can be compared without them.")
    begins = kept.samples_from or next(reader.entries(name, dated=True)).at
    gaps = gaps_in(reader, name, max(since, begins), until)
    result = Comparison(
        name, dropped=dropped_samples(kept, since), seconds_missing=missing_seconds(gaps), missing=left_out(gaps)
    )
    ongoing = None
    why_blind = ""
    for moment, following in pairwise(_moments(reader, status, kept.samples_from)):
        for start, end in known_parts(gaps, max(moment.at, since), min(following.at, until)):
            if moment.live is None:
                ongoing = None
                continue
            _add_time(result, moment, moment.live, end - start)
            why_blind = moment.blind or why_blind
            if abs(moment.live - moment.shadow) <= pods:
                ongoing = None
                continue
            if ongoing is None or ongoing.end < start:
                ongoing = Difference(start, end, start, moment.live, moment.live, "", [])
                result.differences.append(ongoing)
            _extend(ongoing, moment, moment.live, start, end)
    result.differences = [item for item in result.differences if item.end - item.start >= seconds]
    if result.seconds_blind > result.seconds / 2:
        share = f"{units.span(result.seconds_blind)} of {units.span(result.seconds)}"
        result.mostly_blind = f"The shadow did not know the load of {name} for {share}. {why_blind}."
    elif gaps and not result.seconds:
        result.mostly_blind = f"The log has no record of {name} in that time, so nothing was compared."
    return result


def _add_time(result: Comparison, moment: _Moment, live: int, seconds: float) -> None:
    result.seconds += seconds
    result.live_pod_seconds += seconds * live
    result.shadow_pod_seconds += seconds * moment.shadow
    if moment.blind:
        result.seconds_blind += seconds
        return
    if live == moment.shadow:
        result.seconds_equal += seconds
    if abs(live - moment.shadow) <= 1:
        result.seconds_within_one += seconds


def _extend(difference: Difference, moment: _Moment, live: int, start: float, end: float) -> None:
    """A difference keeps the counts and the cause of the last moment at which they were furthest apart."""
    difference.end = end
    if abs(live - moment.shadow) >= abs(difference.live - difference.shadow):
        difference.at = start
        difference.live = live
        difference.shadow = moment.shadow
        difference.cause = moment.cause
        difference.why = moment.why


def _moments(reader: Reader, status: Status, start: float) -> Iterator[_Moment]:
    """Decides again, beside a twin under Knative's own policy. The live pods do not depend on either."""
    ours, twin = (checkpoint_before(reader, status, start) for _ in range(2))
    if state := twin.autoscaler:
        state.evolve(replace(state.config, settings=_as_knative(state.settings)), twin.version, twin.now)
    for item in inputs_after(reader, status, ours):
        yield from _timers(ours, twin, timers_until(item))
        observation = item.observation
        ours.step(observation, item.now)
        if type(observation) is Declaration:
            observation = replace(observation, settings=_as_knative(observation.settings))
        twin.step(observation, item.now)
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
    live = state.pods.latest.replicas
    blind = _why_blind(state, now)
    if live == state.replicas:
        return _Moment(now, live, live, "", [], blind)
    cause, text = _cause(state, live, twin.autoscaler.replicas if twin.autoscaler else None)
    explained = explain_state(ours.name, state, now)
    why = [text, f"The shadow: {explained.summary}", *explained.why_this_count]
    return _Moment(now, live, state.replicas, cause, why, blind)


def _why_blind(state: Autoscaler, now: float) -> str:
    if lack := _signal_lack(state):
        return lack
    measured_at = state.evidence.measured_at
    is_stale = measured_at is None or now - measured_at > state.settings.stale_after
    if state.ready and state.settings.request_metrics and is_stale:
        return _scrape_error(state) or "No complete sample came"
    return ""


def _signal_lack(state: Autoscaler) -> str | None:
    for tracker in state.assessment.trackers:
        readings = tracker.readings
        if readings and readings.health != "ok":
            return words.describe(SignalChanged(tracker.signal.name, readings.health, readings.recorded_problem))
    # With no ready pod, those that are read from the pods have nothing to miss.
    return "A signal had not been read yet" if state.evidence.hold == "unread_signal" and state.ready else None


def _scrape_error(state: Autoscaler) -> str | None:
    scrapes = state.evidence.scrapes
    return words.describe(scrapes) if scrapes and scrapes.error else None


def _cause(state: Autoscaler, live: int, knative: int | None) -> tuple[str, str]:
    settings = state.settings
    if lack := _signal_lack(state):
        return "no_data", f"The shadow lacked a signal's data, so it lowered nothing. {lack}."
    if live > state.replicas and not state.ready and settings.serves:
        return "unseen_requests", f"No pod was ready, so there was nothing to scrape. {SHADOW_BLIND_SPOT}"
    if state.evidence.hold in ("no_data", "partial_data", "new_pods"):
        text = "The shadow lacked samples of the pods' load, so it held its count."
        if error := _scrape_error(state):
            text += f" {error}."
        return "no_data", text
    if knative == live:
        text = f"Knative's policy gives the live count on these samples, so {settings.policy} departs from it here."
        return "policy", text
    other = "other load or has other signals or" if settings.names_signals else "other load or has other"
    text = f"Knative's policy gives {knative} here, so the live scaler saw {other} settings."
    advice, winner = state.assessment.advice, state.assessment.deciding
    if live and advice and advice.observed_stable and winner and signal_words.target(winner.signal):
        signal = winner.signal
        per_pod, target = (signal_words.figure(signal, each) for each in (advice.observed_stable / live, signal.target))
        of_signal = f" of the signal {signal.name}" if settings.names_signals else ""
        text += f" Its count comes to {per_pod}{of_signal} a pod, against the target of {target}."
    return "inputs", text
