"""Searches for better settings. It chooses on the earlier part of a history, and reports on the later part."""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from msgspec import Struct

from tidebook.audit import units
from tidebook.audit.gaps import missing_seconds
from tidebook.audit.simulation import candidates, signal_doubts
from tidebook.audit.simulation.changes import as_manifest, with_changes
from tidebook.audit.simulation.loop import POD_START_S, Simulation
from tidebook.audit.simulation.outcome import Outcome, total
from tidebook.audit.simulation.rates.flow import Flow, assumptions, flow_of
from tidebook.audit.simulation.rates.loop import RateSimulation
from tidebook.audit.simulation.recording import Recording, read
from tidebook.audit.simulation.tracks import Track
from tidebook.audit.simulation.whatif import Trust, check_model, overloaded_s, simulated, trust
from tidebook.audit.workers import Progress, in_parallel
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.observations import RECORDED, Lag
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap
from tidebook.infra.traces.trace import RateTrace, Requests, Trace

DEFAULT_SPAN_S = 7 * 86400
# From a trace with more workloads, this many are drawn at random.
DEFAULT_WORKLOADS = 24
EARLIER_SHARE = 2 / 3
# To beat the present settings, one figure must be this much better and none more than that much worse.
BETTER_BY, WORSE_BY = 0.05, 0.02
# With less than this in either part, a difference says little.
_SHORTEST_S = 600
_FEWEST_REQUESTS = 20
_SHORT_WINDOW_S = 6
_IN_FILE = "Put these in tidebook.yaml, in the settings of {} under workloads, and send Tidebook a SIGHUP."
_SIGNALS_IN_FILE = "Merge these into {} under workloads in tidebook.yaml, and send Tidebook a SIGHUP."
_SIGNALS_ON_CLUSTER = "Merge these into the spec of its PodAutoscaler."
_ON_CLUSTER = (
    "Put these in spec.settings of its PodAutoscaler. For a Knative Service they are annotations of the revision "
    "template, with the prefix autoscaling.knative.dev/ for Knative's own settings and tidebook.dev/ for the others."
)
_IN_HPA = (
    "In an HPA, scale-down-delay is behavior.scaleDown.stabilizationWindowSeconds, and a signal's target is its "
    "metric's. In a ScaledObject, that is its trigger's threshold, and cooldown-period is cooldownPeriod."
)
_WORDS = {
    "pod_seconds": "pod-seconds",
    "cold_starts": "cold starts",
    "waiting_s": "seconds of waiting",
    "backlog_wait_s": "seconds of mean wait in the backlog",
    "overloaded_s": "seconds overloaded",
}


class Figures(Struct):
    """A figure that means nothing for the workload is null, as those of requests are for one with no port."""

    requests: int | None
    pod_seconds: float
    cold_starts: int | None
    waiting_s: float | None
    overloaded_s: float | None
    refused: int | None
    # How long an item was in the backlog on average. Of several backlogs, the longest.
    backlog_wait_s: float | None = None

    @property
    def weighed(self) -> list[str]:
        """The figures that are traded against each other. Without requests, overload is the price of too few pods."""
        names = ["pod_seconds", "cold_starts", "waiting_s", "backlog_wait_s"]
        if self.requests is None:
            names.append("overloaded_s")
        return [name for name in names if getattr(self, name) is not None]

    @property
    def costs(self) -> tuple[float, ...]:
        return tuple(getattr(self, name) for name in self.weighed)


class Trial(Struct):
    # What differs from the present settings.
    changes: dict[str, str]
    earlier: Figures
    later: Figures
    # On the earlier part, no other trial is as good in all the figures that are weighed, and better in one.
    on_frontier: bool = False


