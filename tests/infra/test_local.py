"""Local processes as pods, and the contract that every platform keeps."""

import asyncio
import errno
import sys
import time

import psutil
import pytest
from structlog.testing import capture_logs

from tests.domain.test_fencing import command
from tests.support.live import POD, eventually, get, processes_in
from tests.support.local import local_fixture, port_of, problems, ready, scale  # noqa: F401
from tests.support.roles import NAME, MemoryPlatform
from tidebook.infra.local import files, replica_set
from tidebook.infra.local.process import Process, Program
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.runtime.outage import Unavailable


@pytest.mark.parametrize("kind", ["memory", "local"])
async def test_every_platform_guards_its_writes_and_tells_its_watchers(local, kind):
    platform = await local() if kind == "local" else MemoryPlatform(replicas=0)
    uid, seen = platform.inventory.workloads[NAME].target.uid, []

    with platform.inventory.watch(lambda name: seen.append(platform.inventory.workloads[name].target)):
        await platform.wake(NAME, "mark")
        await eventually(lambda: (seen[-1].replicas, seen[-1].mark) == (1, "mark"))
        commands = [command(1, 5, 0, uid=uid), command(1, 6, 2, uid=uid, mark="mark"), command(1, 5, 0, uid=uid)]
        assert [(await platform.apply(each)).outcome for each in commands] == ["failed", "applied", "stale"]
        await eventually(lambda: (seen[-1].replicas, seen[-1].fence) == (2, (1, 6)))

    assert seen[0].replicas == 0


async def test_a_pod_that_crashes_is_replaced_and_its_end_is_told(local, tmp_path):
    platform = await local()
    await scale(platform, 1)
    (first,), problems = ready(platform).values(), {}

    with platform.inventory.watch(lambda name: problems.update(platform.inventory.workloads[name].problems)):
        with pytest.raises(ConnectionError):
            await asyncio.to_thread(get, int(first.address.split(":")[1]), "/crash")
        await eventually(lambda: ready(platform) and first.name not in ready(platform))

    assert problems[first.name].startswith("exited with status 3; its output is in")
    assert len(processes_in(tmp_path)) == 1


async def test_a_crash_loop_is_slowed_down(local, tmp_path, monkeypatch):
    monkeypatch.setattr("tidebook.infra.runtime.backoff.JITTER", 0)
    starts = tmp_path / "starts"
    starts.touch()
    platform, began = await local(command=["sh", "-c", "echo >> starts"]), time.monotonic()

    await scale(platform, 1, wait=False)
    await eventually(lambda: len(starts.read_text()) >= 5)

    assert time.monotonic() - began >= 0.1 + 0.2 + 0.4 + 0.8


async def test_a_pod_is_ready_only_once_its_path_answers(local, tmp_path, monkeypatch):
    monkeypatch.setattr(replica_set, "SLOW_START_S", 0)
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT}"]
    platform = await local(command=server, ready_path="/loaded")
    await scale(platform, 1, wait=False)

    await eventually(lambda: "not ready: /loaded answers 404; its output is in" in str(problems(platform)))
    (tmp_path / "loaded").touch()

    await eventually(lambda: ready(platform) and not platform.inventory.workloads[NAME].problems)


async def test_idle_pods_go_first_and_a_busy_one_drains_also_for_a_gateway_elsewhere(local, tmp_path):
    supervisor, elsewhere = await local(), await local()
    await scale(supervisor, 3)
    youngest = max(ready(supervisor).values(), key=lambda pod: pod.started_at).name
    in_flight = {youngest: PodTraffic(callers=1)}
    elsewhere.hooks.traffic = in_flight.copy
    await asyncio.sleep(0.2)

    await scale(supervisor, 1)
    assert list(ready(supervisor)) == [youngest]

    await scale(supervisor, 0)
    await eventually(lambda: len(processes_in(tmp_path)) == 1)
    await asyncio.sleep(0.3)
    assert [pod.environ()["POD_NAME"] for pod in processes_in(tmp_path)] == [youngest]

    in_flight.clear()
    await eventually(lambda: not processes_in(tmp_path))


async def test_a_drain_has_a_limit_and_a_pod_that_ignores_sigterm_is_killed_with_its_children(
    local, tmp_path, monkeypatch
):
    monkeypatch.setattr(replica_set, "STOP_GRACE_S", 0.2)
    stubborn = ["sh", "-c", 'trap "" TERM; sleep 600 & exec "$@"', "sh", *POD]
    platform = await local({"drain-timeout": "200ms"}, stubborn)
    await scale(platform, 1)
    platform.hooks.traffic = dict.fromkeys(ready(platform), PodTraffic(callers=1)).copy
    assert len(processes_in(tmp_path)) == 2

    await scale(platform, 0)

    await eventually(lambda: not processes_in(tmp_path))


