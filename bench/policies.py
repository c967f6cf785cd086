"""Each policy on each trace, in the full simulator: zero pods at first, a 2 s pod start, default settings.

Arrivals that a trace counts by the minute are placed at random in it. `knative`, `standard` and `adaptive` are the
mean over the seeds. The frontier uses the first seed: `adaptive` at other costs, `standard` with its last pod retained
for a fixed keep-alive, and the hybrid histogram (bench/hybrid.py). `adaptive` at the hybrid's cost is read off the
straight line between the two runs on either side. The held-out half of the day's functions had no part in tuning,
and the day's frontier is run on that half alone. `slow-pods` is made-up load (bench/slow_pods.py).

`headroom` (bench/headroom.py) runs the held-out half of ServeGen's m-large clients for 14 days, as rates that are level
for ten minutes. A pod takes one request a second, and load above that does not wait. `standard` and `hpa` aim at 70 %.
The pod-seconds of `adaptive` at their overload are read off the straight line between two of its budgets.
"""

import csv
import gzip
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bench import headroom, slow_pods
from bench.figure import Figure, at_most
from bench.hybrid import Hybrid
from tidebook.audit.simulation.fleet import simulate
from tidebook.audit.simulation.outcome import Outcome, total
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.infra.traces.formats import read_trace
from tidebook.infra.traces.names import workload_name

DAY, HELD_OUT = "azure-functions-2019-day7", "the day's held-out half"
# Each trace's file, and its durations.
TRACES = {
    DAY: ("merged.csv.gz",),
    "azure-functions-2019-8h": ("invocations.csv.gz", "durations.csv.gz"),
    "azure-functions-2021": ("first-rows.csv.gz",),
    "azure-llm-2023": ("AzureLLMInferenceTrace_code.csv.gz",),
    "mooncake-2025": ("conversation_trace.jsonl.gz",),
}
POLICY_NAMES = "knative", "standard", "adaptive"
# The lower costs are tried only until a run is as cheap as the hybrid's.
COSTS, LOWER_COSTS = ("6h", "3h", "15m", "1m"), ("20s", "10s", "5s", "3s", "1s")
WITH_BUDGET = "a budget of 2 %"
KEEP_ALIVES = 5, 20, 60


class Score(NamedTuple):
    cold_starts: float
    pod_seconds: float
    pod_starts: float
    # The mean over the workloads of the percentage of their requests that started cold.
    cold_share: float
    waiting_s: float

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "Score":
        whole = total(outcomes)
        share = fmean(100 * each.cold_starts / each.requests for each in outcomes if each.requests)
        return cls(whole.cold_starts, whole.pod_seconds, whole.pod_starts, share, whole.waiting_s)


UNITS = "cold starts", "pod-seconds", "pod starts", "% cold per function", "s of waiting"
# Each run's score for each seed.
Scores = dict[str, list[Score]]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--traces", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "traces")
    parts = [*TRACES, "slow-pods", "headroom"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="what to run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--no-frontier", action="store_true", help="only knative, standard and adaptive")
    parser.add_argument("--jobs", type=int, help="how many processes; by default one for each core")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the day's frontier")


def measure(options: Namespace) -> list[Figure]:
    files = {name: [options.traces / name / file for file in TRACES[name]] for name in options.only if name in TRACES}
    of_headroom = [options.traces / headroom.FILE] if "headroom" in options.only else []
    if missing := [path for paths in (*files.values(), of_headroom) for path in paths if not path.is_file()]:
        _refuse(f"There is no {missing[0]}. The traces are not in the repository: give their folder with --traces.")
    if min(options.seeds) < 0:
        _refuse("A seed must be 0 or more.")
    if options.plot and (options.no_frontier or DAY not in files or not options.plot.parent.is_dir()):
        _refuse(f"--plot needs the frontier of {DAY}, and a file in a folder that exists.")
    POLICIES["hybrid"] = Hybrid
    results: dict[str, Scores] = {}
    for name, paths in files.items():
        results |= _run(name, paths, options)
    if options.plot:
        from bench.frontier import draw

        firsts = {run: by_seed[0] for run, by_seed in results[HELD_OUT].items()}
        draw({run: (at.pod_seconds, at.cold_starts, at.cold_share) for run, at in firsts.items()}, options.plot)
    figures = [figure for name, scores in results.items() for figure in _figures(name, scores)]
    figures += [figure for path in of_headroom for figure in headroom.figures(path, options.jobs)]
    return [*figures, *slow_pods.figures(options.seeds)] if "slow-pods" in options.only else figures