class Tuning(Struct):
    subject: str
    since: float
    # Where the earlier part ends and the later begins.
    split: float
    until: float
    present: Trial
    # All that were tried, the present settings too, from the fewest pod-seconds up.
    trials: list[Trial]
    # The best on the earlier part, if any beat the present settings there.
    chosen: Trial | None
    # Its changes, if it won on the later part too and the estimate is worth something.
    recommended: dict[str, str] | None
    summary: str
    # Where the recommended settings go, as a sentence.
    paste_into: str | None = None
    # The recommended settings as YAML, under `settings` and `signals` as a manifest has them.
    manifest: str | None = None
    # The names of the `Figures` that the trials are compared by. The first is `pod_seconds`.
    weighed: list[str] = []
    # The log has no record of this much of the range, and no figure counts it.
    seconds_missing: float = 0.0
    trust: Trust = "good"
    warnings: list[str] = []
    assumptions: list[str] = []


class _Subject(NamedTuple):
    """One workload to simulate."""

    name: str
    requests: Requests | Flow
    start: float
    pod_start_s: float
    ready: int = 0
    # Where the gaps in its log begin and end.
    gaps: Sequence[Lag] = ()
    tracks: Sequence[Track] = ()


class _Run(NamedTuple):
    """One workload over one part."""

    outcome: Outcome
    overloaded_s: float | None
    backlog_wait_s: float | None


class _Parts(NamedTuple):
    since: float
    split: float
    until: float
    # How much of the later part is on record.
    later_s: float


def tune(
    reader: Reader,
    workload: str,
    since: float | None = None,
    until: float | None = None,
    pod_start_s: float | None = None,
    jobs: int | None = 1,
    progress: Progress = lambda _: None,
) -> Tuning:
    tried = [] if reader.status(workload).policy == "hpa" else ["adaptive"]
    past = read(reader, workload, since, until, pod_start_s, DEFAULT_SPAN_S, tried)
    gaps = [change for change in past.changes if isinstance(change, Lag)]
    ready = past.counts[0].ready
    subject = _Subject(past.workload, past.demand.requests, past.start, past.pod_start_s, ready, gaps, past.tracks)
    parts = _parts(past.since, past.until, past.missing)
    tuning = _search(past.workload, [subject], past.latest_settings, parts, jobs, progress)
    tuning.seconds_missing = missing_seconds(past.missing)
    _, error, doubts = check_model(past)
    # Every trial that gains anything has other pods than the record.
    unchecked = list(signal_doubts.of_other_pods(past.tracks))
    doubts += unchecked
    tuning.warnings += [*past.notices, *(doubt.text for doubt in doubts)]
    tuning.assumptions = [
        *past.assumptions,
        "Every figure is simulated, those of the present settings too, without pins, pauses or schedules.",
        f"With the recorded settings the model's pod-seconds are off by {error:+.1%}.",
    ]
    if doubts and tuning.trust != "worthless":
        tuning.trust = trust(doubts)
        if tuning.trust == "worthless":
            tuning.recommended = None
            tuning.summary = "This history cannot tell which settings are better."
    if tuning.recommended and unchecked:
        tuning.recommended = None
        tuning.summary = (
            "Nothing is recommended: the best of these has other pods, whose effect the record cannot show."
        )
    if tuning.recommended:
        tuning.manifest = as_manifest(tuning.recommended)
        tuning.paste_into = _where(past, tuning.recommended)
        tuning.warnings += _blind_spots(past, tuning.recommended)
    return tuning


def _where(past: Recording, changes: dict[str, str]) -> str:
    has_signals = any(key.startswith("signals.") for key in changes)
    if past.executor in RECORDED:
        return _IN_HPA
    if past.executor in ("cluster", "shadow"):
        return _SIGNALS_ON_CLUSTER if has_signals else _ON_CLUSTER
    return (_SIGNALS_IN_FILE if has_signals else _IN_FILE).format(past.workload.removeprefix("default/"))


def _blind_spots(past: Recording, changes: dict[str, str]) -> list[str]:
    if not past.tracks:
        return []
    side, _ = simulated(past, changes)
    after = with_changes(past.latest_settings, changes)
    return list(signal_doubts.blind_spots(past.tracks, after, past.counts, side.peak_pods))


