"""What the log holds of a workload over a range of time, made ready to be simulated again."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tidebook.audit import units
from tidebook.audit.gaps import describe, gaps_in, is_missing, known_parts, left_out, missing_seconds, within
from tidebook.audit.hpas.samples import inputs_with_samples
from tidebook.audit.replay.rewind import dropped_samples, rewind
from tidebook.audit.simulation import signal_doubts
from tidebook.audit.simulation.counted import Counted
from tidebook.audit.simulation.demand import Readings, RebuiltDemand, TooMuchLoad, rebuild
from tidebook.audit.simulation.loop import POD_START_S, Change, declare
from tidebook.audit.simulation.outcome import Count, Doubt
from tidebook.audit.simulation.tracks import Recorder, Track
from tidebook.domain.autoscaler.events import GaugeJudged, PodsChanged
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.events import HpaHeld, HpaScaled
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import RECORDED, Declaration, Lag, OverridesReport, PodsReport, Sample
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status
from tidebook.infra.traces.trace import Floats, Requests

# A simulation begins this long before its range, so that by then its windows are full and it has chosen its pods.
# A policy that learns gets longer, and a workload with too many requests less.
LEAD_IN_S = 3600
LEARNING_S = 86400
_BUSY_LEAD_IN_S = 120
# Above these shares, an estimate is rough or worthless.
_SILENT_ROUGH, _SILENT_WORTHLESS = 0.02, 0.25
_OVERLOADED_ROUGH, _OVERLOADED_WORTHLESS = 0.2, 0.5
_REFUSED_WORTHLESS = 0.25
_MISSING_ROUGH = 0.25


class Recording(NamedTuple):
    workload: str
    # The lead-in begins at `start`.
    start: float
    since: float
    until: float
    # As of the start, and what was changed from there on.
    settings: Settings
    changes: list[Change]
    counts: list[Count]
    demand: RebuiltDemand
    counted: Counted
    # Its named signals, other than those in requests.
    tracks: list[Track]
    # The periods from the start on that the log has no record of. No figure counts them.
    gaps: list[Gap]
    executor: str
    pod_start_s: float
    assumptions: list[str]
    doubts: list[Doubt]
    notices: Sequence[str] = ()
    # The log ends here with no pod, so no load is taken to follow.
    ends_asleep: bool = False

    @property
    def missing(self) -> list[Gap]:
        return within(self.gaps, self.since, self.until)

    @property
    def seconds(self) -> Floats:
        """How much of each of the demand's periods lies in the range, and is on record."""
        parts = known_parts(self.gaps, self.since, self.until)
        return sum((self.demand.seconds(*part) for part in parts), np.zeros_like(self.demand.waiting))

    @property
    def serves(self) -> bool:
        """Whether it took requests at any time. If not, their figures mean nothing."""
        declared = (change.settings for change in self.changes if isinstance(change, Declaration))
        return any(settings.serves for settings in (self.settings, *declared))

    @property
    def latest_settings(self) -> Settings:
        declared = (change.settings for change in reversed(self.changes) if isinstance(change, Declaration))
        return next(declared, self.settings)


