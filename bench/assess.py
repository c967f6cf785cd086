"""`tidebook assess` on 200 workloads and 30 days, and `tidebook simulate` on a month of rates.

`fleet`: promtool fills a real Prometheus with a made-up month, scraped each minute: 160 HPAs on CPU, 20 ScaledObjects
and 20 Knative revisions, of up to 20 pods each, which are rolled out every five days. Prometheus runs on the same
cores. Its blocks are kept in .services/. The memory is the peak of `assess` with its workers.

`rates`: a month of one-minute rates that swing around 500 a second by the day, with 10 % of noise, requests of 100 ms
and `target=10`. Three of its hours are also given as requests, each at random within its minute.
"""

import json
import subprocess
import tempfile
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import psutil

from bench import usage
from bench.figure import Figure, at_least, at_most
from tests.services.install import _once
from tests.services.prometheus import PastPrometheus
from tests.support import month
from tests.support.live import TIDEBOOK
from tidebook.audit.simulation import fleet
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.traces.formats import read_trace
from tidebook.infra.traces.trace import WorkloadTrace

WORKLOADS = 200


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", choices=["fleet", "rates"])


def measure(options: Namespace) -> list[Figure]:
    parts = {"fleet": _fleet, "rates": _rates}
    return [figure for name, part in parts.items() if options.only in (None, name) for figure in part()]


def _workload(number: int) -> month.Workload:
    random, name = Random(number), f"team-{number % 20}/app-{number}"
    pods = month.daily(name, min(18, 1 + random.lognormvariate(1.2, 0.7)), noise=random.uniform(0.03, 0.2))
    if number % 10 == 8:
        return month.Workload(name, 10 * pods, "keda", target=10)
    if number % 10 == 9:
        return month.Workload(name, 7 * pods, "knative", target=7)
    target = random.choice([50, 60, 70, 80])
    return month.Workload(name, pods * target / 200, target=target, least=random.choice([1, 2]))


def _fleet() -> list[Figure]:
    with _once("assess-month") as (blocks, missing):
        if missing:
            month.fill(blocks, [_workload(number) for number in range(WORKLOADS)], scrape_minutes=1)
    server = PastPrometheus(blocks).ensure_running()
    command = [*TIDEBOOK, "assess", "--prometheus", server.url, f"--from={month.START}", f"--to={month.END}", "--json"]
    try:
        with tempfile.TemporaryDirectory() as folder, Path(folder, "out").open("w+") as out:
            began, megabytes = time.monotonic(), 0.0
            with subprocess.Popen([*command, f"--html={folder}/page.html"], stdout=out) as process:
                while process.poll() is None:
                    with suppress(psutil.NoSuchProcess):
                        megabytes = max(megabytes, usage.megabytes(process.pid))
                    time.sleep(0.25)
            seconds = time.monotonic() - began
            out.seek(0)
            total, page_size = json.load(out)["total"], Path(folder, "page.html").stat().st_size
        of_prometheus = usage.cpu_seconds(server.process.pid)
    finally:
        server.destroy()
    return [
        at_most("time of assess", seconds, "s", 300),
        at_most("its memory", megabytes, "MB", 1000),
        Figure("CPU time of Prometheus", of_prometheus, "s"),
        at_least("workloads whose model fits", total["trust"]["good"] + total["trust"]["rough"], "workloads", 190),
        Figure("workloads with a saving", total["with_saving"], "workloads"),
        Figure("size of the page", page_size / 2**20, "MB"),
    ]


def _rates() -> list[Figure]:
    rates = month.daily("rates", 500 / 0.6, noise=0) * np.random.default_rng(1).lognormal(0, 0.1, month.MINUTES)
    rows = ["timestamp,rps", *(f"{month.START + 60 * minute},{rate:.1f}" for minute, rate in enumerate(rates))]
    with tempfile.TemporaryDirectory() as folder:
        whole, some_hours = Path(folder, "month.csv"), Path(folder, "hours.csv")
        whole.write_text("\n".join(rows))
        some_hours.write_text("\n".join([rows[0], *rows[361:541]]))
        began = time.monotonic()
        subprocess.run([*TIDEBOOK, "simulate", whole, "--set=target=10"], check=True, capture_output=True)
        seconds = time.monotonic() - began
        as_rates = read_trace(some_hours)
    (load,) = as_rates.loads
    as_requests = as_rates._replace(loads=[WorkloadTrace(load.name, *load.requests(seed=1))])
    ours, exact = (fleet.simulate(each, parse({"target": "10"}))[load.name] for each in (as_rates, as_requests))
    return [
        at_most("time to simulate the month", seconds, "s", 10),
        at_most(
            "pod-seconds of rates, off those of requests by",
            100 * abs(ours.pod_seconds / exact.pod_seconds - 1),
            "%",
            5,
        ),
        Figure("overload of rates", 100 * ours.excess / ours.load, "%"),
        Figure("overload of requests", 100 * exact.excess / exact.load, "%"),
    ]