def tune_trace(
    name: str,
    trace: Trace,
    settings: Settings,
    seed: int = 1,
    pod_start_s: float = POD_START_S,
    workloads: int = DEFAULT_WORKLOADS,
    jobs: int | None = 1,
    progress: Progress = lambda _: None,
) -> Tuning:
    """One choice of settings for all of the trace's workloads."""
    loads = Random(seed).sample(trace.loads, min(workloads, len(trace.loads)))
    # All candidates get the same requests, so those must be placed closely enough for the shortest window.
    window_s = min(settings.stable_window, _SHORT_WINDOW_S)
    subjects = []
    for load in loads:
        requests = flow_of(load, seed, window_s) if isinstance(load, RateTrace) else load.requests(seed)
        subjects.append(_Subject(load.name, requests, trace.start, pod_start_s))
    # All stop at one moment: if each ran until its pods went, those that never let them go would look cheap.
    tuning = _search(name, subjects, settings, _parts(trace.start, trace.end + settings.stable_window), jobs, progress)
    if tuning.recommended:
        tuning.manifest = as_manifest(tuning.recommended)
        tuning.paste_into = "Put these under each workload in tidebook.yaml, or in the spec of its PodAutoscaler."
    policy = (tuning.recommended or {}).get("policy", settings.policy)
    tuning.assumptions = [*trace.assumptions, f"A pod starts in {pod_start_s:g} s.", *assumptions(loads, policy)]
    if len(loads) < len(trace.loads):
        tuning.assumptions.append(
            f"The figures are of {len(loads)} of its {len(trace.loads):,} workloads, by the seed."
        )
    return tuning


def _parts(since: float, until: float, gaps: Sequence[Gap] = ()) -> _Parts:
    """Splits the time that is on record, so that a gap cannot swallow one of the parts."""
    known_s = until - since - missing_seconds(gaps)
    split = since + EARLIER_SHARE * known_s
    for gap in gaps:
        if gap.started_at < split:
            split += gap.ended_at - gap.started_at
    return _Parts(since, round(split, 3), until, (1 - EARLIER_SHARE) * known_s)


def _search(
    name: str, subjects: Sequence[_Subject], settings: Settings, parts: _Parts, jobs: int | None, progress: Progress
) -> Tuning:
    tried = candidates.distinct(settings)
    results = in_parallel(partial(_try, subjects, parts), [candidate for _, candidate in tried], jobs)
    trials = []
    for (changes, _), (earlier, later) in zip(tried, results, strict=True):
        trials.append(Trial(changes, earlier, later))
        progress(1 / len(tried))
    present = trials[0]
    for trial in trials:
        trial.on_frontier = not any(_dominates(other.earlier, trial.earlier) for other in trials)
    better = [trial for trial in trials if _beats(trial.earlier, present.earlier)]
    chosen = min(better, key=lambda trial: (_score(trial.earlier, present.earlier), len(trial.changes)), default=None)
    recommended = None
    if chosen and _beats(chosen.later, present.later):
        recommended = chosen.changes
        summary = f"On the later part, which had no say in the choice: {_compare(chosen.later, present.later)}."
    elif chosen:
        summary = "Nothing beats the present settings: the best on the earlier part did not win on the later part."
    else:
        summary = "Nothing beats the present settings: on the earlier part, all that gain one way lose another."
    trials.sort(key=lambda trial: (trial.earlier.costs, len(trial.changes)))
    tuning = Tuning(name, parts.since, parts.split, parts.until, present, trials, chosen, recommended, summary)
    tuning.weighed = present.earlier.weighed
    _warn_of_little_history(tuning, parts.later_s, [track for subject in subjects for track in subject.tracks])
    return tuning


def _warn_of_little_history(tuning: Tuning, later_s: float, tracks: Sequence[Track]) -> None:
    def load(figures: Figures, since: float, until: float) -> int:
        return (figures.requests or 0) + sum(track.loaded(since, until) for track in tracks)

    earlier = load(tuning.present.earlier, tuning.since, tuning.split)
    later = load(tuning.present.later, tuning.split, tuning.until)
    what = "requests"
    if tuning.present.earlier.requests is None:
        what = "samples with load"
    elif tracks:
        what = "requests or samples with load"
    if not (earlier and later):
        # Without load, whatever lets its pods go first would win.
        empty = "later part, which checks" if earlier else "earlier part, which makes"
        tuning.chosen = tuning.recommended = None
        tuning.trust = "worthless"
        tuning.summary = f"It cannot tell which settings are better: there are no {what} in the {empty} the choice."
        tuning.warnings.append(f"Give it a time range with {what} both in its first two thirds and in its last.")
    elif later_s < _SHORTEST_S or min(earlier, later) < _FEWEST_REQUESTS:
        tuning.trust = "rough"
        tuning.warnings.append(
            f"This is little to go by: the earlier part has {earlier:,} {what}, "
            f"and the later part {later:,} in {units.span(later_s)}."
        )