def _refuse(message: str) -> None:
    print(message)
    raise SystemExit(2)


def _run(name: str, paths: list[Path], options: Namespace) -> dict[str, Scores]:
    trace = read_trace(*paths)
    groups = {name: {load.name for load in trace.loads}} | ({HELD_OUT: _held_out(paths[0])} if name == DAY else {})
    results: dict[str, Scores] = {group: {} for group in groups}

    def run(label: str, given: dict[str, str], seed: int, on: list[str]) -> Score:
        part = trace._replace(loads=[load for load in trace.loads if load.name in groups[on[0]]])
        outcomes = simulate(part, setting_keys.parse(given), seed, jobs=options.jobs)
        for group in on:
            score = Score.of([outcome for workload, outcome in outcomes.items() if workload in groups[group]])
            results[group].setdefault(label, []).append(score)
            shown = ", ".join(f"{value:,.2f} {unit}" for value, unit in zip(score, UNITS, strict=True))
            print(f"{group}, {label}, seed {seed}: {shown}", flush=True)
        return score

    # A trace of single requests leaves nothing to chance.
    for seed in options.seeds[: 1 if trace.loads[0].counts is None else None]:
        for policy in POLICY_NAMES:
            run(policy, {"policy": policy}, seed, list(groups))
    if name == DAY:
        run(WITH_BUDGET, {"policy": "adaptive", "overload-budget": "2%"}, options.seeds[0], list(groups))
    if options.no_frontier:
        return results
    trial = partial(run, seed=options.seeds[0], on=list(groups)[-1:])
    hybrid, cheap_enough = trial("hybrid", {"policy": "hybrid"}), False
    for cost in COSTS + LOWER_COSTS:
        if cost in COSTS or not cheap_enough:
            score = trial(f"adaptive {cost}", {"policy": "adaptive", "cold-start-cost": cost})
            cheap_enough |= score.pod_seconds <= hybrid.pod_seconds
    for minutes in KEEP_ALIVES:
        # The stable window is the first minute.
        trial(f"keep-alive {minutes}m", {"scale-to-zero-pod-retention-period": f"{minutes - 1}m"})
    return results


def _held_out(path: Path) -> set[str]:
    with gzip.open(path, "rt") as file:
        hashes = [row["HashFunction"] for row in csv.DictReader(file)]
    return {workload_name(each) for each in hashes if zlib.crc32(each.encode()) % 2}


def _figures(trace: str, scores: Scores) -> Iterator[Figure]:
    means = {run: Score(*map(fmean, zip(*by_seed, strict=True))) for run, by_seed in scores.items()}
    for run, score in means.items():
        yield from (Figure(f"{trace}, {run}", value, unit) for value, unit in zip(score, UNITS, strict=True))
    knative, standard, adaptive = (means[run] for run in POLICY_NAMES)

    def ratio(what: str, ours: float, theirs: float, target: float) -> Figure:
        return at_most(f"{trace}, {what}", round(ours / theirs, 4), "times", target)

    yield ratio("standard's pod-seconds to knative's", standard.pod_seconds, knative.pod_seconds, 1.05)
    yield ratio("standard's waiting to knative's", standard.waiting_s, knative.waiting_s, 1)
    cold, cost = adaptive.cold_starts / knative.cold_starts, adaptive.pod_seconds / knative.pod_seconds
    if trace in (DAY, HELD_OUT):
        yield ratio("adaptive's cold starts to knative's", cold, 1, 0.25)
        yield ratio("adaptive's pod-seconds to knative's", cost, 1, 1)
        with_budget, without = scores[WITH_BUDGET][0].cold_starts, scores["adaptive"][0].cold_starts
        yield ratio("cold starts with a budget to those without", with_budget, without, 1)
    else:
        yield ratio("adaptive's cold starts or pod-seconds to knative's, whichever is less", min(cold, cost), 1, 1)
    if hybrid := means.get("hybrid"):
        runs = sorted((by_seed[0] for run, by_seed in scores.items() if "adaptive" in run), key=lambda s: s.pod_seconds)
        costs = [score.pod_seconds for score in runs]
        # If no run is as cheap as the hybrid, there is nothing to read off.
        yield ratio("the cheapest adaptive's pod-seconds to the hybrid's", costs[0], hybrid.pod_seconds, 1)
        for field, what in ("cold_starts", "cold starts"), ("cold_share", "cold share per function"):
            ours = float(np.interp(hybrid.pod_seconds, costs, [getattr(score, field) for score in runs]))
            yield ratio(f"adaptive's {what} to the hybrid's, at its cost", ours, getattr(hybrid, field), 1)
