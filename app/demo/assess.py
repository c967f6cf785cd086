"""`tidebook demo --assess`: the assessment of a made-up fleet, whose pods were counted by a finer model of an HPA."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidebook.app.assess.page import check_writable, write_page
from tidebook.app.cli import cost_terminal, terminal
from tidebook.app.cli.options import show
from tidebook.app.cli.progress import progress_bar
from tidebook.audit.assess import fleet
from tidebook.audit.assess.fleet import DAY_S
from tidebook.audit.cost.usage import GIB
from tidebook.audit.simulation.rates.hpa import simulate_hpa
from tidebook.audit.simulation.steps import pods_of
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.monitoring.history import Grid, History, Load, Subject
from tidebook.infra.traces.trace import Floats

PAGE = Path("tidebook-assessment.html")
_DAYS, _STEP_S, _POD_START_S = 14, 120, 25.0
# The pods are counted on a load that changes so many times in each step.
_FINER = 2
_PRICES = {"cpu": 0.04, "memory": 0.005}


class _Workload(NamedTuple):
    # What each pod requests, and how many pods' worth of CPU it uses on a weekday's peak.
    cores: float
    peak: float
    noise: float
    target: int
    least: int
    most: int
    # What its HPA has that Prometheus does not show.
    behavior: dict[str, str] = {}
    # How many times its load it has for the first ten minutes of each hour.
    hourly: float = 1.0


_FLEET = {
    "shop/storefront": _Workload(2, 26, 0.04, 50, 4, 80),
    "shop/search": _Workload(4, 9, 0.07, 45, 2, 40),
    "shop/checkout": _Workload(1, 8, 0.05, 60, 2, 11),
    "media/thumbnails": _Workload(1, 10, 0.3, 70, 1, 40),
    "media/transcoder": _Workload(2, 5, 0.2, 60, 1, 30, {"scale-down-delay": "1h"}),
    "shop/invoices": _Workload(1, 5, 0.04, 35, 2, 60, hourly=2.5),
    "platform/auth": _Workload(0.5, 2, 0.05, 70, 6, 20),
}


def run_demo(page: Path | None, as_json: bool) -> None:
    page = page or PAGE
    check_writable(page)
    until = time.time() // DAY_S * DAY_S
    grid = fleet.grid_of(until - _DAYS * DAY_S, until, _STEP_S)
    subjects = [
        Subject("HPA", namespace, name, ("Deployment", name))
        for namespace, _, name in (each.partition("/") for each in _FLEET)
    ]
    with progress_bar("Assessing") as progress:
        plan = fleet.plan_of(grid, _PRICES, None)
        assessed = fleet.assess_all(subjects, partial(_history, grid), plan, None, progress)
    write_page(page, assessed, is_demo=True)
    if not as_json:
        terminal.say("What `tidebook assess --prometheus URL --html FILE` would say of a made-up fleet.")
        terminal.say()
    show(assessed.assessment, partial(cost_terminal.assessment, page=page), as_json)


def _settings(workload: _Workload, behavior: dict[str, str]) -> Settings:
    bounds = {"min-scale": str(workload.least), "max-scale": str(workload.most)}
    signal = Signal(name="cpu", kind="cpu", target=workload.target, percent=True)
    return signal_keys.with_signals(setting_keys.parse({"policy": "hpa"} | bounds | behavior), (signal,), serves=False)


def _load(workload: _Workload, size: int, seed: int) -> Floats:
    """In percent of one pod's request. It peaks in the afternoon, and is lower on two days of seven."""
    random = np.random.default_rng(seed)
    days = np.arange(size) * _DAYS / size
    cycle = (0.62 - 0.38 * np.cos(2 * np.pi * (days - 0.12))) * np.interp(
        days % 7, [0, 4.9, 5.2, 6.8, 7], [1, 1, 0.7, 0.7, 1]
    )
    hourly = np.interp(days, np.linspace(0, _DAYS, 12 * _DAYS), random.lognormal(0, 0.06, 12 * _DAYS))
    # The noise changes every few minutes.
    noise = np.interp(days, np.linspace(0, _DAYS, size // 6), random.lognormal(0, workload.noise, size // 6))
    jobs = np.where(24 * days % 1 < 1 / 6, workload.hourly, 1)
    return np.array(100 * workload.peak * cycle * hourly * noise * jobs)


def _history(grid: Grid, subject: Subject) -> History:
    workload = _FLEET[subject.workload]
    fine = Grid(grid.since, grid.step_s // _FINER, grid.size * _FINER)
    load = _load(workload, fine.size, list(_FLEET).index(subject.workload))
    first = min(workload.most, max(workload.least, round(load[0] / workload.target)))
    counts = simulate_hpa(_settings(workload, workload.behavior), fine.edges, [load], _POD_START_S, first)
    replicas, ready = (pods.at(grid.edges[1:] - 1) for pods in pods_of(counts, grid.until))
    means = load.reshape(-1, _FINER).mean(axis=1)
    # Prometheus was down for five hours.
    for series in replicas, ready, means:
        series[grid.size // 4 : grid.size // 4 + 5 * 3600 // _STEP_S] = np.nan
    requests = {"cpu": workload.cores, "memory": 2 * GIB * workload.cores, "gpu": 0}
    return History(
        *(subject, replicas, ready),
        requests={name: np.full(grid.size, float(amount)) for name, amount in requests.items()},
        pod_start_s=_POD_START_S,
        settings=_settings(workload, {}),
        loads=[Load(means, capacity=100.0, is_measured=True)],
    )
