"""`adaptive` with an `overload-budget`, beside `standard` and `hpa`, on the clients of ServeGen's m-large."""

import re
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.figure import Figure, at_least
from tidebook.audit.simulation.rates.flow import Flow
from tidebook.audit.simulation.rates.loop import RateSimulation
from tidebook.audit.simulation.steps import aligned, overload, pods_of
from tidebook.audit.workers import in_parallel
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.traces.trace import ORIGIN, Floats

FILE = "servegen-2025/m-large.tar.gz"
BUDGETS = {600: (2, 10, 20, 30, 40), 30: (0.5, 2, 5)}
_STEP_S = 600


class Score(NamedTuple):
    pod_seconds: float
    overload_share: float
    # Of each client.
    overloaded_times: Floats


def clients(path: Path, held_out: bool) -> list[Floats]:
    """The constants were chosen on those with an even number."""
    with tarfile.open(path) as archive:
        return [
            np.array([float(line.split(b",")[1]) for line in archive.extractfile(member)])
            for member in archive
            if (number := re.search(r"chunk-(\d+)-trace", member.name)) and int(number[1]) % 2 == held_out
        ]


def _run(given: dict[str, str], start_s: float, rates: Floats) -> tuple[float, ...]:
    flow = Flow(ORIGIN + _STEP_S * np.arange(len(rates) + 1.0), rates, rates)
    settings = parse({"metric": "rps", "target": "1", "progress-deadline": "1h"} | given)
    simulation = RateSimulation("client", flow, settings, start_s, queues=False)
    simulation.advance(end := flow.edges[-1])
    ordered, ready = pods_of(simulation.pods.counts, end)
    lengths, pods = aligned(0, end, ordered)
    return lengths @ pods, *overload(flow.steps("rps"), ready, 1, until=end)


def score(loads: list[Floats], given: dict[str, str], start_s: float, jobs: int | None) -> Score:
    pod_seconds, load, excess, overloaded_s = np.array(list(in_parallel(partial(_run, given, start_s), loads, jobs))).T
    found = Score(float(pod_seconds.sum()), float(excess.sum() / load.sum()), overloaded_s / (_STEP_S * len(loads[0])))
    print(
        f"{start_s} s, {given}: {found.pod_seconds:,.0f} pod-seconds, {found.overload_share:.2%} overload", flush=True
    )
    return found


def figures(path: Path, jobs: int | None) -> Iterator[Figure]:
    loads = clients(path, held_out=True)
    for start_s, budgets in BUDGETS.items():
        name = f"ServeGen with {start_s} s starts"
        swept = [score(loads, {"policy": "adaptive", "overload-budget": f"{each}%"}, start_s, jobs) for each in budgets]
        for budget, found in zip(budgets, swept, strict=True):
            yield from _plain(f"{name}, a budget of {budget} %", found)
            within = 100 * float(np.mean(found.overloaded_times < 1.5 * budget / 100))
            label = f"{name}, a budget of {budget} %: clients within 1.5 times of it"
            yield at_least(label, within, "%", 90) if budget == 2 else Figure(label, within, "%")
        overloads, costs = np.array(sorted((each.overload_share, each.pod_seconds) for each in swept)).T
        for policy in "standard", "hpa":
            peer = score(loads, {"policy": policy}, start_s, jobs)
            yield from _plain(f"{name}, {policy}", peer)
            # Past the last budget it has less overload than the peer, and gets no credit for that.
            saving = 100 * (1 - float(np.interp(peer.overload_share, overloads, costs, left=np.nan)) / peer.pod_seconds)
            label = f"{name}: fewer pod-seconds than {policy} at its overload"
            yield at_least(label, saving, "%", 15) if start_s == _STEP_S else Figure(label, saving, "%")


def _plain(name: str, found: Score) -> tuple[Figure, Figure]:
    return Figure(name, found.pod_seconds, "pod-seconds"), Figure(name, 100 * found.overload_share, "% overload")
