"""The parts of bench/ that keep its ratios honest."""

import itertools
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from bench import loads, sent
from tidebook.infra.store.database import Database


def test_the_fleet_changes_counts_and_keeps_its_size():
    counts = loads.first_counts([f"w{number}" for number in range(1000)])
    before = Counter(counts.values())
    assert before[loads.MANY_PODS] == 40
    for name, pods in itertools.islice(loads.changes(counts), 2000):
        assert counts[name] != pods
        counts[name] = pods
    assert Counter(counts.values()) == before


def test_a_change_that_is_late_or_never_made_is_not_followed():
    following = loads.Following()
    for name in "prompt", "late", "wrong", "never":
        following.expect(name, 2, now=0)
    following.saw("prompt", 2, now=3)
    following.saw("wrong", 3, now=3)
    following.saw("late", 2, now=loads.FOLLOW_S + 1)
    following.expect("recent", 2, now=90)
    assert following.share(now=100) == 1 / 4


async def test_a_partition_with_no_new_sample_lags(tmp_path, monkeypatch):
    database = Database(str(tmp_path / "log.db"))
    database.upgrade()
    clock = SimpleNamespace(time=lambda: 1000.0)
    monkeypatch.setattr(sent, "time", clock)
    true_lag = sent.TrueLag(SimpleNamespace(database=database))
    clock.time = lambda: 1030.0
    assert set(await true_lag.read()) == {30}
    database.close()


def test_missing_traces_are_refused_before_anything_runs(tmp_path):
    command = [sys.executable, "-m", "bench", "ratios", "--traces", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "give their folder with --traces" in done.stderr
