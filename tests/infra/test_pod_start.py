"""What a local pod is told, and what its operator is told when it does not start or keeps crashing."""

import asyncio
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from tests.support.live import POD, eventually, get, processes_in
from tests.support.local import local_fixture, port_of, problems, ready, scale  # noqa: F401
from tidebook.infra.local import replica_set
from tidebook.infra.local.crashes import Crashes
from tidebook.infra.runtime import backoff


async def test_a_pod_gets_its_port_in_its_words_and_variables_and_its_failure_is_told_with_its_output(local):
    script = 'echo "$PORT $ADDRESS $1 $2"; exit 3'
    command = ("sh", "-c", script, "sh", "${PORT}x", "$PORTAL")

    with capture_logs() as logged:
        await scale(await local(command=command, env={"ADDRESS": "here:$PORT"}), 1, wait=False)
        failure = await eventually(lambda: next((each for each in logged if each["event"] == "A pod failed"), None))

    how, _, path = failure["cause"].partition("; its output is in ")
    port, *reported = (await eventually(lambda: Path(path).exists() and Path(path).read_text())).split()
    assert (how, reported) == ("exited with status 3", [f"here:{port}", f"{port}x", "$PORTAL"])


async def test_a_start_is_no_problem_until_it_is_about_to_time_out(local, tmp_path, monkeypatch):
    platform = await local({"queue-timeout": "50s"}, ["sleep", "600"])
    await scale(platform, 1, wait=False)
    await eventually(lambda: processes_in(tmp_path))
    began = replica_set.monotonic()

    monkeypatch.setattr(replica_set, "monotonic", lambda: began + 20)
    await asyncio.sleep(0.2)
    assert problems(platform) == {}

    monkeypatch.setattr(replica_set, "monotonic", lambda: began + 49)
    await eventually(lambda: "not ready: nothing listens on its $PORT" in str(problems(platform)))


async def test_a_crash_loop_is_a_problem_while_its_process_is_up(local, tmp_path):
    platform = await local(command=POD)
    await scale(platform, 1)
    reported = []

    for _ in range(2):
        (pod,) = ready(platform).values()
        with pytest.raises(ConnectionError):
            await asyncio.to_thread(get, port_of(pod), "/crash")
        await eventually(lambda: ready(platform).keys() - {pod.name})  # noqa: B023
        reported.append(problems(platform))

    log = tmp_path / f"state/logs/shop/cart/{pod.name}.log"
    assert reported == [
        {},
        {pod.name: f"crash loop: 2 in a row; the last exited with status 3; its output is in {log}"},
    ]


@pytest.mark.parametrize(("life", "forgotten_after"), [(4, 60), (50, 100)])
def test_a_crash_loop_is_over_once_a_pod_has_outlived_the_others_well(life, forgotten_after):
    crashes = Crashes()
    for number in 1, 2:
        crashes.add("pod", "exited", started=(number - 1) * life, now=number * life)

    assert crashes.problems(True, 2 * life + forgotten_after - 1)
    assert not crashes.problems(True, 2 * life + forgotten_after)


def test_pods_that_die_together_are_no_loop(monkeypatch):
    monkeypatch.setattr(backoff, "JITTER", 0)
    crashes = Crashes()
    for pod in "abc":
        crashes.add(pod, "was killed by signal 9", started=0, now=10)

    assert (crashes.problems(False, 10), crashes.start_after) == ({"c": "was killed by signal 9"}, 10.1)
    assert not crashes.problems(True, 11)