def _try(subjects: Sequence[_Subject], parts: _Parts, settings: Settings) -> tuple[Figures, Figures]:
    ranges = (parts.since, parts.split), (parts.split, parts.until)
    runs: list[list[_Run]] = [[], []]
    for name, requests, start, pod_start_s, ready, gaps, tracks in subjects:
        if isinstance(requests, Flow):
            of_rates = RateSimulation(name, requests, settings, pod_start_s)
            for of_part, (_, until) in zip(runs, ranges, strict=True):
                outcome = of_rates.run(until)
                of_part.append(_Run(outcome, outcome.overloaded_s, None))
            continue
        simulation = Simulation(name, requests, settings, start, pod_start_s, ready=ready, changes=gaps, tracks=tracks)
        if start < parts.since:
            simulation.run(parts.since)
            simulation.polls.figures(parts.since)
        for of_part, (since, until) in zip(runs, ranges, strict=True):
            outcome = simulation.run(until)
            by_requests = outcome.overloaded_s if settings.serves else None
            overloaded = overloaded_s(by_requests, tracks, simulation.counts, since, until)
            waits = [backlog.mean_wait_s for backlog in simulation.polls.figures(until).values()]
            of_part.append(_Run(outcome, overloaded, max(waits, default=None)))
    earlier, later = (_figures(of_part, settings.serves) for of_part in runs)
    return earlier, later


def _figures(runs: Sequence[_Run], serves: bool) -> Figures:
    outcome = total(run.outcome for run in runs)
    overloaded = [run.overloaded_s for run in runs if run.overloaded_s is not None]
    return Figures(
        requests=outcome.requests if serves else None,
        pod_seconds=round(outcome.pod_seconds, 1),
        cold_starts=outcome.cold_starts if serves else None,
        waiting_s=round(outcome.waiting_s, 1) if serves else None,
        overloaded_s=round(sum(overloaded), 1) if overloaded else None,
        refused=outcome.refused if serves else None,
        # Only a recorded workload has a backlog, and it is tuned alone.
        backlog_wait_s=runs[0].backlog_wait_s,
    )


def _dominates(one: Figures, other: Figures) -> bool:
    return one.costs != other.costs and all(a <= b for a, b in zip(one.costs, other.costs, strict=True))


def _beats(one: Figures, present: Figures) -> bool:
    pairs = list(zip(one.costs, present.costs, strict=True))
    # Overload slows real pods but not the model's, so a saving must not come from overload or refusals.
    guards = (one.overloaded_s or 0, present.overloaded_s or 0), (one.refused or 0, present.refused or 0)
    no_worse = all(ours <= theirs * (1 + WORSE_BY) for ours, theirs in (*pairs, *guards))
    return no_worse and any(ours < theirs * (1 - BETTER_BY) for ours, theirs in pairs)


def _score(one: Figures, present: Figures) -> float:
    """Pod-seconds weigh as much as the other figures together."""
    pods, *others = (ours / (theirs or 1) for ours, theirs in zip(one.costs, present.costs, strict=True))
    return sum(others, max(1, len(others)) * pods)


def _compare(one: Figures, present: Figures) -> str:
    rows = zip(one.weighed, one.costs, present.costs, strict=True)
    return ", ".join(f"{shown(name, ours)} {_WORDS[name]} against {shown(name, theirs)}" for name, ours, theirs in rows)


def shown(figure: str, value: float) -> str:
    """A mean wait may be under a second. The other figures are sums."""
    return f"{value:,.1f}" if figure == "backlog_wait_s" else f"{value:,.0f}"