def read(
    reader: Reader,
    workload: str,
    since: float | None = None,
    until: float | None = None,
    pod_start_s: float | None = None,
    span_s: float = 86400,
    policies: Collection[str] = (),
) -> Recording:
    """Without `since` it covers the last `span_s`. `policies` are those to be tried besides the recorded one."""
    status = reader.status(workload)
    name = status.workload
    if name.startswith(PREFIX):
        raise BadInput(f"{name} is a warm pool. Only a workload that is scaled by its load can be simulated.")
    kept = reader.kept(name)
    # Until its pods are first reported, nothing is known of them.
    known_from = next((entry.at for entry in reader.entries(name, dated=True) if entry.type == "PodsChanged"), 0.0)
    first = kept.samples_from or known_from
    last = status.updated_at if status.phase in ("Removed", "Faulted") else reader.heads()[status.partition].clock
    if not first:
        raise BadInput(f"The log has no word of the pods of {name}, so there is nothing to compare with.")
    end = last if until is None else min(until, last)
    asked = max(0.0, round(end - span_s, 3)) if since is None else since
    dropped = dropped_samples(kept, asked)
    begin = max(first, asked)
    if begin >= end:
        extent = f"The log has {name} from {units.moment(first)} to {units.moment(last)}, and not at that time."
        raise BadInput(dropped or extent)

    missing = gaps_in(reader, name, begin, end)
    if not list(known_parts(missing, begin, end)):
        raise BadInput(f"{describe(missing[0])} That is the whole range, so there is nothing to simulate.")

    lead_in = LEAD_IN_S if {status.policy, *policies} <= {"knative", "standard", "hpa"} else LEARNING_S
    try:
        past = _read(reader, status, max(first, begin - lead_in), begin, end, pod_start_s)
    except TooMuchLoad:
        past = _read(reader, status, max(first, begin - _BUSY_LEAD_IN_S), begin, end, pod_start_s)
    asleep = end == last and status.phase == "Inactive" and not past.counts[-1].ordered
    # Nothing says what would follow a signal that ends in silence, or with load.
    idle = {track.signal.name for track in past.tracks if track.is_idle_at(end)}
    asleep &= all(signal.in_requests or signal.name in idle for signal in past.latest_settings.all_signals)
    notices = [f"{dropped} The range begins there."] if dropped else []
    return past._replace(ends_asleep=asleep, notices=notices + left_out(missing))


def _read(
    reader: Reader, status: Status, start: float, since: float, until: float, pod_start_s: float | None
) -> Recording:
    name = status.workload
    state = rewind(reader, status, start).workload
    if state is None or state.removed:
        if start < since:
            return _read(reader, status, since, since, until, pod_start_s)
        raise BadInput(f"{name} was not being scaled at {units.moment(since)}. Choose a later --from.")
    counts = _counts(reader, name, state, start, until)
    gaps = gaps_in(reader, name, start, until)
    readings = Readings()
    counted = Counted()
    recorder = Recorder(state.settings)
    overrides = state.overrides.report if isinstance(state, Autoscaler) else None
    changes: list[Change] = [replace(overrides, at=start)] if overrides else []
    reports_pods = (state.target.report if isinstance(state, Autoscaler) else state.pods_report) is not None
    for item in inputs_with_samples(reader, status, start, until):
        observation = item.observation
        if isinstance(observation, Sample):
            # A few samples of a gap may have come late. They do not make it known.
            if gaps and is_missing(gaps, observation.at):
                continue
            if observation.signal:
                recorder.add(observation)
            else:
                readings.add(observation)
                counted.add(observation)
        elif isinstance(observation, Declaration) and item.now > start:
            changes.append(declare(name, item.now, observation.settings))
            recorder.declare(observation.settings)
        elif isinstance(observation, OverridesReport):
            changes.append(replace(observation, at=item.now))
        elif isinstance(observation, PodsReport):
            reports_pods = True
    for gap in gaps:
        changes.append(Lag(workload=name, at=gap.started_at, behind=True))
        changes.append(Lag(workload=name, at=gap.ended_at, behind=False))
    changes.sort(key=lambda change: change.at)
    demand = rebuild(readings, counts, state.settings)
    demand = demand._replace(requests=_outside(gaps, counted.fitted(demand.requests, counts)))

    start_times = _start_times(counts, gaps) if reports_pods else []
    pod_start_s, why = _pod_start(pod_start_s, start_times)
    past = Recording(
        workload=name,
        start=start,
        since=since,
        until=until,
        settings=state.settings,
        changes=changes,
        counts=counts,
        demand=demand,
        counted=counted,
        tracks=recorder.tracks(counts, gaps, until, median(start_times or [0.0])),
        gaps=gaps,
        executor=state.config.executor,
        pod_start_s=pod_start_s,
        assumptions=[],
        doubts=[],
    )
    assumptions = list(_assumptions(past, f"A pod starts in {pod_start_s:g} s, {why}.", reports_pods))
    silent_s = _silence(past, _measured_times(state, readings)) if past.serves else 0.0
    doubts = [*_doubts(past, silent_s), *signal_doubts.of_the_record(past.tracks)]
    if isinstance(state, RecordedHpa):
        doubts += _hpa_doubts(reader, name, since, until)
    elif _gauge_was_stuck(reader, name, state, start, until):
        doubts.append(Doubt("For a time the pods' gauge seemed stuck. The model takes its reading for load.", False))
    return past._replace(assumptions=assumptions, doubts=doubts)


