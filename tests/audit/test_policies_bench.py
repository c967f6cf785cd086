"""`python -m bench policies`: its baseline, and what it makes of a trace."""

import gzip
import json
import subprocess
import sys

import numpy as np

from bench.hybrid import Hybrid
from tests.support.live import ROOT
from tidebook.audit.simulation.loop import Simulation
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.infra.traces.trace import Requests

START = 1_800_000_000


def bench(*arguments):
    command = [sys.executable, "-m", "bench", "policies", "--jobs", "1", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_hybrid_keeps_its_pod_until_it_has_a_histogram_and_then_starts_one_ahead(monkeypatch):
    monkeypatch.setitem(POLICIES, "hybrid", Hybrid)
    requests = Requests(START + np.arange(8) * 630.0, np.full(8, 0.1))
    run = Simulation("shop/cart", requests, setting_keys.parse({"policy": "hybrid"}), START)

    outcome = run.run(START + 6000)

    assert (outcome.cold_starts, outcome.pod_starts) == (1, 4)
    # The bin from 600 to 660 s, with a tenth more on each side.
    ready, gone = (count.at - START - 7 * 630 for count in run.counts[-2:])
    assert (ready, gone) == (539, 726)


def test_it_reports_each_policy_and_judges_the_targets(tmp_path):
    folder = tmp_path / "azure-functions-2019-day7"
    folder.mkdir()
    rows = [["HashFunction", *range(1, 181)]]
    rows += [[name * 64, *(int(minute % 5 == 0) for minute in range(180))] for name in "01"]
    (folder / "merged.csv.gz").write_bytes(gzip.compress("\n".join(",".join(map(str, row)) for row in rows).encode()))

    done = bench("--traces", tmp_path, "--only", folder.name, "--seeds", "1", "--plot", tmp_path / "f.svg", "--json")

    figures = {(each["name"], each["unit"]): each for each in json.loads(done.stdout)["figures"]}
    assert figures[f"{folder.name}, knative", "cold starts"]["value"] == 72
    assert figures[f"{folder.name}, adaptive's cold starts to knative's", "times"]["met"]
    assert "hybrid histogram" in (tmp_path / "f.svg").read_text()


def test_it_says_so_when_the_traces_are_not_there(tmp_path):
    done = bench("--traces", tmp_path)
    assert done.returncode == 2 and "give their folder with --traces" in done.stderr