async def test_pods_are_adopted_by_the_next_supervisor_and_only_the_last_to_stop_stops_them(local, tmp_path):
    first = await local()
    await scale(first, 2)
    pids = {pod.pid for pod in processes_in(tmp_path)}

    await first.stop(stop_pods=False)
    second, third = await local(), await local()
    await second.stop()
    await asyncio.sleep(0.3)
    assert ({pod.pid for pod in processes_in(tmp_path)}, ready(third)) == (pids, ready(first))

    await third.stop()
    assert processes_in(tmp_path) == []


async def test_a_pod_that_is_adopted_while_it_drains_is_kept_until_a_gateway_can_have_counted_its_requests(
    local, tmp_path, monkeypatch
):
    first = await local()
    await scale(first, 1)
    first.hooks.traffic = dict.fromkeys(ready(first), PodTraffic(callers=1)).copy
    await scale(first, 0)
    await first.stop(stop_pods=False)

    await local()
    await asyncio.sleep(0.3)
    assert len(processes_in(tmp_path)) == 1

    monkeypatch.setattr(replica_set, "ADOPTED_DRAIN_S", 0)
    await eventually(lambda: not processes_in(tmp_path))


async def test_pods_of_an_earlier_command_are_replaced_and_those_of_a_dropped_workload_stopped(local, tmp_path):
    first = await local()
    await scale(first, 1)
    await first.stop(stop_pods=False)

    second, counts = await local(env={"VERSION": "2"}), []
    with second.inventory.watch(lambda _: counts.append(len(ready(second)))):
        await eventually(lambda: [pod.environ().get("VERSION") for pod in processes_in(tmp_path)] == ["2"])
    assert min(counts) == 1
    await second.stop(stop_pods=False)

    third = await local(name="shop/other")
    await eventually(lambda: not processes_in(tmp_path))
    assert third.inventory.removed == {NAME}


async def test_a_command_never_runs_if_tidebook_dies_before_its_pid_is_on_record(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEBOOK_KAFKA_PASSWORD", "secret")
    program = Program(("sh", "-c", "env > $POD_NAME"), str(tmp_path))
    with (tmp_path / "log").open("wb") as log:
        recorded, unrecorded = (Process.prepare(program, name, 1, 1, log) for name in ("recorded", "unrecorded"))

    recorded.release()
    unrecorded._child.stdin.close()  # as the kernel does when its parent dies
    await eventually(lambda: recorded.ended() and unrecorded.ended())

    assert not (tmp_path / "unrecorded").exists()
    environment = (tmp_path / "recorded").read_text()
    assert "PORT=1" in environment
    assert "secret" not in environment


async def test_pods_are_adopted_after_the_clock_has_been_set(local, tmp_path, monkeypatch):
    first = await local()
    await scale(first, 1)
    await first.stop(stop_pods=False)
    # The kernel gives the time of the boot as the present less the uptime, so a step of the clock moves it.
    boot_time = psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: boot_time + 5)

    assert ready(await local()) == ready(first)


def test_a_process_that_only_has_a_pods_number_is_not_adopted():
    own = Process(psutil.Process())
    boot, _, tick = own.identity.partition("+")

    assert Process.find(own.pid, 0, own.identity)
    assert not Process.find(own.pid, own.started_at, f"{boot}+{int(tick) - 1}")
    assert not Process.find(own.pid, own.started_at, f"an-earlier-boot+{tick}")


async def test_a_state_directory_that_is_deleted_is_written_again_with_the_same_count_and_pods(local, tmp_path):
    platform = await local()
    await scale(platform, 2)
    before = platform.inventory.workloads[NAME]

    (tmp_path / "state").rename(tmp_path / "deleted")

    await eventually((tmp_path / "state/pods.json").exists)
    await eventually(lambda: platform.inventory.workloads[NAME] == before)


async def test_if_nothing_can_be_written_anywhere_the_cause_is_named_and_the_pods_still_stop(local, monkeypatch):
    def refuse(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    platform = await local()
    await scale(platform, 1)
    (name,) = ready(platform)
    await platform.apply(command(1, 9, 2, uid=platform.inventory.workloads[NAME].target.uid))
    monkeypatch.setattr(files.Path, "write_bytes", refuse)

    with capture_logs() as logged, pytest.raises(Unavailable, match="state: No space left on device"):
        await platform.check_disk(lambda: None)

    assert {each["cause"].rpartition(":")[0] for each in logged} == {"could not be started: No space left on device"}
    assert (list(ready(platform)), list(problems(platform))) == ([name], ["disk"])


def test_a_pools_leader_is_read_from_the_key_that_earlier_releases_wrote(tmp_path):
    (tmp_path / "pools.json").write_text('{"pool:n/python": {"keeper": "127.0.0.1:1"}}')

    assert files.Files(tmp_path).pool_marks()["pool:n/python"].leader == "127.0.0.1:1"
