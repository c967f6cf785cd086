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
from tidebook.audit.replay.rewind import dropped_samples, rewind
from tidebook.audit.simulation.counted import Counted
from tidebook.audit.simulation.demand import Readings, RebuiltDemand, TooManyRequests, rebuild
from tidebook.audit.simulation.loop import POD_START_S, Change, Count, declare
from tidebook.domain.autoscaler.events import GaugeJudged, PodsChanged
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Declaration, Lag, OverridesReport, PodsReport, Sample
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status
from tidebook.infra.traces.trace import Floats, Requests

# A simulation begins this long before its range, so that its windows are full and its pods its own by then.
# A policy that learns gets longer, and a workload with too many requests less.
LEAD_IN_S, LEARNING_S, _BUSY_LEAD_IN_S = 3600, 86400, 120
# Shares of the time from which an estimate is rough, and from which it is worthless.
_GAPS, _OVERLOAD = (0.02, 0.25), (0.2, 0.5)
# With more of the range missing from the log, an estimate is rough.
_MISSING = 0.25


class Doubt(NamedTuple):
    text: str
    # It makes the estimate worthless, not just rough.
    fatal: bool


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
    def latest_settings(self) -> Settings:
        return next((each.settings for each in self.changes[::-1] if isinstance(each, Declaration)), self.settings)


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
    if (name := status.workload).startswith(PREFIX):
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
    if (begin := max(first, asked)) >= end:
        has = f"The log has {name} from {units.moment(first)} to {units.moment(last)}, and not at that time."
        raise BadInput(dropped or has)

    missing = gaps_in(reader, name, begin, end)
    if not list(known_parts(missing, begin, end)):
        raise BadInput(f"{describe(missing[0])} That is the whole range, so there is nothing to simulate.")

    lead_in = LEAD_IN_S if {status.policy, *policies} <= {"knative", "standard"} else LEARNING_S
    try:
        past = _read(reader, status, max(first, begin - lead_in), begin, end, pod_start_s)
    except TooManyRequests:
        past = _read(reader, status, max(first, begin - _BUSY_LEAD_IN_S), begin, end, pod_start_s)
    asleep = end == last and status.phase == "Inactive" and not past.counts[-1].ordered
    notices = [f"{dropped} The range begins there."] if dropped else []
    return past._replace(ends_asleep=asleep, notices=notices + left_out(missing))


def _read(
    reader: Reader, status: Status, start: float, since: float, until: float, pod_start_s: float | None
) -> Recording:
    name = status.workload
    if (state := rewind(reader, status, start).autoscaler) is None or state.removed:
        if start < since:
            return _read(reader, status, since, since, until, pod_start_s)
        raise BadInput(f"{name} was not being scaled at {units.moment(since)}. Choose a later --from.")
    counts = [Count(start, state.pods.latest.replicas if state.pods.latest else 0, state.ready)]
    for entry in reader.latest_entries(name, None, start, until, kind="PodsChanged"):
        pods = entry.event()
        if entry.at > start and isinstance(pods, PodsChanged) and (pods.replicas, pods.ready) != counts[-1][1:]:
            counts.append(Count(entry.at, pods.replicas, pods.ready))
    gaps, readings, counted = gaps_in(reader, name, start, until), Readings(), Counted()
    changes: list[Change] = [replace(state.overrides.report, at=start)] if state.overrides.report else []
    reports_pods = state.target.report is not None
    for item in reader.inputs_between(status, start, until):
        if isinstance(seen := item.observation, Sample):
            # A few samples of a gap may have come late. They do not make it known.
            if not (gaps and is_missing(gaps, seen.at)):
                readings.add(seen)
                counted.add(seen)
        elif isinstance(seen, Declaration) and item.now > start:
            changes.append(declare(name, item.now, seen.settings))
        elif isinstance(seen, OverridesReport):
            changes.append(replace(seen, at=item.now))
        elif isinstance(seen, PodsReport):
            reports_pods = True
    for gap in gaps:
        changes += Lag(workload=name, at=gap.started_at, behind=True), Lag(workload=name, at=gap.ended_at, behind=False)
    changes.sort(key=lambda change: change.at)
    demand = rebuild(readings, counts, state.settings)
    demand = demand._replace(requests=_outside(gaps, counted.fitted(demand.requests, counts)))

    assumptions = ["The requests are rebuilt from the samples. Each would have come, and taken as long, with any pods."]
    starts = _start_times(counts, gaps) if reports_pods else []
    usual = round(median(starts), 3) if starts else POD_START_S
    why = f"the median of the {len(starts):,} starts on record" if starts else "as no start is on record"
    if pod_start_s is None:
        pod_start_s = usual
    else:
        why = "as given" + f", and not in the {usual:g} s on record" * bool(starts and usual != pod_start_s)
    assumptions.append(f"A pod starts in {pod_start_s:g} s, {why}.")
    if not demand.has_durations:
        assumptions.append("No concurrency is on record, so requests take 100 ms.")
    if state.config.executor == "shadow":
        assumptions.append("This is a shadow's log: the recorded pods are those of the live scaler.")
    if not reports_pods:
        assumptions.append("Nothing reports its pods, so the recorded ones are the counts that were applied.")
    by_pods = state.config.load_from != "gateway" and state.settings.scraped
    heard = [row[0] for (_, gateway), rows in readings.rows.items() if not (gateway and by_pods) for row in rows]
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
        gaps=gaps,
        executor=state.config.executor,
        pod_start_s=pod_start_s,
        assumptions=assumptions,
        doubts=[],
    )
    doubts = list(_doubts(past, _silence(past, heard)))
    judged = [entry.event() for entry in reader.latest_entries(name, None, start, until, kind="GaugeJudged")]
    if state.evidence.gauge != "sound" or any(
        isinstance(each, GaugeJudged) and each.verdict != "sound" for each in judged
    ):
        doubts.append(Doubt("For a time the pods' gauge seemed stuck. The model takes its reading for load.", False))
    return past._replace(doubts=doubts)


