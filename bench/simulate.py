"""`tidebook simulate` on day 7 of Azure Functions 2019, with its 720 functions and the default settings. The peer is
the same command at commit 24ed12c, exported from this repository's history, on the same interpreter and libraries. The
two run side by side, each in one process, and the figure is their CPU time.
"""

import compileall
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NoReturn

from bench import usage
from bench.figure import Figure, against, at_most, both
from tests.releases import source

RELEASE = "0.1.0"
PEER = source.COMMITS[RELEASE]
ROOT = Path(__file__).resolve().parents[1]
DAY = Path("azure-functions-2019-day7/merged.csv.gz")
# What both must agree on, for their times to be of the same work.
OUTCOMES = "requests", "cold_starts", "pod_starts", "pod_seconds"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--traces", type=Path, default=ROOT.parent / "shared" / "traces", metavar="FOLDER")
    parser.add_argument("--functions", type=int, metavar="N", help="only the first so many")
    usage.add_profile_option(parser)


def check(options: Namespace) -> None:
    if not (options.traces / DAY).is_file():
        remedy = "The traces are not in the repository: give their folder with --traces."
        _refuse(f"There is no {options.traces / DAY}. {remedy}")
    if subprocess.run(["git", "cat-file", "-e", PEER], cwd=ROOT, capture_output=True).returncode:
        _refuse(f"This copy of the repository lacks the commit {PEER}. It needs a clone with the whole history.")


def _refuse(message: str) -> NoReturn:
    print(f"simulate: {message}", file=sys.stderr)
    raise SystemExit(2)


def measure(options: Namespace) -> list[Figure]:
    # Neither side's time should include compiling its source.
    for package in source.PACKAGES:
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trace = _first_functions(options.traces / DAY, options.functions, folder)
        old = _start(trace, folder / "old.json", os.environ | source.export(RELEASE, folder / "peer"))
        new = _start(trace, folder / "new.json", os.environ)
        with usage.profiled(new.pid, options.profile, "simulate"):
            new_cpu_s = _cpu_seconds(new)
        old_cpu_s = _cpu_seconds(old)
        ours = json.loads((folder / "new.json").read_text())
        theirs = json.loads((folder / "old.json").read_text())
    difference = max(abs(ours[key] - theirs[key]) / max(1, theirs[key]) for key in OUTCOMES)
    return [
        *against(f"the day of {ours['workloads']} functions: CPU time", new_cpu_s, old_cpu_s, "s", 0.5, PEER),
        at_most(f"largest difference from the outcome of {PEER}", 100 * difference, "%", 1),
        *both("requests", ours["requests"], theirs["requests"], "", PEER),
        *both("cold starts", ours["cold_starts"], theirs["cold_starts"], "", PEER),
    ]


def _first_functions(day: Path, count: int | None, folder: Path) -> Path:
    if count is None:
        return day.resolve()
    part = folder / "part.csv"
    with gzip.open(day, "rt") as rows:
        part.write_text("".join(itertools.islice(rows, 1 + count)))
    return part


def _start(trace: Path, output: Path, env: Any) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "tidebook.app", "simulate", str(trace), "--jobs=1", "--json"]
    with output.open("wb") as file:
        return subprocess.Popen(command, env=env, cwd=output.parent, stdout=file)


def _cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Waits for it to end."""
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"tidebook simulate has ended with status {process.returncode}"
    return used.ru_utime + used.ru_stime
