"""Recorded history under other settings, beside what happened."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tidebook.audit.gaps import known_parts, missing_seconds
from tidebook.audit.simulation import signal_doubts
from tidebook.audit.simulation.changes import spelled_out, with_changes
from tidebook.audit.simulation.loop import Simulation
from tidebook.audit.simulation.outcome import BacklogFigures, Count, Doubt
from tidebook.audit.simulation.pods import capacities
from tidebook.audit.simulation.recording import Recording, read
from tidebook.audit.simulation.tracks import Track
from tidebook.domain.autoscaler import hpa_keys
from tidebook.domain.autoscaler.settings import PARTIAL_SCRAPES, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import RECORDED, Declaration, OverridesReport
from tidebook.infra.store.reader import Reader
from tidebook.infra.traces.trace import Requests

# How far the model may be from the recorded pod-seconds before an estimate is rough, and before it is worthless.
_ERROR_ROUGH, _ERROR_WORTHLESS = 0.1, 0.3
# A difference of this many cold starts, or seconds, is noise.
_FEW = 5
# In a longer or busier range the luck of timing averages out, and is not worth three more simulations.
_AVERAGES_OUT_S, _AVERAGES_OUT_REQUESTS = 900, 200_000
# The model's pods never fail or drain, it has no scrapes, and its workload has served before.
_NOT_MODELLED = "initial-scale", "progress-deadline", "drain-timeout", "stale-after", PARTIAL_SCRAPES

Trust = Literal["good", "rough", "worthless"]


class Side(Struct):
    """Of what happened, a figure that nothing counted is null.

    A figure that means nothing for the workload is null on all three sides, as cold starts are for one with no port.
    """

    # Of the pods that were ordered: the log does not see one drain.
    pod_seconds: float
    cold_starts: int | None
    # Over all requests.
    waiting_s: float | None
    # With more load than the ready pods can take. Of several signals, the longest. A backlog has no such limit.
    overloaded_s: float | None
    refused: int | None
    scale_changes: int
    peak_pods: int
    # (at, ordered, ready): at the start of the range, and at each change. Both are null through a gap in the log.
    pods: list[tuple[float, int | None, int | None]]
    # By the name of each signal that is modelled as a backlog.
    backlogs: dict[str, BacklogFigures] = {}


class WhatIf(Struct):
    workload: str
    since: float
    until: float
    changes: dict[str, str]
    # The log has no record of this much of the range, and no figure counts it.
    seconds_missing: float
    # An estimate, from the request rates. Null for a workload with no port.
    requests: int | None
    recorded: Side
    # The figures of `recorded` that are worked out from the samples, and were not counted.
    estimated: list[str]
    # The simulation with the recorded settings, and with the changed ones.
    model: Side
    candidate: Side
    # The model's pod-seconds against the recorded ones: 0.05 is 5 % too many.
    model_error: float
    trust: Trust
    warnings: list[str]
    assumptions: list[str]


def trust(doubts: Sequence[Doubt]) -> Trust:
    if any(doubt.fatal for doubt in doubts):
        return "worthless"
    return "rough" if doubts else "good"


def whatif(
    reader: Reader,
    workload: str,
    changes: Mapping[str, str],
    since: float | None = None,
    until: float | None = None,
    pod_start_s: float | None = None,
) -> WhatIf:
    if not changes:
        raise BadInput("Say what to change, as in --set window=30s or --policy adaptive.")
    past = read(reader, workload, since, until, pod_start_s, policies=[changes.get("policy", "standard")])
    changes = spelled_out(past.latest_settings, changes)
    candidate, counts = simulated(past, changes)
    recorded = _recorded(past)
    assumptions = list(past.assumptions)
    if any(isinstance(change, OverridesReport) and change.overrides for change in past.changes):
        assumptions.append("Pins, pauses and schedules apply as they did.")
    if candidate.pods[-1][0] > past.until:
        load = "load" if past.tracks else "request"
        assumptions.append(f"No {load} comes after the log's end, and the pods that are left count until they go.")
    if past.ends_asleep and candidate.pods[-1][1]:
        assumptions.append("The log ends with the workload asleep. Pods that would never go count only up to there.")
    model, error, doubts = check_model(past)
    doubts += _timing_doubts(past, changes, candidate)
    if signal_doubts.pods_differ(counts, past.counts, past.since, past.until):
        doubts += signal_doubts.of_other_pods(past.tracks)
    warnings = [*past.notices, *(doubt.text for doubt in doubts), *_blind_spots(past, changes, model, candidate)]
    return WhatIf(
        workload=past.workload,
        since=past.since,
        until=max(past.until, model.pods[-1][0], candidate.pods[-1][0]),
        changes=dict(changes),
        seconds_missing=missing_seconds(past.missing),
        requests=int((past.demand.requests.arrivals >= past.since).sum()) if past.serves else None,
        recorded=recorded,
        estimated=list(_estimated(past, recorded)),
        model=model,
        candidate=candidate,
        model_error=error,
        trust=trust(doubts),
        warnings=warnings,
        assumptions=assumptions,
    )


def check_model(past: Recording) -> tuple[Side, float, list[Doubt]]:
    """The simulation with the recorded settings, its error, and every reason to doubt an estimate."""
    model, _ = simulated(past, {})
    recorded = _recorded(past)
    error = round((model.pod_seconds - recorded.pod_seconds) / max(recorded.pod_seconds, 1), 4)
    doubts = list(past.doubts)
    if abs(error) > _ERROR_ROUGH:
        text = f"With the recorded settings the model's pod-seconds are off by {error:+.0%}."
        doubts.append(Doubt(text, abs(error) > _ERROR_WORTHLESS))
    # With a ready pod throughout there was none to count, and the model can be held to that.
    always_ready = all(ready != 0 for _, _, ready in recorded.pods)
    cold_starts = 0 if recorded.cold_starts is None and always_ready else recorded.cold_starts
    if cold_starts is None and (past.demand.requests.arrivals >= past.since).any():
        text = "Nothing counted the cold starts of this time, so the model's are an estimate that cannot be checked."
        doubts.append(Doubt(text, False))
    waited = "an estimate from the log" if past.demand.waiting_is == "estimated" else "the log"
    for name, ours, source, theirs in (
        ("cold starts", model.cold_starts, "the log", cold_starts),
        ("seconds of waiting", model.waiting_s, waited, recorded.waiting_s),
    ):
        if ours is not None and theirs is not None and abs(ours - theirs) > _FEW + _ERROR_WORTHLESS * theirs:
            text = f"With the recorded settings the model has {ours:,.0f} {name}, and {source} {theirs:,.0f}."
            doubts.append(Doubt(text, False))
    doubts += signal_doubts.of_the_model(past.tracks, model.backlogs, recorded.backlogs)
    return model, error, doubts


def overloaded_s(
    by_requests: float | None, tracks: Sequence[Track], counts: Sequence[Count], since: float, until: float
) -> float | None:
    """Of the requests and the signals that are replayed, the longest time. None if there are neither."""
    times = [track.overloaded_s(counts, since, until) for track in tracks if not track.drain]
    if by_requests is not None:
        times.append(by_requests)
    return round(max(times), 1) if times else None


def _estimated(past: Recording, recorded: Side) -> Iterator[str]:
    if past.demand.waiting_is == "estimated":
        yield "waiting_s"
    if recorded.overloaded_s is not None:
        yield "overloaded_s"
    if recorded.backlogs:
        yield "backlogs"


def _blind_spots(past: Recording, changes: Mapping[str, str], model: Side, candidate: Side) -> Iterator[str]:
    """What would look free or harmless only because the model cannot show it."""
    before = with_changes(past.latest_settings, {})
    after = with_changes(past.latest_settings, changes)
    if replace(after, given=before.given) == before:
        yield "With these changes the settings come to what they already are."
    if past.executor in RECORDED and after.hpa and not after.hpa.has_behavior and "scale-down-delay" in changes:
        yield (
            "An HPA can have a window of its own only under `behavior`, which also lets a small count grow faster. "
            f"To try both, add scale-up-policies={hpa_keys.UP_POLICIES}."
        )
    for key in _NOT_MODELLED:
        if key in changes:
            yield f"{key} plays no part in the model, so these figures say nothing of it."
    limits = dict(capacities(before))
    is_longer = (candidate.overloaded_s or 0) > _FEW + (1 + _ERROR_WORTHLESS) * (model.overloaded_s or 0)
    if any(total > limits.get(metric, 0) for metric, total in capacities(after)):
        yield "Overload is judged by the new target. The model cannot tell whether a pod can really take that much."
    elif is_longer and not after.container_concurrency:
        slowed = "no request" if past.serves else "nothing"
        yield f"The pods would be overloaded for longer. That slows {slowed} in the model, but would in life."
    yield from signal_doubts.blind_spots(past.tracks, after, past.counts, candidate.peak_pods)
    yield from signal_doubts.left_undone(past.tracks, model.backlogs, candidate.backlogs)


def _timing_doubts(past: Recording, changes: Mapping[str, str], candidate: Side) -> list[Doubt]:
    """With few bursts, much can depend on where each falls between two samples or ticks."""
    arrivals, durations = past.demand.requests
    if past.until - past.since > _AVERAGES_OUT_S or len(arrivals) > _AVERAGES_OUT_REQUESTS:
        return []
    pod_seconds = [candidate.pod_seconds]
    for delay_s in 0.5, 1.0, 1.5:
        delayed = past.demand._replace(requests=Requests(arrivals + delay_s, durations))
        tracks = [track.delayed(delay_s) for track in past.tracks]
        side, _ = simulated(past._replace(demand=delayed, tracks=tracks), changes)
        pod_seconds.append(side.pod_seconds)
    least, most = min(pod_seconds), max(pod_seconds)
    if most - least <= _FEW + _ERROR_ROUGH * candidate.pod_seconds:
        return []
    load = "load" if past.tracks else "requests"
    text = f"Had the same {load} come a moment later, the what-if would have {least:,.0f} to {most:,.0f}"
    return [Doubt(f"{text} pod-seconds. A longer history evens that out.", False)]


def _recorded(past: Recording) -> Side:
    demand = past.demand
    seconds = past.seconds
    return _side(
        past,
        past.counts,
        cold_starts=past.counted.cold_starts(past.since, past.until),
        waiting_s=None if demand.waiting_is == "unknown" else float(seconds @ demand.waiting),
        by_requests_s=float(seconds[demand.overloaded].sum()),
        refused=past.counted.refused(past.since, past.until),
        backlogs={
            each.signal.name: each.recorded_backlog(past.since, past.until) for each in past.tracks if each.drain
        },
    )


def simulated(past: Recording, changes: Mapping[str, str]) -> tuple[Side, list[Count]]:
    def changed(settings: Settings) -> Settings:
        return with_changes(settings, changes) if changes else settings

    later = [
        replace(change, settings=changed(change.settings)) if isinstance(change, Declaration) else change
        for change in past.changes
    ]
    simulation = Simulation(
        past.workload,
        past.demand.requests,
        changed(past.settings),
        past.start,
        past.pod_start_s,
        ready=past.counts[0].ready,
        changes=later,
        tracks=past.tracks,
        idle_after=past.ends_asleep,
    )
    if past.start < past.since:
        simulation.run(past.since)
        simulation.polls.figures(past.since)
    outcome = simulation.finish(past.until) if past.ends_asleep else simulation.run(past.until)
    backlogs = simulation.polls.figures(simulation.now)
    counts = simulation.counts
    side = _side(past, counts, outcome.cold_starts, outcome.waiting_s, outcome.overloaded_s, outcome.refused, backlogs)
    return side, counts


def _side(
    past: Recording,
    counts: Sequence[Count],
    cold_starts: int | None,
    waiting_s: float | None,
    by_requests_s: float,
    refused: int | None,
    backlogs: dict[str, BacklogFigures],
) -> Side:
    pods: list[tuple[float, int | None, int | None]] = []
    pod_seconds = 0.0
    scale_changes = peak_pods = 0
    times = [count.at for count in counts]
    end = max(past.until, counts[-1].at)
    for since, until in known_parts(past.gaps, past.since, end):
        first, last = bisect_right(times, since), bisect_right(times, until)
        known = [counts[first - 1]._replace(at=since), *counts[first:last]]
        for count, later in pairwise([*known, known[-1]._replace(at=until)]):
            pod_seconds += count.ordered * (later.at - count.at)
            scale_changes += count.ordered != later.ordered
            peak_pods = max(peak_pods, count.ordered)
        pods += [(round(at, 3), ordered, ready) for at, ordered, ready in known]
    pods += [(gap.started_at, None, None) for gap in past.missing]
    return Side(
        pod_seconds=round(pod_seconds, 1),
        cold_starts=cold_starts if past.serves else None,
        waiting_s=round(waiting_s, 1) if past.serves and waiting_s is not None else None,
        overloaded_s=overloaded_s(by_requests_s if past.serves else None, past.tracks, counts, past.since, past.until),
        refused=refused if past.serves else None,
        scale_changes=scale_changes,
        peak_pods=peak_pods,
        pods=sorted(pods, key=lambda row: row[0]),
        backlogs=backlogs,
    )
