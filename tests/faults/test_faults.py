"""A minute's worth of seeds, and proof that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.faults.machine import Broken, Dice
from tests.faults.run import System, run
from tests.faults.store import MemoryLog, RealLog
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.decider.timekeeping import Skew
from tidebook.domain import target
from tidebook.domain.autoscaler import holds, tracker
from tidebook.domain.autoscaler.assessment import Assessment
from tidebook.domain.dedup import SampleTimes
from tidebook.domain.observations import NO_FENCE
from tidebook.domain.pool import target as pool_target
from tidebook.domain.quick_stream import QuickStream


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 120, 30))
def test_no_rule_is_broken_and_all_settles(first):
    outcomes = [run(seed) for seed in range(first, first + 30)]

    assert sum(outcome.faults.total() for outcome in outcomes) > 30 * 100


def test_a_sample_that_was_refused_before_its_declaration_may_count_when_it_comes_again():
    assert run(7919).events


@pytest.mark.slow
def test_the_executor_holds_the_cap_when_a_clock_that_is_set_makes_the_decider_forget_its_orders(monkeypatch):
    assert run(1304).events

    # The pods are still read, so that the run is the same up to that moment.
    monkeypatch.setattr(pool_target, "is_over_cap", lambda *_: False)
    with pytest.raises(Broken, match="more pods than its cap"):
        run(1304)


def test_the_seeds_leap_also_while_a_slow_decider_is_behind(monkeypatch):
    """Each run ends with a replay on the plain `Stream`, so this shows that the seeds test the quick one against it."""
    take_steady = QuickStream.take_steady
    leapt = Counter()

    def counted(stream, sample, now):
        taken = take_steady(stream, sample, now)
        leapt[stream.behind] += taken
        return taken

    monkeypatch.setattr(QuickStream, "take_steady", counted)

    steady_seeds = [seed for seed in range(100) if Dice(seed).steady][:4]
    faults = sum((run(seed).faults for seed in steady_seeds), Counter())

    assert faults["slow decider"] and leapt[False] > 100 and leapt[True] > 10


def test_a_seed_gives_the_same_run_in_any_process():
    script = "from tests.faults.run import run; print(run(7).digest)"
    other = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)

    assert other.strip() == run(7).digest != run(8).digest


def test_a_seed_gives_the_same_run_on_a_real_database(blank_url):
    log = RealLog(blank_url)

    assert run(3, log) == run(3)
    log.database.close()


def _unfenced(command, found, now, apply=target.apply):
    return apply(command, replace(found, fence=NO_FENCE), now)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "without", "rule"),
    [
        (target, "apply", _unfenced, "an older command undid a newer"),
        (MemoryLog, "is_current", lambda *_: True, "two writers"),
        (SampleTimes, "is_new", lambda *_: True, "counted twice"),
        (holds, "for_requests", lambda *_: None, "no fresh sample"),
        (Assessment, "hold", lambda *_: None, "no fresh value"),
        (tracker, "_capped", lambda advice, _: advice, "more pods than there are partitions"),
        (Partition, "goes_back", lambda *_: False, "health is green"),
        (Skew, "problem", lambda *_: "", "health is green"),
    ],
    ids=[
        "the fence on commands",
        "the fence on writers",
        "deduplication",
        "freshness",
        "a signal's freshness",
        "the cap at the partitions",
        "setting back",
        "skew",
    ],
)
def test_it_finds_that_a_safeguard_is_missing(monkeypatch, owner, name, without, rule):
    monkeypatch.setattr(owner, name, without)
    if rule == "health is green":
        # Only a few of the clock's jumps show these, and each seed takes most of a second.
        monkeypatch.setattr(System, "jump_chance", 1)

    with pytest.raises(Broken, match=rule):
        # Few seeds show this one, so its search begins near one that does.
        first = 100 if rule == "no fresh sample" else 55
        for seed in range(first, first + 100):
            run(seed)