def _outside(gaps: Sequence[Gap], requests: Requests) -> Requests:
    """The first sample after a gap is of a period that may reach into it."""
    edges = [at for gap in gaps for at in (gap.started_at, gap.ended_at)]
    known = np.searchsorted(edges, requests.arrivals) % 2 == 0
    return Requests(requests.arrivals[known], requests.durations[known])


def _start_times(counts: Sequence[Count], gaps: Sequence[Gap]) -> list[float]:
    starts: list[tuple[float, float]] = []
    # Nobody knows since when the first ones have been starting.
    ordered_at = deque([math.nan] * min(counts[0].ordered - counts[0].ready, 1000))
    for before, count in pairwise(counts):
        # Nor when those were ordered that are first seen ready, as after an outage.
        unseen = count.ready > before.ready and within(gaps, before.at, count.at)
        ordered_at += [math.nan if unseen else count.at] * min(count.ordered - before.ordered, 1000)
        starts += [(ordered_at.popleft(), count.at) for _ in range(min(count.ready - before.ready, len(ordered_at)))]
        while len(ordered_at) > max(0, count.ordered - count.ready):
            ordered_at.pop()
    return [end - begin for begin, end in starts if not (math.isnan(begin) or within(gaps, begin, end))]


def _silence(past: Recording, heard: list[Any]) -> float:
    """For how long there were ready pods, and no word of their load, though the log was being kept."""
    at, _, ready = np.array([*past.counts, (past.until, 0, 0)], dtype=float).T
    running = np.concatenate([[0.0], np.cumsum(np.diff(at) * (ready[:-1] > 0))])
    times, silent_s = np.sort(heard), 0.0
    for since, until in known_parts(past.gaps, past.since, past.until):
        inside = times[np.searchsorted(times, since) : np.searchsorted(times, until)]
        silences = np.diff(np.interp(np.concatenate([[since], inside, [until]]), at, running))
        silent_s += float(silences[silences > past.settings.stale_after].sum())
    return silent_s


def _doubts(past: Recording, silent_s: float) -> Iterator[Doubt]:
    demand, seconds, refused = past.demand, past.seconds, past.counted.refused_at_least(past.since, past.until)
    loaded_s = float(seconds[demand.loaded].sum())
    if (share := missing_seconds(past.missing) / (past.until - past.since)) > _MISSING:
        yield Doubt(f"The figures are of only {1 - share:.0%} of the range, and the rest may have differed.", False)
    if (share := silent_s / (silent_s + loaded_s or 1)) > _GAPS[0]:
        text = f"For {units.span(silent_s)} there were pods but no samples. The model takes that for no load."
        yield Doubt(text, share > _GAPS[1])
    if (share := seconds[demand.overloaded].sum() / (loaded_s or 1)) > _OVERLOAD[0]:
        text = (
            f"The pods were saturated for {share:.0%} of the time with load. Requests may have taken longer, "
            "and callers may have sent fewer, than they would with enough pods."
        )
        yield Doubt(text, bool(share > _OVERLOAD[1]))
    if refused:
        text = f"{refused:,} requests were refused, so how long they would have taken is not known."
        yield Doubt(text, refused > _GAPS[1] * len(demand.requests.arrivals))
    if not demand.has_arrivals:
        text = (
            "The samples have no request rates, so requests of one second stand in for the concurrency. "
            "That says nothing of cold starts or waiting. Give the workload a counter of requests."
        )
        yield Doubt(text, True)