def _counts(reader: Reader, name: str, state: Autoscaler | RecordedHpa, start: float, until: float) -> list[Count]:
    latest = state.pods.latest if isinstance(state, Autoscaler) else state.pods
    counts = [Count(start, latest.replicas if latest else 0, state.ready)]
    for entry in reader.latest_entries(name, None, start, until, kind="PodsChanged"):
        pods = entry.event()
        if entry.at > start and isinstance(pods, PodsChanged) and (pods.replicas, pods.ready) != counts[-1][1:]:
            counts.append(Count(entry.at, pods.replicas, pods.ready))
    return counts


def _pod_start(chosen_s: float | None, recorded_s: Sequence[float]) -> tuple[float, str]:
    """How long a pod takes to start in the simulation, and why."""
    if not recorded_s:
        return (POD_START_S, "as no start is on record") if chosen_s is None else (chosen_s, "as given")
    usual_s = round(median(recorded_s), 3)
    if chosen_s is None:
        return usual_s, f"the median of the {len(recorded_s):,} starts on record"
    if chosen_s == usual_s:
        return chosen_s, "as given"
    return chosen_s, f"as given, and not in the {usual_s:g} s on record"


def _assumptions(past: Recording, pod_start: str, reports_pods: bool) -> Iterator[str]:
    if past.serves:
        yield "The requests are rebuilt from the samples. Each would have come, and taken as long, with any pods."
    yield from signal_doubts.assumptions(past.tracks)
    yield pod_start
    if not past.demand.has_durations:
        yield "No concurrency is on record, so requests take 100 ms."
    if past.executor == "shadow":
        yield "This is a shadow's log: the recorded pods are those of the live scaler."
    if past.executor in RECORDED:
        yield "The values are from the HPA's status. One that it shows for each pod is multiplied by the pods."
    elif not reports_pods:
        yield "Nothing reports its pods, so the recorded ones are the counts that were applied."


def _measured_times(state: Autoscaler | RecordedHpa, readings: Readings) -> list[Any]:
    """When the load was measured. Where the pods are scraped, a gateway sees only a part of it."""
    scraped = state.config.load_from != "gateway" and state.settings.scraped
    times = []
    for (_, gateway), rows in readings.rows.items():
        if not (gateway and scraped):
            times += [row[0] for row in rows]
    return times


def _gauge_was_stuck(reader: Reader, name: str, state: Autoscaler, start: float, until: float) -> bool:
    events = [entry.event() for entry in reader.latest_entries(name, None, start, until, kind="GaugeJudged")]
    verdicts = [event.verdict for event in events if isinstance(event, GaugeJudged)]
    return any(verdict != "sound" for verdict in (state.evidence.gauge, *verdicts))


def _hpa_doubts(reader: Reader, name: str, since: float, until: float) -> Iterator[Doubt]:
    events = [entry.event() for entry in reader.latest_entries(name, None, since, until, ("HpaScaled", "HpaHeld"))]
    changes = [event for event in events if isinstance(event, HpaScaled)]
    if foreign := sum(event.by == "other" for event in changes):
        yield Doubt(f"Something else made {foreign} of its {len(changes)} changes of count. The model has none.", False)
    if any(isinstance(event, HpaHeld) and event.hold == "unwatched" for event in events):
        yield Doubt("For a time Tidebook could not watch the cluster. The model keeps its count through that.", False)


