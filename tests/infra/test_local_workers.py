"""Local pods with no port, and the CPU and memory of local pods."""

import asyncio
import shlex
import sys
import time
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from tests.support.live import POD, eventually, processes_in
from tests.support.local import local_fixture, problems, ready, scale  # noqa: F401
from tests.support.roles import NAME
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.local import crashes, monitor, replica_set, usage
from tidebook.infra.signals.reading import NoData, Reading

pytestmark = pytest.mark.slow
CPU = Signal(name="cpu", kind="cpu", target=1, period=60)
MEMORY = Signal(name="memory", kind="memory", target=1)


def worker(mode):
    return [sys.executable, "-S", str(Path(__file__).parents[1] / "support/worker_pod.py"), mode]


def under_a_shell(command):
    return ["sh", "-c", f"{shlex.join(command)}; echo ended"]


async def read(platform, signal):
    return await platform.read_signal(platform.inventory.workloads[NAME], signal)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(crashes, "SETTLE_S", 0.05)


async def one_worker(local, tmp_path, command, **settings):
    platform = await local(settings, command, serves=False)
    await scale(platform, 1)
    (name,) = ready(platform)
    await eventually((tmp_path / f"{name}.up").exists)
    return platform, name


@pytest.mark.parametrize("command", [worker("job"), under_a_shell(worker("plain_job"))], ids=["forks", "wrapped"])
async def test_a_worker_is_told_to_stop_and_finishes_its_job(local, tmp_path, monkeypatch, quick, command):
    monkeypatch.setattr(replica_set, "STOP_GRACE_S", 0)
    platform, name = await one_worker(local, tmp_path, command)

    await scale(platform, 0)
    await eventually((tmp_path / f"{name}.told").exists)
    await asyncio.sleep(0.3)
    (tmp_path / "finish").touch()

    await eventually(lambda: not processes_in(tmp_path))
    assert (tmp_path / f"{name}.done").exists() and not problems(platform)


@pytest.mark.parametrize("command", [worker("job"), under_a_shell(worker("plain_job"))], ids=["forks", "wrapped"])
async def test_a_worker_is_killed_after_its_drain_timeout(local, tmp_path, quick, command):
    platform, name = await one_worker(local, tmp_path, command, **{"drain-timeout": "0.5s"})

    began = time.monotonic()
    await scale(platform, 0)
    await eventually(lambda: not processes_in(tmp_path))

    assert time.monotonic() - began >= 0.5 and not (tmp_path / f"{name}.done").exists()


async def test_a_worker_that_exits_at_once_is_a_crash_loop_and_never_ready(local, monkeypatch):
    monkeypatch.setattr(crashes, "SETTLE_S", 30)
    platform = await local(command=["sh", "-c", "sleep 0.1; exit 3"], serves=False)
    seen = set()

    with platform.inventory.watch(lambda _: seen.update(ready(platform))), capture_logs():
        await scale(platform, 1, wait=False)
        await eventually(lambda: "crash loop: 3 in a row; the last exited with status 3" in str(problems(platform)))

    assert seen == set()


def test_a_new_worker_must_outlive_one_that_failed_to_start_but_not_one_that_had_run_for_long():
    history = crashes.Crashes()
    assert history.settle_s(now=100) == 1
    history.add("a", "exited", started=100, now=104)
    assert (history.settle_s(now=105), history.settle_s(now=200)) == (5, 1)
    history.add("b", "exited", started=105, now=150)
    assert history.settle_s(now=151) == 1


async def test_a_stopped_worker_is_replaced_though_its_shell_runs(local, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "TICK_S", 0.05)
    platform, name = await one_worker(local, tmp_path, under_a_shell(worker("plain_job")), **{"drain-timeout": "0s"})
    (python,) = (process for process in processes_in(tmp_path) if not process.children())

    with capture_logs() as logged:
        python.suspend()
        await eventually(lambda: ready(platform).keys() - {name})

    assert any("was stopped, as by SIGSTOP, and has been killed" in line.get("cause", "") for line in logged)


async def test_a_worker_is_adopted_and_is_still_a_worker_when_it_has_left_the_file(local, tmp_path, monkeypatch, quick):
    monkeypatch.setattr(replica_set, "STOP_GRACE_S", 0)
    first, name = await one_worker(local, tmp_path, worker("plain_job"))
    await first.stop(stop_pods=False)

    second = await local(command=worker("plain_job"), serves=False)
    assert list(ready(second)) == [name]
    await second.stop(stop_pods=False)

    await local(name="shop/other")
    await eventually((tmp_path / f"{name}.told").exists)
    await asyncio.sleep(0.3)
    (tmp_path / "finish").touch()
    await eventually((tmp_path / f"{name}.done").exists)


async def test_another_process_reads_the_cpu_and_memory_of_the_whole_tree(local, tmp_path, monkeypatch, quick):
    monkeypatch.setattr(usage, "WORKER_WARM_UP_S", 0)
    await scale(await local(command=worker("forks"), serves=False), 1)
    reader = await local(command=worker("forks"), serves=False, supervise=False)
    await eventually((tmp_path / "burnt-early").exists)

    assert 64 * 2**20 < (await read(reader, MEMORY)).value < 2 * 64 * 2**20
    began = time.monotonic()
    assert (await read(reader, CPU)).value < 0.2
    between = time.monotonic()
    (tmp_path / "go").touch()
    await eventually((tmp_path / "burnt").exists)
    asked = time.monotonic()
    cores = (await read(reader, CPU)).value

    # Five children that no reading saw have used 0.5 s. The 0.6 s of the one that ended is from before.
    assert cores * (time.monotonic() - began) > 0.45
    assert cores * (asked - between) < 0.9


async def test_a_pod_counts_only_once_it_has_warmed_up(local, monkeypatch):
    monkeypatch.setattr(usage, "SERVER_WARM_UP_S", 1000)
    platform = await local(command=POD)
    assert await read(platform, CPU) == Reading(None)
    await scale(platform, 1)
    assert await read(platform, CPU) == await read(platform, MEMORY) == Reading(None, partial=True)

    # From here on, it is as if exactly 1,000 s had passed since a moment between the starts of the two pods.
    between = time.monotonic()
    await scale(platform, 2)
    monkeypatch.setattr(usage, "monotonic", lambda: between + 1000)
    one = await read(platform, MEMORY)
    monkeypatch.setattr(usage, "monotonic", lambda: between + 2000)
    both = await read(platform, MEMORY)

    assert (one.partial, one.problem, both.partial) == (True, "", False)
    assert both.value > 1.5 * one.value > 0
    with pytest.raises(NoData, match="no pod_metric"):
        await read(platform, Signal(name="other", kind="pod_metric", target=1))