def _outside(gaps: Sequence[Gap], requests: Requests) -> Requests:
    """Drops the requests inside gaps. The first sample after a gap may cover a period that reaches into it."""
    edges = [at for gap in gaps for at in (gap.started_at, gap.ended_at)]
    known = np.searchsorted(edges, requests.arrivals) % 2 == 0
    return Requests(requests.arrivals[known], requests.durations[known])


def _start_times(counts: Sequence[Count], gaps: Sequence[Gap]) -> list[float]:
    """How long each pod took from its order until it was ready, where the log has both moments."""
    starts: list[tuple[float, float]] = []
    # NaN stands for an unknown time, as for the pods that are already starting when the counts begin.
    ordered_at = deque([math.nan] * min(counts[0].ordered - counts[0].ready, 1000))
    for before, count in pairwise(counts):
        # Pods that are already ready after a gap were ordered at an unknown time too.
        after_gap = count.ready > before.ready and within(gaps, before.at, count.at)
        ordered_at += [math.nan if after_gap else count.at] * min(count.ordered - before.ordered, 1000)
        for _ in range(min(count.ready - before.ready, len(ordered_at))):
            starts.append((ordered_at.popleft(), count.at))
        while len(ordered_at) > max(0, count.ordered - count.ready):
            ordered_at.pop()
    return [end - begin for begin, end in starts if not (math.isnan(begin) or within(gaps, begin, end))]


def _silence(past: Recording, measured_at: list[Any]) -> float:
    """For how many seconds, outside gaps, there were ready pods and no sample of their load."""
    at, _, ready = np.array([*past.counts, (past.until, 0, 0)], dtype=float).T
    running = np.concatenate([[0.0], np.cumsum(np.diff(at) * (ready[:-1] > 0))])
    times = np.sort(measured_at)
    silent_s = 0.0
    for since, until in known_parts(past.gaps, past.since, past.until):
        inside = times[np.searchsorted(times, since) : np.searchsorted(times, until)]
        silences = np.diff(np.interp(np.concatenate([[since], inside, [until]]), at, running))
        silent_s += float(silences[silences > past.settings.stale_after].sum())
    return silent_s


def _doubts(past: Recording, silent_s: float) -> Iterator[Doubt]:
    demand = past.demand
    seconds = past.seconds
    refused = past.counted.refused_at_least(past.since, past.until)
    loaded_s = float(seconds[demand.loaded].sum())
    share = missing_seconds(past.missing) / (past.until - past.since)
    if share > _MISSING_ROUGH:
        yield Doubt(f"The figures are of only {1 - share:.0%} of the range, and the rest may have differed.", False)
    share = silent_s / (silent_s + loaded_s or 1)
    if share > _SILENT_ROUGH:
        text = f"For {units.span(silent_s)} there were pods but no samples. The model takes that for no load."
        yield Doubt(text, share > _SILENT_WORTHLESS)
    share = seconds[demand.overloaded].sum() / (loaded_s or 1)
    if share > _OVERLOADED_ROUGH:
        text = (
            f"The pods were saturated for {share:.0%} of the time with load. Requests may have taken longer, "
            "and callers may have sent fewer, than they would with enough pods."
        )
        yield Doubt(text, bool(share > _OVERLOADED_WORTHLESS))
    if refused:
        text = f"{refused:,} requests were refused, so how long they would have taken is not known."
        yield Doubt(text, refused > _REFUSED_WORTHLESS * len(demand.requests.arrivals))
    if not demand.has_arrivals:
        text = (
            "The samples have no request rates, so requests of one second stand in for the concurrency. "
            "That says nothing of cold starts or waiting. Give the workload a counter of requests."
        )
        yield Doubt(text, True)
